"""Memory and open files: how each node's grow over a long run, and all as executors and replay grow."""

import collections
import contextlib
import sys
import time
from collections.abc import Sequence

import numpy as np
import psutil
from absl import app, flags
from running import Run, megabytes, of_all, own_megabytes, slow_cartpole_flags, training

_LAUNCHER = flags.DEFINE_string("launcher", "auto", "The launcher to measure.")
_MINUTES = flags.DEFINE_float("minutes", 120, "The length of the long run; 0 skips it.")
_SETTLING = flags.DEFINE_float("settling_minutes", 10, "Its first minutes, which do not count.")
_STEP_SECONDS = flags.DEFINE_float("step_seconds", 0.01, "Sets its pace: one environment step.")
_SCALING = flags.DEFINE_boolean(
    "scaling", True, "Also measures ten times the executors and replay."
)

_MAX_MEGABYTES_AN_HOUR = 10
_READING_SECONDS = 2


def _by_node(run: Run) -> dict[str, float]:
    names = {node["pid"]: node["name"] for node in run.status()["nodes"]}
    names[run.process.pid] = "launcher"
    found = collections.Counter[str]()
    for process in [run.process, *run.process.children(recursive=True)]:
        with contextlib.suppress(psutil.Error, OSError):
            found[names.get(process.pid) or f"({process.name()})"] += own_megabytes(process.pid)
    return found


def _long_run() -> bool:
    # A 1 MB policy, published after every update and fetched at every policy call.
    system = "--system=madqn", "--hidden_sizes=512,512", "--batch_size=8", "--updates_per_call=1"
    replay = "--samples_per_insert=0.5", "--replay_size=2000", "--min_replay_size=100"
    executors = "--num_executors=2", "--envs_per_executor=4", "--variable_update_period=1"
    others = f"--launcher={_LAUNCHER.value}", "--max_steps=1e9", "--eval_episodes=1"
    pace = slow_cartpole_flags(_STEP_SECONDS.value)
    with training(*system, *replay, *executors, *others, *pace) as run:
        run.wait_for_every_executor()
        began, hours, readings = time.monotonic(), [], []
        time.sleep(60 * _SETTLING.value)
        before, files = run.status()["counts"], of_all(run.process, psutil.Process.num_fds)
        while (seconds := time.monotonic() - began) < 60 * _MINUTES.value:
            hours.append(seconds / 3600)
            readings.append(_by_node(run))
            time.sleep(_READING_SECONDS)
        counts = {name: count - before[name] for name, count in run.status()["counts"].items()}
        print(
            f"From minute {_SETTLING.value:g} to {_MINUTES.value:g}: {counts['trainer_steps']:,} "
            f"versions and {counts['get_variables_calls']:,} fetches. Open files went from "
            f"{files:.0f} to {of_all(run.process, psutil.Process.num_fds):.0f}. "
            f"PSS at the end: {megabytes(run.process):,.0f} MB."
        )
    series = {name: [each.get(name, 0) for each in readings] for name in sorted(readings[-1])}
    series["all"] = [sum(each.values()) for each in readings]
    rises = {name: np.polyfit(hours, sizes, 1)[0] for name, sizes in series.items()}
    for name, sizes in series.items():
        print(f"{name:20}{sizes[0]:8.1f} to{sizes[-1]:8.1f} MB{rises[name]:+9.1f} MB an hour")
    return bool(rises["all"] < _MAX_MEGABYTES_AN_HOUR)


def _with_full_replay(executors: int, replay_size: int) -> None:
    settings = (
        f"--num_executors={executors}",
        f"--replay_size={replay_size}",
        "--envs_per_executor=64",
    )
    others = "--system=madqn", "--env=CartPole-v1", "--samples_per_insert=0.25", "--max_steps=1e9"
    with training(f"--launcher={_LAUNCHER.value}", *settings, *others) as run:
        run.wait_for_every_executor()
        run.wait_for(lambda status: status["counts"]["executor_steps"] > 1.1 * replay_size)
        print(
            f"{executors} executors, replay of {replay_size:,}: {megabytes(run.process):,.0f} MB",
            flush=True,
        )


def main(_: Sequence[str]) -> None:
    if 0 < _MINUTES.value < _SETTLING.value + 0.5:
        raise app.UsageError("--minutes must be at least half a minute above --settling_minutes.")
    is_level = not _MINUTES.value or _long_run()
    if _SCALING.value:
        for executors, replay_size in [(1, 20_000), (10, 20_000), (1, 200_000)]:
            _with_full_replay(executors, replay_size)
    sys.exit(0 if is_level else 1)


if __name__ == "__main__":
    app.run(main)
