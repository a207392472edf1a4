"""How often the report's 95% intervals hold the truth, and how often it names a winner.

    python benchmarks/interval_coverage.py [--studies=2000] [--each]

The runs are simulated. A cell is the worst over the shapes of scores; `--each` lists every shape.
"""

import argparse
import functools

import numpy as np

from mava_like.report import statistics

SEEDS = 2, 3, 5, 10, 20
_METHODS = 8


def failing(share, noise=0.1):
    return lambda random, size: random.normal(0, noise, size) - 10 * (random.random(size) < share)


SHAPES = {
    "normal": lambda random, size: random.normal(size=size),
    "lognormal": lambda random, size: random.lognormal(0, 1.5, size),
    "one in five fails": failing(0.2, noise=1),
    "26% fail": failing(0.26, noise=0.001),  # About the hardest case that there is.
}


@functools.cache
def population(shape, seed=0):
    return SHAPES[shape](np.random.default_rng(seed), 400_000)


@functools.cache
def quantiles(shape):
    return np.quantile(population(shape), (np.arange(400) + 0.5) / 400)


def on_four_tasks(shape, draw):
    """Returns two methods' normalised scores, and all that each could score on the same scale."""
    first, second, true_first, true_second = [], [], [], []
    for shift, times in (0, 1), (3, 1), (30, 1), (30, 2):
        scores = draw(times) + shift, draw() / 10, quantiles(shape) + shift, quantiles(shape) / 10
        seen = np.concatenate(scores[:2])
        for tasks, each in zip((first, second, true_first, true_second), scores, strict=True):
            tasks.append(statistics.normalised(each, seen.min(), seen.max()))
    return first, second, np.concatenate(true_first), np.concatenate(true_second)


def holds(estimate, truth):
    """None where no interval is shown."""
    return None if estimate.low is None else estimate.low - 1e-9 <= truth <= estimate.high + 1e-9


# Each of these returns a function that simulates one study. `draw(n)` gives n times the seeds.


def one_task(shape, draw):
    truth = statistics.iqm(population(shape))
    return lambda: holds(statistics.pooled_iqm([draw()]), truth)


def curve(shape, draw):
    truth = statistics.iqm(population(shape))
    return lambda: holds(statistics.iqm_curve(draw()[:, None]), truth)


def over_tasks(shape, draw):
    def study():
        first, _, truth, _ = on_four_tasks(shape, draw)
        return holds(statistics.pooled_iqm(first), statistics.iqm(truth))

    return study


def lead(shape, draw):
    truth = statistics.iqm(population(shape)) * 0.9
    return lambda: holds(statistics.iqm_difference([draw()], [draw() / 10]), truth)


def lead_over_tasks(shape, draw):
    def study():
        first, second, ours, theirs = on_four_tasks(shape, draw)
        truth = statistics.iqm(ours) - statistics.iqm(theirs)
        return holds(statistics.iqm_difference(first, second), truth)

    return study


def lead_of_best(shape, draw):
    def study():
        first, second, *rivals = ranked([[draw()] for _ in range(_METHODS)])
        return holds(statistics.iqm_difference(first, second, len(rivals) + 1), 0)

    return study


def improvement(shape, draw):
    truth = (np.sign(population(shape) - population(shape, 1) / 10).mean() + 1) / 2
    return lambda: holds(statistics.probability_of_improvement([draw()], [draw() / 10]), truth)


def profile(shape, draw):
    def study():
        first, _, truth, _ = on_four_tasks(shape, draw)
        return holds(statistics.performance_profile(first, np.array([0.9])), np.mean(truth > 0.9))

    return study


def winner(methods, shift=0.0):
    def simulation(shape, draw):
        def study():
            first, *rivals = ranked([[draw() + shift * (i == 0)] for i in range(methods)])
            return statistics.is_ahead(first, rivals)

        return study

    return simulation


def ranked(methods):
    """Takes methods on one task."""
    return [methods[i] for i in np.argsort(-statistics.iqm(np.concatenate(methods)))]


INTERVALS = {
    "IQM on one task": one_task,
    "A point of a curve": curve,
    "IQM over four tasks": over_tasks,
    "Lead on one task": lead,
    "Lead over four tasks": lead_over_tasks,
    f"Lead of the best of {_METHODS} methods": lead_of_best,
    "Probability of improvement": improvement,
    "A point of a profile": profile,
}
FALSE_WINNERS = {"2 equal methods": winner(2), f"{_METHODS} equal methods": winner(_METHODS)}
TRUE_WINNERS = {
    f"2 methods, normal scores {shift} SD apart": winner(2, shift) for shift in (1, 2, 3)
}


def share(simulation, shape, seeds, studies):
    """The share of studies that come out true, or None if they show no interval."""
    random = np.random.default_rng([seeds, list(SHAPES).index(shape)])
    study = simulation(shape, lambda times=1: SHAPES[shape](random, times * seeds))
    first = study()
    return None if first is None else np.mean([first, *(study() for _ in range(studies - 1))])


def print_rows(simulations, shapes, worst, options):
    def print_row(name, shares):
        cells = ["none shown" if each is None else f"{each:.1%}" for each in shares]
        print(f"| {name} |", " | ".join(cells), "|", flush=True)

    for name, simulation in simulations.items():
        rows = [[share(simulation, s, seeds, options.studies) for seeds in SEEDS] for s in shapes]
        print_row(name, [None if None in each else worst(each) for each in zip(*rows, strict=True)])
        for shape, row in zip(shapes, rows, strict=True) if options.each else ():
            print_row(f"... {shape}", row)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=2000)
    parser.add_argument("--each", action="store_true")
    options, columns = parser.parse_args(), " | ".join(f"{seeds} seeds" for seeds in SEEDS)
    print(f"| The interval holds the truth | {columns} |")
    print_rows(INTERVALS, SHAPES, min, options)
    print(f"| A winner is named | {columns} |")
    print_rows(FALSE_WINNERS, SHAPES, max, options)
    print_rows(TRUE_WINNERS, ["normal"], min, options)


if __name__ == "__main__":
    main()
