"""Population-based training beside a random search of the same members, first settings and steps.

Each side's best run, by its final evaluation, is scored again on fresh episodes.

python benchmarks/population.py [--seeds=0,1,2] [--env=NAME] [--steps=N]
"""

import argparse
import tempfile
from pathlib import Path

import mava_like
from mava_like.report.comparison import compare

MEMBERS, GENERATIONS, FRESH_EPISODES = 8, 10, 200
RATES = {"learning_rate": "log:1e-7:1e-2"}


def best_scores(experiment, seeds, interval, folder):
    """Returns the score of each seed's best member."""
    mava_like.sweep(experiment, folder, seeds, pbt=RATES, population=MEMBERS, pbt_interval=interval)
    compared = compare([folder])
    scored = [run for run in compared.runs if compared.score(run) is not None]
    for seed in seeds:
        best = max((run for run in scored if run.seed // MEMBERS == seed), key=compared.score)
        yield mava_like.load_policy(best.path).evaluate(FRESH_EPISODES, seed=10**6).mean_return


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--env", default="gymnax/Pendulum-v1")
    parser.add_argument("--steps", type=int, default=100_000)
    options = parser.parse_args()
    seeds = list(map(int, options.seeds.split(",")))
    experiment = mava_like.Experiment(
        env=options.env, max_steps=options.steps, eval_episodes=32, eval_interval=options.steps
    )
    # With a single generation, no member ever takes over from another.
    for name, generations in ("Random search", 1), ("Population", GENERATIONS):
        with tempfile.TemporaryDirectory() as folder:
            scores = best_scores(experiment, seeds, options.steps // generations, Path(folder))
            print(f"| {name} | {' | '.join(f'{score:.1f}' for score in scores)} |", flush=True)


if __name__ == "__main__":
    main()
