"""Makes datasets by D4RL's recipe from our own policies, and scores the systems that learn from them.

python benchmarks/offline.py FOLDER [--only=REGEX] [--seeds=1,2,3]

It needs the extras [minari], [mujoco], [gymnax] and [jaxmarl]. What FOLDER already holds is used again.
"""

import argparse
import functools
import json
import re
import subprocess
import sys
from pathlib import Path

import mava_like
from mava_like import Experiment
from mava_like.report.comparison import compare
from mava_like.runs.metrics import read_records

FRESH_EPISODES, SNAPSHOT_STEPS = 100, 25_000
SPREAD, CAR = "jaxmarl/MPE_simple_spread_v3", "gymnax/MountainCarContinuous-v0"
HOPPER = {"env": "Hopper-v5", "max_updates": 30_000}
TEAM = {"env": SPREAD, "max_updates": 10_000, "dataset": "spread-random"}
SPARSE = {"env": CAR, "system": "sac", "max_steps": 30_000}
SMALL = {"hidden_sizes": [64, 64]}
ROWS = {
    "medium-bc": HOPPER | {"dataset": "hopper-medium", "system": "bc"},
    "mixed-bc": HOPPER | {"dataset": "hopper-mixed", "system": "bc"},
    "mixed-implicit_q": HOPPER | {"dataset": "hopper-mixed", "system": "implicit_q"},
    "mixed-td3_bc": HOPPER
    | {"dataset": "hopper-mixed", "system": "maddpg", "system_config": {"cloning_cost": 0.4}},
    "team-bc": TEAM | {"system": "bc", "system_config": SMALL},
    "team-implicit_q": TEAM | {"system": "implicit_q", "system_config": SMALL},
    "team-qmix": TEAM | {"system": "qmix", "system_config": {"conservative_cost": 0.1}},
    "sparse-alone": SPARSE,
    "sparse-shown": SPARSE | {"demonstrations": "car"},
}


def swing(observation, info):
    """Pushes the car the way that it is going."""
    return [1.0 if observation[1] > 0 else -1.0]


def hopper_snapshots(folder):
    """Returns the tuned run's snapshots up to the first with a third of its best return."""
    run = folder / "hopper"
    if not run.exists():
        flags = (
            "--flagfile=tuned:ppo-Hopper-v5",
            "--seed=3",
            "--launcher=inline",
            "--eval_mode=sample",
        )
        flags += f"--snapshot_interval={SNAPSHOT_STEPS}", f"--eval_interval={SNAPSHOT_STEPS}"
        subprocess.check_call(
            [sys.executable, "-m", "mava_like", "train", *flags, f"--run_dir={run}"]
        )
    scores = [record for record in read_records(run) if record["source"] == "evaluator"]
    third = max(record["mean_return"] for record in scores) / 3
    for record in scores[1:]:
        step = record["executor_steps"] // SNAPSHOT_STEPS * SNAPSHOT_STEPS
        yield f"{run}:step-{step}", record["episode_length"]
        if record["mean_return"] >= third:
            return


def make(name, folder):
    record = functools.partial(mava_like.record, out=folder / name, eval_mode="sample", append=True)
    if name == "hopper-medium":
        *_, (policy, length) = hopper_snapshots(folder)
        record(policy, episodes=round(1.05e6 / length))
    elif name == "hopper-mixed":  # As many steps of each snapshot as the learner had taken with it.
        for policy, length in hopper_snapshots(folder):
            record(policy, episodes=round(SNAPSHOT_STEPS / length))
    elif name == "spread-random":
        record("random", episodes=4000, env=SPREAD)
    else:
        record(f"{__file__}:swing", episodes=20, env=CAR)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda name: Path(name).absolute())
    parser.add_argument("--only", default="")
    parser.add_argument("--seeds", default="1,2,3")
    options = parser.parse_args()
    folder, seeds = options.folder, list(map(int, options.seeds.split(",")))
    for name in (name for name in ROWS if re.search(options.only, name)):
        settings, about = ROWS[name] | {"eval_interval": 10**7}, "None"
        for flag in {"dataset", "demonstrations"} & settings.keys():
            if not (path := folder / settings[flag]).exists():
                make(path.name, folder)
            metadata = json.loads((path / "data" / "metadata.json").read_text())
            about = f"{metadata['total_steps']:,} steps, return {metadata['mean_return']:,.1f}"
            settings[flag] = path
        mava_like.sweep(Experiment(**settings), folder / name, seeds)
        runs = sorted(compare([folder / name]).runs, key=lambda run: run.seed)
        policies = (mava_like.load_policy(run.path, "latest") for run in runs)
        scores = (x.evaluate(FRESH_EPISODES, seed=10**6).mean_return for x in policies)
        print(f"| {name} | {about} | {'; '.join(f'{x:,.1f}' for x in scores)} |", flush=True)


if __name__ == "__main__":
    main()
