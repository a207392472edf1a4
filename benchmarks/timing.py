"""Times one training process, ours or a peer's, by the records that it writes."""

import contextlib
import dataclasses
import json
import os
import signal
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil
from running import megabytes

from mava_like.launchers import guardian

_PATIENCE_SECONDS = 180.0
_RETURN_EPISODES = 100
# Loopback alone, because Ray's API server would ask cloud metadata addresses where it runs.
_OFFLINE = "unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"


@dataclasses.dataclass(frozen=True)
class Timing:
    steps_per_second: float
    updates_per_second: float
    seconds_to_goal: float | None  # From the start of the process.
    recent_return: float | None
    megabytes: float
    batch_wait_share: float | None


def our_command(settings: Mapping[str, Any], run_dir: Path) -> list[str]:
    flags = [f"--{name}={value}" for name, value in settings.items()]
    return [sys.executable, "-m", "mava_like", "train", f"--run_dir={run_dir}", *flags]


def measure(
    command: Callable[[Path], Sequence[str]],
    seconds: float,
    goal: float | None,
    threads: int | None,
) -> Timing:
    """Runs for `seconds` after the first update, and on until the mean return reaches `goal`."""
    with guardian.guard() as (mark, folder), (folder / "console").open("wb") as console:
        env = {k: v for k, v in os.environ.items() if not k.startswith(("JAX_", "PYTHONDONT"))}
        # An empty compilation cache, as in a first run.
        env |= {guardian.MARK: mark, "XDG_CACHE_HOME": str(folder), "TMPDIR": str(folder)}
        env |= {"RAY_USAGE_STATS_ENABLED": "0", "SPT_NOENV": "1"}
        env |= {"OMP_NUM_THREADS": str(threads)} if threads else {}
        began = time.monotonic()
        process = psutil.Popen(
            [*_OFFLINE, *command(folder / "run")],
            cwd=folder,
            env=env,
            stdout=console,
            stderr=console,
            start_new_session=True,
        )
        try:
            records = _follow(process, folder, began, seconds, goal)
            return _summary(records, goal, megabytes(process))
        finally:
            children = process.children(recursive=True)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            psutil.wait_procs(children, timeout=0.5)


def _follow(
    process: psutil.Popen, folder: Path, began: float, seconds: float, goal: float | None
) -> list[dict[str, Any]]:
    path, position, records = folder / "run" / "metrics.jsonl", 0, []
    first_update, reached = None, goal is None
    while (now := time.monotonic() - began) < _PATIENCE_SECONDS:
        if process.poll() is not None:
            raise RuntimeError(f"The run ended:\n{(folder / 'console').read_text()[-4000:]}")
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            file.seek(position)
            lines = file.read().rpartition(b"\n")
            position += len(lines[0] + lines[1])
            records += [json.loads(line) | {"seen": now} for line in lines[0].splitlines()]
        if first_update is None and any(record["trainer_steps"] for record in records):
            first_update = now
        reached = reached or (_recent_return(records) or -float("inf")) >= (goal or 0)
        if first_update is not None and now - first_update >= seconds and reached:
            break
        time.sleep(0.1)
    return records


def _recent_return(records: Sequence[dict[str, Any]]) -> float | None:
    """The mean of the newest records that together hold 100 training episodes."""
    total = episodes = 0.0
    for record in reversed(records):
        if record["source"] == "executor" and "mean_return" in record:
            total += record["mean_return"] * record["episodes"]
            if (episodes := episodes + record["episodes"]) >= _RETURN_EPISODES:
                break
    return total / episodes if episodes else None


def _summary(records: list[dict[str, Any]], goal: float | None, memory: float) -> Timing:
    training = [r for r in records if r["trainer_steps"] and r["source"] != "evaluator"]
    if any(record["source"] == "trainer" for record in training):
        training = [record for record in training if record["source"] == "trainer"]
    steady = training[len(training) // 5 :]  # The first fifth warms up.

    def rate(count: str) -> float:
        first, last = steady[0], steady[-1]
        return (last[count] - first[count]) / max(last["seen"] - first["seen"], 1e-9)

    reached = (
        record["seen"]
        for end, record in enumerate(records, 1)
        if goal is not None and (_recent_return(records[:end]) or -float("inf")) >= goal
    )
    waits = [record["batch_wait_share"] for record in steady if "batch_wait_share" in record]
    return Timing(
        rate("executor_steps"),
        rate("trainer_steps"),
        next(reached, None),
        _recent_return(records),
        memory,
        statistics.mean(waits) if waits else None,
    )
