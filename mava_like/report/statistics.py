"""The aggregates of Agarwal et al. 2021 (arXiv 2108.13264), with intervals that hold for few runs.

Scores come as one array of runs for each task, and each task weighs the same.

A plain bootstrap knows only the scores that it has seen, so it is too narrow on few runs. Here the
runs of each task get random weights, as in the Bayesian bootstrap, together with one imagined run.
That run is the worst one for the lower end of an interval, and the best one for the upper end. For
scores of two values, this is Clopper and Pearson's exact interval. The weights are seeded, so a
report repeats. `benchmarks/interval_coverage.py` measures how often the intervals hold the truth.

`picked_from` is the number of candidates among which one was picked for its scores. The pick was
partly lucky, so the error that an interval may have is shared among the candidates.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

# An outcome that over a quarter of all runs have can move the IQM by any amount, and n runs all
# miss that outcome with a probability of up to 0.75^n. That is 24% for five runs and 5.6% for ten,
# so no method gives a 95% interval from fewer than ten.
MIN_RUNS = 10
_TRIM = 0.25
_TAIL = 0.025  # The error that each end of a 95% interval may have.
_IQM_TAIL = 0.015  # Smaller, since the runs may also have missed an outcome altogether.
_CHANCE = 1.001 / 2**5  # That of five heads in a row, with room for rounding.
_DRAWS = 4_000

Tasks = Sequence[np.ndarray]


class Estimate(NamedTuple):
    """A number or an array of them, with the ends of its interval unless there are too few runs."""

    value: Any
    low: Any = None
    high: Any = None


def iqm(scores: Any) -> Any:
    """The interquartile mean over the last axis: the mean without the lowest and highest quarter."""
    ordered = np.sort(scores)  # SciPy's `trim_mean` gives the same, at many times the cost.
    cut = int(_TRIM * (count := ordered.shape[-1]))
    return ordered[..., cut : count - cut].mean(axis=-1)


def runs_needed(tasks: int = 1, picked_from: int = 1) -> int:
    """On each task, for an interval of an IQM or of a lead."""
    # Any one of the candidates may have missed an outcome.
    total = MIN_RUNS + math.ceil(math.log(picked_from) / -math.log(1 - _TRIM))
    # Several tasks are normalised by their own worst and best runs, so those two do not count.
    return total if tasks == 1 else math.ceil(total / tasks) + 2


def pooled_iqm(tasks: Tasks, picked_from: int = 1) -> Estimate:
    if min(map(len, tasks)) < runs_needed(len(tasks), picked_from):
        return Estimate(_pooled_iqm(tasks))
    return _between(_pooled_iqm(tasks), *_drawn_iqms(tasks, seed=0), _IQM_TAIL / picked_from)


def iqm_difference(first: Tasks, second: Tasks, picked_from: int = 1) -> Estimate:
    value = _pooled_iqm(first) - _pooled_iqm(second)
    if min(map(len, [*first, *second])) < runs_needed(len(first), picked_from):
        return Estimate(value)
    (low, high), (other_low, other_high) = _drawn_iqms(first, seed=0), _drawn_iqms(second, seed=1)
    return _between(value, low - other_high, high - other_low, _IQM_TAIL / picked_from)


def iqm_curve(values: np.ndarray) -> Estimate:
    """Takes [runs, points], and gives what `pooled_iqm` would for each point, far sooner."""
    if len(values) < MIN_RUNS:
        return Estimate(iqm(values.T))
    ordered = np.sort(values.T, axis=1)
    weights, imagined = _random_weights((len(values),), 0)
    below = _running_sums(weights[:-1].copy())
    lows, highs = _weighted_iqms(ordered, below + imagined), _weighted_iqms(ordered, below)
    return _between(iqm(ordered), lows, highs, _IQM_TAIL)


def performance_profile(tasks: Tasks, thresholds: np.ndarray) -> Estimate:
    """For each threshold, the share of runs that score above it, averaged over the tasks."""
    above = [np.sort(each) > thresholds[:, None] for each in tasks]
    value = np.mean([each.mean(axis=1) for each in above], axis=0)
    weights, imagined = _random_weights(tuple(map(len, tasks)), 0)
    lows = np.concatenate(above, axis=1) @ weights
    return _between(value, lows, np.minimum(lows + imagined, 1), _IQM_TAIL)


def probability_of_improvement(first: Tasks, second: Tasks, picked_from: int = 1) -> Estimate:
    """How likely a run of `first` beats one of `second` on a random task. A tie counts half.

    Whatever the scores, the share of all pairs won varies no more than that of separate pairs.
    """
    return win_rate(_pairs_won(first, second), _separate_pairs(first, second), picked_from)


def win_rate(share: float, games: int, picked_from: int = 1) -> Estimate:
    """With Clopper and Pearson's interval."""
    tail = _TAIL / picked_from
    return Estimate(share, _least_rate(share, games, tail), 1 - _least_rate(1 - share, games, tail))


def is_ahead(first: Tasks, others: Sequence[Tasks]) -> bool:
    """Whether chance does not explain the lead of `first` over any other method.

    The interval of a lead decides. Where there is none, runs of `first` must beat the other's so
    often that an even match would do so at most once in 32 times.
    """

    def beats(other: Tasks) -> bool:
        lead = iqm_difference(first, other, len(others))
        if lead.low is not None:
            return lead.low > 0 and not is_tie(lead)
        least = _least_rate(_pairs_won(first, other), _separate_pairs(first, other), _CHANCE)
        return lead.value > 0 and least > 0.5

    return all(map(beats, others))


def is_tie(lead: Estimate) -> bool:
    return bool(np.isclose(lead.value, 0, atol=1e-12))


def normalised(scores: np.ndarray, worst: float, best: float) -> np.ndarray:
    """Maps `worst` to 0 and `best` to 1. A task on which all runs tie puts them in the middle."""
    return (scores - worst) / (best - worst) if best != worst else np.full(len(scores), 0.5)


def _separate_pairs(first: Tasks, second: Tasks) -> int:
    """Tasks weigh the same, so more runs on one task do not make up for few on another."""
    return len(first) * min(map(len, [*first, *second]))


def _pairs_won(first: Tasks, second: Tasks) -> float:
    signs = [np.sign(np.subtract.outer(a, b)).mean() for a, b in zip(first, second, strict=True)]
    return float(np.mean(signs) + 1) / 2


def _least_rate(share: float, games: int, tail: float) -> float:
    wins = share * games
    return float(special.betaincinv(wins, games - wins + 1, tail)) if wins else 0.0


def _pooled_iqm(tasks: Tasks) -> float:
    if len(tasks) == 1:
        return float(iqm(tasks[0]))
    scores = np.concatenate(tasks)
    weights = np.concatenate([np.full(len(each), 1 / len(each) / len(tasks)) for each in tasks])
    order = np.argsort(scores)
    return _weighted_iqms(scores[order], np.cumsum(weights[order])[:-1, None]).item()


def _weighted_iqms(ordered: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Takes sorted [..., runs] scores, and the [gaps, draws] weight below each gap between them.

    The IQM is the lowest score, plus each gap times the share of the middle half that is above it.
    """
    above = below.clip(_TRIM, 1 - _TRIM)
    np.subtract(1 - _TRIM, above, out=above)
    return ordered[..., :1] + np.diff(ordered) / (1 - 2 * _TRIM) @ above


def _drawn_iqms(tasks: Tasks, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the draws for an interval's lower end, and those for its upper end."""
    scores = np.concatenate([np.sort(each) for each in tasks])  # The runs' order has no say.
    order = np.argsort(scores, kind="stable")
    weights, imagined = _random_weights(tuple(map(len, tasks)), seed)
    below = _running_sums(weights[order[:-1]])
    return _weighted_iqms(scores[order], below + imagined), _weighted_iqms(scores[order], below)


def _running_sums(rows: np.ndarray) -> np.ndarray:
    """Sums in place, which is several times as fast as `np.cumsum` along the first axis."""
    for before, row in itertools.pairwise(rows):
        row += before
    return rows


@functools.lru_cache(maxsize=8)
def _random_weights(sizes: tuple[int, ...], seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the [runs, draws] weights of the real runs, and the total of the imagined ones."""
    random = np.random.default_rng(seed)
    by_task = [random.dirichlet(np.ones(size + 1), _DRAWS).T / len(sizes) for size in sizes]
    real = np.ascontiguousarray(np.concatenate([each[1:] for each in by_task]))
    return real, np.sum([each[0] for each in by_task], axis=0)


def _between(value: Any, lows: np.ndarray, highs: np.ndarray, tail: float) -> Estimate:
    """Takes draws along the last axis."""
    rank = int(tail * _DRAWS)
    low = np.partition(lows, rank, axis=-1)[..., rank]
    high = np.partition(highs, -1 - rank, axis=-1)[..., -1 - rank]
    return Estimate(value, np.minimum(low, value), np.maximum(high, value))
