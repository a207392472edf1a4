import csv

from support import TOY_FLAGS, needs, records, toy_experiment

import mava_like
from mava_like import Experiment
from mava_like.runs.metrics import MetricsFile
from mava_like.runs.sinks import CsvSink


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_csv_follows_the_records_over_a_resume(tmp_path):
    mava_like.train(toy_experiment(tmp_path, max_steps=300, sinks=("csv",), eval_interval=200))
    mava_like.train(Experiment.from_run(tmp_path, max_steps=600))
    for source, field in ("trainer", "loss"), ("evaluator", "mean_return"):
        rows = read_csv(tmp_path / "csv" / f"{source}.csv")
        assert [float(row[field]) for row in rows] == [r[field] for r in records(tmp_path, source)]
    assert [row["final"] for row in rows].count("True") == 2


def test_text_in_csv_is_no_formula(tmp_path):
    record = {"source": "../x", "=1+1": -2.5, "note": '@SUM(A1),"\n'}
    MetricsFile(tmp_path).write(record)
    CsvSink(tmp_path).write(record)
    (row,) = read_csv(tmp_path / "csv" / "___x.csv")
    assert row == {"source": "../x", "'=1+1": "-2.5", "note": "'@SUM(A1),\"\n"}


def test_wandb_offline_and_a_sink_from_a_file(start, tmp_path):
    needs("wandb")
    (tmp_path / "my sinks.py").write_text(
        "class Last:\n"
        "    def write(self, record): self.record = record\n"
        "    def close(self): open('last', 'w').write(self.record['source'])\n"
    )
    env = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path)}
    flags = "--sinks=wandb, my sinks.py:Last", "--max_steps=300", "--run_dir=~/run"
    start("train", *TOY_FLAGS, *flags, env=env).finish()
    assert (tmp_path / "last").read_text() == "evaluator"
    (history,) = (tmp_path / "run" / "wandb").glob("offline-run-*/*.wandb")
    assert history.read_bytes().count(b"trainer/ticks") >= len(records(tmp_path / "run", "trainer"))
