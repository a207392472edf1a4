"""What a resume reads of a long run's records."""

import csv
import functools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mava_like.nodes.metrics import Metrics
from mava_like.runs import tail
from mava_like.runs.csv_sink import CsvSink

COUNTS = {"executor_steps": 5, "trainer_steps": 1}


@pytest.mark.slow
@given(
    lines=st.lists(st.text("ab", max_size=30)), is_cut=st.booleans(), marker=st.sampled_from("ab")
)
def test_lines_come_last_first_with_their_ends(tmp_path_factory, lines, is_cut, marker):
    content = ("\n".join(lines) + "\n" * (not is_cut)).encode()
    (path := tmp_path_factory.getbasetemp() / "lines").write_bytes(content)
    usual, tail._BLOCK_BYTES = tail._BLOCK_BYTES, 8
    try:
        found = list(tail.lines_backwards(path, marker.encode()))
    finally:
        tail._BLOCK_BYTES = usual
    assert [line.strip().decode() for line, _ in found] == [x for x in lines if marker in x][::-1]
    assert all(content[:end].endswith(line) for line, end in found)


def test_a_resume_reads_only_the_end_of_the_records_and_of_the_csv(tmp_path):
    """A hole of a terabyte stands for the earlier records. It takes no disk, and could not be read."""
    (table := tmp_path / "csv" / "evaluator.csv").parent.mkdir()
    open_metrics = functools.partial(Metrics, tmp_path, [functools.partial(CsvSink, tmp_path)])
    metrics = open_metrics()
    metrics.write("evaluator", COUNTS, 1, {"eval_step": 1})
    for path in (table, tmp_path / "metrics.jsonl"):
        with path.open("ab") as file:
            file.truncate(2**40)
            file.write((b"\n" + b" " * 999) * 4000 + b"\n")
    metrics.write("evaluator", COUNTS, 1, {"eval_step": 2})
    position = metrics.position()
    metrics.write("evaluator", COUNTS, 1, {"eval_step": 3})
    metrics.close()

    metrics = open_metrics()
    metrics.rewind(*position)
    assert metrics.last_eval_step() == 2
    metrics.write("evaluator", COUNTS, 1, {"eval_step": 4})
    metrics.close()
    assert json.loads((tmp_path / "metrics.set_aside.jsonl").read_text())["eval_step"] == 3
    rows = tail.lines_backwards(table, b"evaluator", max_bytes=1)
    assert [next(csv.reader([row.decode()]))[-1] for row, _ in rows] == ["4", "2"]
    for path in (table, tmp_path / "metrics.jsonl"):
        path.unlink()


def test_a_csv_that_missed_records_is_written_anew(tmp_path):
    sink = functools.partial(CsvSink, tmp_path)
    for number, sinks in enumerate([[sink], [], [sink]]):
        metrics = Metrics(tmp_path, sinks)
        metrics.write("trainer", COUNTS, 1, {"loss": number})
        metrics.close()
    with (tmp_path / "csv" / "trainer.csv").open() as file:
        assert [row["loss"] for row in csv.DictReader(file)] == ["0", "1", "2"]
