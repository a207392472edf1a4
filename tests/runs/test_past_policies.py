import numpy as np

from mava_like.runs.past_policies import PastPolicies


def filled(size, steps):
    pool, step = PastPolicies(size), 0
    while step < steps:
        step = pool.add(step, {"w": np.array(step)})
    return pool


def test_what_is_kept_spans_the_run():
    steps = sorted({int(name.split("/")[0]) for name in filled(8, 10**6).export()})
    assert len(steps) == 8 and steps[0] == 0 and steps[-1] > 0.95e6
    assert max(np.diff(steps)) < 0.3e6


def test_those_that_the_learner_does_not_beat_are_drawn_most_also_after_a_restore():
    pool, restored = filled(3, 6000), PastPolicies(3)
    pool.exchange([0, 2000, 4000, 77], np.array([(99, 99), (49.5, 99), (0, 99), (1, 1)]))
    restored.restore(pool.export())
    steps, odds, stacked = restored.exchange([], [])
    assert steps == stacked["w"].tolist() == [0, 2000, 4000]
    np.testing.assert_allclose(odds, np.array([0.005, 0.5, 0.995]) ** 2 + 1e-3, rtol=1e-5)
    assert restored.exchange(steps, []).stacked is None


def test_a_policy_keeps_its_row_and_an_empty_row_is_never_drawn():
    pool = PastPolicies(4)
    assert pool.exchange([], []) is None
    before, step = [], 0
    while step < 10**5:
        step = pool.add(step, {"w": np.array(step)})
        steps, odds, stacked = pool.exchange([], [])
        assert stacked["w"][: len(steps)].tolist() == steps and np.count_nonzero(odds) == len(steps)
        assert sum(old != new for old, new in zip(before, steps, strict=False)) <= 1
        before = steps
