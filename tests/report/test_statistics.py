import runpy

import numpy as np
import pytest
from scipy import stats
from support import ROOT

from mava_like.report import statistics

COVERAGE = runpy.run_path(str(ROOT / "benchmarks" / "interval_coverage.py"))


def tasks(*scores):
    return [np.array(each, float) for each in scores]


def test_the_iqm_drops_the_lowest_and_the_highest_quarter():
    assert statistics.iqm([1000, 1, 2, 3, 4, 5, 6, -1000]) == 3.5
    assert statistics.iqm([0, 1, 2, 6, 100]) == 3
    assert statistics.iqm([1, 2, 9]) == 4  # A quarter of three runs is no whole run.
    assert statistics.pooled_iqm(tasks([0, 1, 2, 3], [4, 5, 6, 100])).value == 3.5


def test_tasks_weigh_the_same_whatever_their_numbers_of_runs():
    good, bad = [0.8, 0.9, 1], [0, 0.1, 0.2]
    first, mirrored = tasks(good * 7, bad), tasks(bad, good)
    assert statistics.pooled_iqm(first).value == pytest.approx(0.5)
    assert statistics.iqm_difference(first, mirrored).value == pytest.approx(0)
    assert statistics.probability_of_improvement(first, mirrored).value == 0.5
    assert not statistics.is_ahead(first, [mirrored])


def test_an_interval_takes_ten_runs_and_more_after_a_pick_among_many():
    nine, ten = tasks(range(9)), tasks(range(10))
    assert statistics.pooled_iqm(nine) == (4, None, None)
    assert statistics.iqm_curve(np.array(nine).T).low is None
    assert statistics.iqm_difference(ten, nine).low is None
    _, low, high = statistics.pooled_iqm(ten)
    assert 0 < low < 4.5 < high < 9
    assert statistics.iqm_difference(ten, ten, picked_from=2).low is None
    assert [statistics.runs_needed(tasks) for tasks in (1, 2, 4, 10, 50)] == [10, 7, 5, 3, 3]


def test_on_scores_of_two_values_the_interval_is_the_exact_binomial_one():
    rates = stats.binomtest(10, 20).proportion_ci(0.97)
    expected = [2 * (rate - 0.25) for rate in rates]  # The IQM, if that share of all runs score 1.
    assert statistics.pooled_iqm(tasks([0, 1] * 10))[1:] == pytest.approx(expected, abs=0.02)
    assert statistics.win_rate(0.7, 50)[1:] == pytest.approx(
        stats.binomtest(35, 50).proportion_ci()
    )


def test_a_winner_must_beat_every_rival_by_more_than_chance():
    low, high = tasks([1, 2, 3, 4, 5]), tasks([6, 7, 8, 9, 10])
    assert statistics.is_ahead(high, [low])
    assert not statistics.is_ahead(tasks([7, 8, 9, 10]), [low])
    assert not statistics.is_ahead(high, [low, tasks([0, 0, 0, 11, 11])])
    assert statistics.is_ahead(tasks(range(8, 18)), [tasks(range(10))])
    assert not statistics.is_ahead(tasks(range(2, 12)), [tasks(range(10))])


def test_the_probability_of_improvement_counts_pairs_and_averages_tasks():
    # On the first task, 6 wins and 2 ties in 9 pairs. On the second, none.
    first, second = tasks([2, 3, 4], [0, 0, 0]), tasks([1, 2, 3], [1, 1, 1])
    assert statistics.probability_of_improvement(first, second).value == pytest.approx(7 / 18)


def test_a_profile_weighs_tasks_alike():
    profile = statistics.performance_profile(tasks([0, 0.5, 1, 1], [0.2]), np.array([0, 0.5, 1]))
    assert profile.value.tolist() == [(0.75 + 1) / 2, (0.5 + 0) / 2, 0]


def test_a_curve_has_the_interval_of_the_ranking_at_each_point():
    values = np.random.default_rng(1).normal(size=(12, 3))
    expected = [statistics.pooled_iqm([scores]) for scores in values.T]
    np.testing.assert_allclose(np.transpose(statistics.iqm_curve(values)), expected)
    np.testing.assert_allclose(statistics.iqm(values.T), stats.trim_mean(values, 0.25))


@pytest.mark.parametrize("shape", COVERAGE["SHAPES"])
@pytest.mark.parametrize("seeds", [10, 20])
def test_an_iqms_interval_holds_the_truth_in_93_percent_of_2000_studies(shape, seeds):
    scores = COVERAGE["SHAPES"][shape](np.random.default_rng(0), (seeds, 2000))
    truth = statistics.iqm(COVERAGE["population"](shape))
    parts = map(statistics.iqm_curve, np.split(scores, 100, axis=1))
    assert np.mean([(low <= truth) & (truth <= high) for _, low, high in parts]) >= 0.93


@pytest.mark.parametrize("name", COVERAGE["INTERVALS"])
def test_every_kind_of_interval_holds_the_truth_from_the_fewest_seeds_that_show_it(name):
    simulation = COVERAGE["INTERVALS"][name]
    shares = (COVERAGE["share"](simulation, "one in five fails", n, 100) for n in COVERAGE["SEEDS"])
    assert next(share for share in shares if share is not None) >= 0.93


@pytest.mark.parametrize("name", COVERAGE["FALSE_WINNERS"])
@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_equal_methods_seldom_have_a_winner(name, seeds):
    assert COVERAGE["share"](COVERAGE["FALSE_WINNERS"][name], "normal", seeds, 150) <= 0.05
