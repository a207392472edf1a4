import csv
import shutil

import pytest
from support import FIXTURES, TOY_FLAGS, needs, records, toy_experiment

import mava_like
from mava_like import Experiment
from mava_like.runs.csv_sink import CsvSink
from mava_like.runs.metrics import MetricsFile
from mava_like.runs.sinks import _wandb_id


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


@pytest.mark.slow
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


def test_a_wandb_id_follows_its_run_and_not_its_path(tmp_path):
    place = tmp_path / "run"
    (place / "checkpoints" / "000001").mkdir(parents=True)
    first = _wandb_id(place)
    moved = place.rename(tmp_path / "moved")
    place.mkdir()
    assert _wandb_id(moved) == first != _wandb_id(place)


def test_a_run_that_starts_again_from_zero_gets_a_new_wandb_id(tmp_path):
    assert _wandb_id(tmp_path) != _wandb_id(tmp_path)


_WANDB_SCRIPT = """
import pathlib, sys
from mava_like.runs.sinks import find_sink
make = find_sink('wandb', pathlib.Path('run').absolute())
for _ in range(int(sys.argv[1])):
    make().close()
"""


@pytest.mark.slow
def test_wandb_follows_its_own_settings_files(start, tmp_path, monkeypatch):
    needs("wandb")
    for name in ("WANDB_MODE", "WANDB_API_KEY", "WANDB_CONFIG_DIR", "NETRC"):
        monkeypatch.delenv(name, raising=False)
    script, settings = tmp_path / "script.py", tmp_path / ".config" / "wandb" / "settings"
    script.write_text(_WANDB_SCRIPT)
    env = {"HOME": str(tmp_path), "WANDB_ERROR_REPORTING": "false"}
    assert "run `wandb login` first" in start(0, script=script, env=env).finish(1).err
    (tmp_path / ".netrc").write_text(f"machine api.wandb.ai login user password {'0' * 40}\n")
    start(0, script=script, env=env).finish()

    (tmp_path / ".netrc").unlink()
    settings.parent.mkdir(parents=True, exist_ok=True)
    settings.write_text("[default]\nmode = offline\n")
    shutil.copytree(FIXTURES / "format_1" / "ppo", tmp_path / "run")
    start(2, script=script, env=env).finish()
    assert len({log.name for log in tmp_path.glob("run/wandb/offline-run-*/*.wandb")}) == 1
