"""Kills a sweep at random moments, starts it again, and checks that each run ends complete, once.

python benchmarks/sweep_kills.py [--kills=10] [--seed=0] [--mode=mapped] [flags of the sweep]
"""

import argparse
import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from mava_like.runs.folder import read_status
from mava_like.runs.metrics import read_records

TOYS = Path(__file__).parent.parent / "tests" / "toys.py"
TAG = "MAVA_LIKE_SWEEP_KILLS"
TOY = f"--system={TOYS}:Ticker", f"--env={TOYS}:Clock", '--env_kwargs={"step_seconds": 0.004}'
IN_JAX = "--env=gymnax/CartPole-v1", "--eval_episodes=2"
# Each has four runs. The steps of each run come first.
MODES = {
    "grid": (600, *TOY, "--seeds=0,1", '--grid={"width": [1, 2]}'),
    "search": (
        600,
        *TOY,
        '--search={"width": "int:1:99"}',
        "--trials=3",
        "--finalists=1",
        "--fresh_seeds=1",
    ),
    "mapped": (1_500_000, *IN_JAX, "--seeds=0,1", '--grid={"learning_rate": [3e-4, 1e-3]}'),
    "population": (
        1_000_000,
        *IN_JAX,
        '--pbt={"learning_rate": "log:1e-7:1e-3"}',
        "--population=4",
    ),
}


def survivors(tag):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            found += [process] * (process.environ().get(TAG) == tag)
    return found


def finished_runs(study):
    runs = [path for path in study.glob("*/") if path.is_dir()]
    return {
        run: {path: path.stat().st_mtime_ns for path in run.rglob("*")}
        for run in runs
        if read_status(run).get("state") == "finished"
    }


def steps_done(study):
    return sum(
        read_status(run)["counts"].get("executor_steps", 0) for run in study.glob("*_seed-*")
    )


def check(study, steps):
    names = json.loads((study / "study.json").read_text())["runs"]
    assert len(names) == 4 and {run.name for run in finished_runs(study)} == set(names), names
    assert len([path for path in study.iterdir() if path.is_dir()]) == len(names)
    for name in names:
        records = list(read_records(study / name))
        updates = [each["trainer_steps"] for each in records if each["source"] == "trainer"]
        assert updates == list(range(1, len(updates) + 1)), (name, updates)
        assert sum("final" in each for each in records) == 1, name
        assert read_status(study / name)["counts"]["executor_steps"] >= steps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--longest", type=float, default=4, help="Seconds before a kill, at most.")
    parser.add_argument("--mode", choices=MODES, default="grid")
    options, more = parser.parse_known_args()
    steps, *flags = MODES[options.mode]
    chance, untouched, kills = random.Random(options.seed), {}, 0
    with tempfile.TemporaryDirectory() as folder:
        study = Path(folder, "study")
        command = [sys.executable, "-m", "mava_like", "sweep", f"--study_dir={study}", *flags]
        command += [f"--max_steps={steps}", "--parallel=2"]
        command += ["--checkpoint_seconds=0.3", *more]
        while True:
            sweep = subprocess.Popen(command, env=os.environ | {TAG: folder})
            before = steps_done(study)
            # Starting takes most of the time, so all kills but each third one wait for some training.
            while kills % 3 != 2 and steps_done(study) <= before and sweep.poll() is None:
                time.sleep(0.2)
            with contextlib.suppress(subprocess.TimeoutExpired):
                sweep.wait(chance.uniform(0, options.longest) if kills < options.kills else None)
                break
            sweep.send_signal(number := chance.choice([signal.SIGKILL] * 3 + [signal.SIGINT]))
            sweep.wait()
            kills, deadline = kills + 1, time.monotonic() + 5
            while survivors(folder):
                assert time.monotonic() < deadline, survivors(folder)
                time.sleep(0.1)
            assert untouched.items() <= finished_runs(study).items()
            untouched = finished_runs(study)
            progress = f"{steps_done(study):,} steps, with {len(untouched)} runs finished"
            print(f"{number.name} at {progress}.", flush=True)
        assert sweep.returncode == 0 and untouched.items() <= finished_runs(study).items()
        assert (study / "best.flags").exists() == (options.mode == "search")
        check(study, steps)
    print(f"After {kills} kills, each run is complete, once.")


if __name__ == "__main__":
    main()
