"""Kills random nodes of a run at random moments. The run must finish, learn and leave nothing."""

import contextlib
import random
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path

import psutil
from absl import app, flags

import mava_like
from mava_like.runs.folder import read_status

_LAUNCHER = flags.DEFINE_string("launcher", "auto", "launchpad or ray.")
_KILLS = flags.DEFINE_integer("kills", 30, "Nodes to kill.")
_SEED = flags.DEFINE_integer("seed", 0, "Seeds the victims, the moments and the run.")
_TEAMS = flags.DEFINE_bool(
    "teams", False, "Trains ppo and madqn as two teams, in place of one ppo."
)
_OPPONENTS = flags.DEFINE_bool(
    "opponents", False, "Plays tic-tac-toe against past selves, with --teams one for each side."
)
_EXECUTORS = flags.DEFINE_integer("num_executors", 2, "With --opponents, 0 is the compiled loop.")
_SHARDS = flags.DEFINE_integer("replay_shards", 1, "The shards of each queue or replay.")

_LONGEST_PAUSE = 12.0
_KILLS_PER_WAIT, _STEPS_BETWEEN, _STEPS_AFTER_THE_LAST_KILL = 4, 3000, 30_000


class Finisher:
    """Ends the run once a file appears."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def step(self) -> None:
        if self._path.exists():
            mava_like.stop_program("the chaos is over")
        mava_like.sleep(0.5)


def _kill_nodes(folder: Path, names: Sequence[str], seen: set[psutil.Process]) -> None:
    chance, run_dir = random.Random(_SEED.value), folder / "run"

    def restarts() -> int:
        return sum(node["restarts"] for node in read_status(run_dir)["nodes"])

    def wait_for_steps(more: int) -> None:
        goal = read_status(run_dir).get("counts", {}).get("executor_steps", 0) + more
        while read_status(run_dir).get("counts", {}).get("executor_steps", 0) < goal:
            time.sleep(0.2)

    for number in range(1, _KILLS.value + 1):
        if number % _KILLS_PER_WAIT == 1:  # Or on a slow machine, every kill would hit a start.
            wait_for_steps(_STEPS_BETWEEN)
        name, victim = chance.choice(names), None
        while victim is None:
            time.sleep(0.2)
            pid = next((n["pid"] for n in read_status(run_dir)["nodes"] if n["name"] == name), None)
            ours = psutil.Process().children(recursive=True)
            seen.update(ours)
            victim = next((p for p in ours if p.pid == pid and _is_alive(p)), None)
            time.sleep(chance.uniform(0, _LONGEST_PAUSE) if victim else 0)
            # A restart that was still under way may have ended that process meanwhile.
            victim = victim if victim and _is_alive(victim) else None
        before = restarts()
        victim.kill()
        steps = read_status(run_dir)["counts"]["executor_steps"]
        print(f"kill {number}: {name} at {steps:,} steps", flush=True)
        while restarts() == before:
            time.sleep(0.2)
        time.sleep(3)  # Until the status shows the new processes.
    wait_for_steps(_STEPS_AFTER_THE_LAST_KILL)
    seen.update(psutil.Process().children(recursive=True))
    (folder / "over").touch()


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def main(_: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder, seen = Path(temporary), set[psutil.Process]()
        # Independent learners settle on the two-step game's safe payoff of 7, or better.
        env, role, mark = (
            ("two_step_game", "agent", 7) if _TEAMS.value else ("CartPole-v1", "", 475)
        )
        if _OPPONENTS.value:  # Random play scores 0 against `random`.
            env, role, mark = "pgx/tic_tac_toe", "player", 0.5
        teams = {
            "on_policy": {"agents": f"{role}_0", "system": "ppo"},
            "replaying": {"agents": f"{role}_1", "system": "madqn"},
        }
        experiment = mava_like.Experiment(
            env=env,
            teams=teams if _TEAMS.value else {},
            opponents="latest:0.3,past:0.5,random:0.2" if _OPPONENTS.value else None,
            launcher=_LAUNCHER.value,
            run_dir=str(folder / "run"),
            seed=_SEED.value,
            num_executors=_EXECUTORS.value,
            replay_shards=_SHARDS.value,
            max_steps=10**9,
            checkpoint_seconds=2,
            max_restarts=_KILLS.value,
        )
        program = mava_like.build_program(experiment)
        names = list(program.nodes)
        program.add("finisher", Finisher, folder / "over")
        threading.Thread(target=_kill_nodes, args=(folder, names, seen), daemon=True).start()
        result = mava_like.launch(program)
        left = [process for process in seen if _is_alive(process)]
        score = mava_like.load_policy(folder / "run").evaluate(episodes=200).mean_return
    restarts = sum(node.restarts for node in result.nodes.values())
    print(
        f"{result.launcher}: {result.state} after {result.seconds:.0f} s, {restarts} restarts, "
        f"return {score:.1f}, {len(left)} of {len(seen)} processes left"
    )
    sys.exit(0 if result.state == "finished" and score >= mark and not left else 1)


if __name__ == "__main__":
    app.run(main)
