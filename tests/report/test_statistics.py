import numpy as np
import pytest
from scipy import stats

from mava_like.report import statistics


def tasks(*scores):
    return [np.array(each, float) for each in scores]


def test_the_iqm_drops_the_lowest_and_the_highest_quarter():
    assert statistics.iqm([1000, 1, 2, 3, 4, 5, 6, -1000]) == 3.5
    assert statistics.iqm([0, 1, 2, 6, 100]) == 3
    assert statistics.iqm([1, 2, 9]) == 4  # A quarter of three runs is no whole run.
    assert statistics.pooled_iqm(tasks([0, 1, 2, 3], [4, 5, 6, 100])).value == 3.5


def test_an_interval_on_numbers_small_enough_to_count():
    # Of the 27 resamples of three runs, one is all lowest and one all highest: 3.7% each.
    assert statistics.pooled_iqm(tasks([1, 2, 9])) == (4, 1, 9)
    assert statistics.pooled_iqm(tasks([1, 2])) == (1.5, None, None)
    assert statistics.iqm_difference(tasks([5, 5, 5]), tasks([1, 2, 9])) == (1, -4, 4)


def test_runs_are_resampled_within_their_task():
    assert statistics.pooled_iqm(tasks([0] * 4, [1] * 4)) == (0.5, 0.5, 0.5)


def test_the_probability_of_improvement_counts_pairs_and_averages_tasks():
    # On the first task, 6 wins and 2 ties in 9 pairs. On the second, none.
    first, second = tasks([2, 3, 4], [0, 0, 0]), tasks([1, 2, 3], [1, 1, 1])
    assert statistics.probability_of_improvement(first, second).value == pytest.approx(7 / 18)


def test_a_profile_weighs_tasks_alike():
    profile = statistics.performance_profile(tasks([0, 0.5, 1, 1], [0.2]), np.array([0, 0.5, 1]))
    assert profile.value.tolist() == [(0.75 + 1) / 2, (0.5 + 0) / 2, 0] and profile.low is None


def test_intervals_agree_with_scipys_for_scores_and_for_curves():
    values = np.random.default_rng(1).normal(size=(12, 3))
    curve = statistics.iqm_curve(values)
    for point, scores in enumerate(values.T):
        expected = stats.bootstrap(
            [scores],
            lambda sample, axis: stats.trim_mean(sample, 0.25, axis=axis),
            method="percentile",
            random_state=0,
        ).confidence_interval
        assert statistics.pooled_iqm([scores])[1:] == pytest.approx(expected, abs=0.04)
        assert (curve.low[point], curve.high[point]) == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize(
    ("runs", "least", "most"), [(3, 0.7, 0.8), (5, 0.87, 0.95), (20, 0.92, 0.97)]
)
def test_coverage_on_simulated_runs(runs, least, most):
    """The true IQM is 0. Three runs cover it 1 - 2/8 of the time: unless all fall on one side."""
    _, low, high = statistics.iqm_curve(np.random.default_rng(0).normal(size=(runs, 2000)))
    assert least < np.mean((low <= 0) & (high >= 0)) < most


def test_coverage_over_tasks():
    random = np.random.default_rng(0)
    studies = (list(random.normal([[-1], [0], [1]], size=(3, 10))) for _ in range(100))
    assert sum(low <= 0 <= high for _, low, high in map(statistics.pooled_iqm, studies)) >= 88
