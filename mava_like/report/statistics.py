"""The statistics of Agarwal et al. 2021, "Deep RL at the Edge of the Statistical Precipice".

Scores come as one array of runs for each task. Every interval is a 95% percentile interval from a
bootstrap that resamples the runs within each task. The resampling is seeded, so a report repeats.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

MIN_RUNS = 3  # With two, the interval would only be the two scores.
AMPLE_RUNS = 10  # Below this, intervals cover the truth clearly less often than they claim.
_RESAMPLES, _CURVE_RESAMPLES, _BATCH = 10_000, 1_000, 500
_TRIM, _ENDS = 0.25, (2.5, 97.5)

Tasks = Sequence[np.ndarray]


class Estimate(NamedTuple):
    """A number or an array of them, with the ends of its interval unless there are too few runs."""

    value: Any
    low: Any = None
    high: Any = None


def iqm(scores: Any) -> Any:
    """The interquartile mean over the last axis: the mean without the lowest and highest quarter."""
    return stats.trim_mean(scores, _TRIM, axis=-1)


def pooled_iqm(tasks: Tasks) -> Estimate:
    return _bootstrap(_pooled_iqm, tasks)


def iqm_difference(first: Tasks, second: Tasks) -> Estimate:
    def difference(both: Tasks) -> Any:
        return _pooled_iqm(both[: len(first)]) - _pooled_iqm(both[len(first) :])

    return _bootstrap(difference, [*first, *second])


def probability_of_improvement(first: Tasks, second: Tasks) -> Estimate:
    """How likely a run of `first` beats one of `second` on a random task. A tie counts half."""

    def probability(both: Tasks) -> Any:
        pairs = zip(both[: len(first)], both[len(first) :], strict=True)
        signs = [np.sign(a[..., :, None] - b[..., None, :]).mean(axis=(-2, -1)) for a, b in pairs]
        return (np.mean(signs, axis=0) + 1) / 2

    return _bootstrap(probability, [*first, *second])


def performance_profile(tasks: Tasks, thresholds: np.ndarray) -> Estimate:
    """For each threshold, the share of runs that score above it, averaged over the tasks."""

    def shares(scores: Tasks) -> Any:
        return np.mean([(each[..., None] > thresholds).mean(axis=-2) for each in scores], axis=0)

    return _bootstrap(shares, tasks, _CURVE_RESAMPLES)


def normalised(scores: np.ndarray, worst: float, best: float) -> np.ndarray:
    """Maps `worst` to 0 and `best` to 1. A task on which all runs tie puts them in the middle."""
    return (scores - worst) / (best - worst) if best != worst else np.full(len(scores), 0.5)


def iqm_curve(values: np.ndarray) -> Estimate:
    """Takes [runs, points], and gives what `pooled_iqm` would for each point, far sooner.

    The IQM of a resample is a weighted sum of the sorted scores, with weights that do not depend on
    the scores. So one matrix product resamples every point.
    """
    if len(values) < MIN_RUNS:
        return Estimate(iqm(values.T))
    resampled = np.sort(values.T, axis=1) @ _resampling_weights(len(values))
    return Estimate(iqm(values.T), *np.percentile(resampled, _ENDS, axis=1))


@functools.cache
def _resampling_weights(runs: int) -> np.ndarray:
    ranks = np.sort(np.random.default_rng(0).integers(runs, size=(_CURVE_RESAMPLES, runs)))
    cut = int(_TRIM * runs)
    kept = ranks[:, cut : runs - cut]
    return np.stack([np.bincount(row, minlength=runs) for row in kept], axis=1) / kept.shape[1]


def _pooled_iqm(tasks: Tasks) -> Any:
    return iqm(np.concatenate(tasks, axis=-1))


def _bootstrap(
    statistic: Callable[[Tasks], Any], strata: Tasks, resamples: int = _RESAMPLES
) -> Estimate:
    """`statistic` reduces the last axis of each stratum. The order of the runs has no say."""
    strata = [np.sort(np.asarray(each, float)) for each in strata]
    if min(map(len, strata)) < MIN_RUNS:
        return Estimate(statistic(strata))
    random = np.random.default_rng(0)
    batches = [
        statistic([random.choice(each, (_BATCH, len(each))) for each in strata])
        for _ in range(resamples // _BATCH)
    ]
    return Estimate(statistic(strata), *np.percentile(np.concatenate(batches), _ENDS, axis=0))
