"""The CPU time of a resume, with the records and the logs of a moment and with those of a week."""

import json
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from absl import app, flags

import mava_like
from mava_like.runs.checkpoints import CheckpointFolder
from mava_like.runs.folder import read_status

_RECORDS = flags.DEFINE_integer(
    "records", 7 * 24 * 3600 * 4, "By default, four a second for a week."
)


def _resume(run_dir: Path) -> float:
    steps, began = read_status(run_dir)["counts"]["executor_steps"], time.process_time()
    mava_like.train(mava_like.Experiment.from_run(run_dir, max_steps=steps + 1))
    return time.process_time() - began


def _lengthen(path: Path, line: bytes, before: bytes, after: bytes) -> int:
    with path.open("wb") as file:
        file.write(before)
        file.writelines(line * 1000 for _ in range(_RECORDS.value // 1000))
        file.write(after)
        return file.tell()


def _age(run_dir: Path) -> None:
    """Puts copies of the trainer's first record before the run's own, and as much into a log."""
    records, table = run_dir / "metrics.jsonl", run_dir / "csv" / "trainer.csv"
    own = records.read_bytes()
    line = next(x for x in own.splitlines(True) if json.loads(x)["source"] == "trainer")
    size = _lengthen(records, line, b"", own)
    _lengthen(run_dir / "logs" / "executor_0.log", line, b"", b"")
    header, *rows = table.read_bytes().splitlines(True)
    _lengthen(table, rows[0], header, b"".join(rows))
    folder = CheckpointFolder(run_dir / "checkpoints")
    latest = folder.latest()
    assert latest is not None
    parts = [(part, latest.read(part)) for part in latest.checksums]
    folder.write(parts, latest.info | {"metrics_bytes": size}, keep=1)


def main(_: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        run_dir = Path(folder)
        settings = {"launcher": "inline", "eval_interval": 2000, "sinks": ("csv",)}
        mava_like.train(
            mava_like.Experiment("ppo", "CartPole-v1", run_dir=folder, max_steps=5000, **settings)
        )
        short = _resume(run_dir)
        _age(run_dir)
        long = _resume(run_dir)
        sizes = [(run_dir / name).stat().st_size for name in ("metrics.jsonl", "status.json")]
    print(
        f"A resume and one update take {short:.1f} s, and {long:.1f} s after {_RECORDS.value:,} "
        f"records ({sizes[0] / 1e6:,.0f} MB). status.json has {sizes[1]:,} bytes."
    )


if __name__ == "__main__":
    app.run(main)
