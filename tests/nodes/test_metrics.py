"""The records' files when the disk is full, and after they were cut off."""

import contextlib
import csv
import functools
import json
import logging
import os
import resource
import struct
import subprocess
import sys

import pytest
from support import records, status, toy_experiment
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import masked_crc32c

from mava_like import Experiment, train
from mava_like.host.appending import append_to
from mava_like.nodes.metrics import Metrics
from mava_like.runs.csv_sink import CsvSink


def open_metrics(run_dir, position=(0, 0.0), *sinks):
    metrics = Metrics(run_dir, [functools.partial(CsvSink, run_dir), *sinks])
    metrics.rewind(*position)
    return metrics


def write(metrics, *steps, source="trainer", **values):
    for step in steps:
        metrics.write(source, {"executor_steps": step, "trainer_steps": step}, step, values)


def in_jsonl(path):
    return [json.loads(line, parse_constant=pytest.fail) for line in path.read_text().splitlines()]


def in_csv(path):
    with path.open(newline="") as file:
        header, *rows = csv.reader(file)
    return [dict(zip(header, row, strict=True)) for row in rows]


def in_events(folder):
    """Fails unless every byte of every file belongs to a whole event."""
    events = []
    for path in sorted(folder.iterdir()):
        data = path.read_bytes()
        while data:
            (size,) = struct.unpack_from("<Q", data)
            event, checksum, data = data[12:][:size], data[12 + size :][:4], data[16 + size :]
            assert struct.pack("<I", masked_crc32c(event)) == checksum
            events.append(Event.FromString(event))
    assert events[0].file_version
    return events


def trainer_steps_in_each(run_dir):
    values = [
        value for event in in_events(run_dir / "tensorboard") for value in event.summary.value
    ]
    return (
        [
            x["trainer_steps"]
            for x in in_jsonl(run_dir / "metrics.jsonl")
            if x["source"] == "trainer"
        ],
        [int(row["trainer_steps"]) for row in in_csv(run_dir / "csv" / "trainer.csv")],
        [value.simple_value for value in values if value.tag == "trainer/trainer_steps"],
    )


@contextlib.contextmanager
def files_limited_to(size):
    """The kernel takes the bytes that still fit and refuses the rest, as it does on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    logging.disable()  # The test's own output may be a file too.
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        logging.disable(logging.NOTSET)


@pytest.mark.parametrize("pattern", ["metrics.jsonl", "csv/*", "tensorboard/*"])
def test_a_disk_that_fills_within_a_record_loses_only_the_records_of_that_time(pattern, tmp_path):
    class Own:
        def write(self, record):
            append_to(tmp_path / "own", b"%99d\n" % record["trainer_steps"])

    metrics = open_metrics(tmp_path, (0, 0.0), Own)
    write(metrics, 1, 2, loss=0.5)
    with files_limited_to(next(tmp_path.glob(pattern)).stat().st_size + 7):
        write(metrics, 3, loss=0.5)
        write(metrics, 4, loss=0.5, new_column=1)
    write(metrics, 5, 6, loss=0.5)
    metrics.close()
    own = list(map(int, (tmp_path / "own").read_text().split()))
    for steps in (*trainer_steps_in_each(tmp_path), own):
        assert [step for step in steps if step not in (3, 4)] == [1, 2, 5, 6]
    assert min(map(len, trainer_steps_in_each(tmp_path))) == 4


def test_a_launch_that_begins_on_a_full_disk_records_once_there_is_room(tmp_path):
    with files_limited_to(5):
        write(metrics := open_metrics(tmp_path), 1)
    write(metrics, 2)
    assert trainer_steps_in_each(tmp_path) == ([2], [2], [2])


_PRINTING = """
import resource
from mava_like.host.appending import print_to_log
print_to_log()
print("first", 1)
resource.setrlimit(resource.RLIMIT_FSIZE, (12, -1))
print("second", 2)
resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
print("third", 3)
"""


def test_a_print_to_a_full_log_loses_its_line_and_raises_nothing(tmp_path):
    with (tmp_path / "log").open("ab") as log:
        subprocess.run([sys.executable, "-c", _PRINTING], stdout=log, stderr=log, check=True)
    assert (tmp_path / "log").read_text() == "first 1\nthird 3\n"


def test_a_value_that_is_not_finite_is_stored_as_null(tmp_path):
    write(open_metrics(tmp_path), 1, loss=float("nan"), range=[0, float("inf")])
    (record,) = in_jsonl(tmp_path / "metrics.jsonl")
    assert (record["loss"], record["range"]) == (None, [0, None])


@pytest.mark.parametrize(
    ("pattern", "message", "expected"),
    [
        ("metrics.jsonl", "was cut off", ([1, 2, 4], [1, 2, 4], [1, 2, 3, 4])),
        ("csv/*", "written anew", ([1, 2, 3, 4],) * 3),
        ("tensorboard/*", "half an event", ([1, 2, 3, 4], [1, 2, 3, 4], [1, 2, 4])),
    ],
)
def test_nothing_is_appended_to_half_a_record(pattern, message, expected, tmp_path, messages):
    write(metrics := open_metrics(tmp_path), 1, 2, 3)
    position, path = metrics.position(), next(tmp_path.glob(pattern))
    os.truncate(path, path.stat().st_size - 5)
    write(open_metrics(tmp_path, position), 4)
    assert trainer_steps_in_each(tmp_path) == expected
    assert message in messages.text


def test_a_cut_off_file_that_grew_again_goes_back_to_the_same_checkpoint(tmp_path):
    write(metrics := open_metrics(tmp_path, (0, 50.0)), 1, 2, 3)
    size, seconds = metrics.position()
    os.truncate(tmp_path / "metrics.jsonl", size // 2)
    write(open_metrics(tmp_path, (size, seconds + 1)), 4, 5, 6, loss=0.5)
    open_metrics(tmp_path, (size, seconds))
    assert trainer_steps_in_each(tmp_path)[:2] == ([1], [1])
    assert [x["trainer_steps"] for x in in_jsonl(tmp_path / "metrics.set_aside.jsonl")] == [4, 5, 6]


def test_a_resume_takes_back_the_table_of_a_source_that_writes_no_more(tmp_path):
    write(metrics := open_metrics(tmp_path), 1, source="probe")
    position, table = metrics.position(), tmp_path / "csv" / "probe.csv"
    write(metrics, 2, source="probe")
    (users_copy := table.with_name("probe_copy.csv")).write_bytes(table.read_bytes())
    open_metrics(tmp_path, position)
    assert (len(in_csv(table)), len(in_csv(users_copy))) == (1, 2)


@pytest.mark.parametrize("share", [0, 0.5])
def test_the_first_resume_of_a_run_with_cut_off_files_works(share, tmp_path, messages):
    train(toy_experiment(tmp_path, max_steps=300, sinks=("csv",), eval_interval=100))
    before = status(tmp_path)["counts"]["trainer_steps"]
    for path in [tmp_path / "metrics.jsonl", *tmp_path.glob("csv/*"), *tmp_path.glob("tensor*/*")]:
        os.truncate(path, int(share * path.stat().st_size))
    train(Experiment.from_run(tmp_path, max_steps=600))
    assert "metrics.jsonl was cut off" in messages.text
    added = list(range(before + 1, status(tmp_path)["counts"]["trainer_steps"] + 1))
    assert all(steps[-len(added) :] == added for steps in trainer_steps_in_each(tmp_path))
    assert all(
        record["executor_steps"] - record.get("eval_step", 10**6) < 100
        for record in records(tmp_path, "evaluator")
    )
