"""How often the report's 95% interval of the IQM holds the true one, on simulated runs.

python benchmarks/interval_coverage.py [--studies=500]
"""

import argparse

import numpy as np

from mava_like.report import statistics

SHAPES = {
    "Normal": lambda random, size: random.normal(size=size),
    "One run in five fails to learn": lambda random, size: (
        random.normal(size=size) - 10 * (random.random(size) < 0.2)
    ),
}
SEEDS = 3, 5, 10, 20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=500)
    studies, random = parser.parse_args().studies, np.random.default_rng(0)
    print("| Scores |", " | ".join(f"{seeds} seeds" for seeds in SEEDS), "|")
    for name, draw in SHAPES.items():
        truth, shares = statistics.iqm(draw(random, 2_000_000)), []
        for seeds in SEEDS:
            found = [statistics.pooled_iqm([draw(random, seeds)]) for _ in range(studies)]
            shares.append(np.mean([low <= truth <= high for _, low, high in found]))
        print(f"| {name} |", " | ".join(f"{share:.0%}" for share in shares), "|")


if __name__ == "__main__":
    main()
