import collections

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
    pool.draw({0: (99, 99), 2000: (49.5, 99), 4000: (0, 99), 77: (1, 1)}, [])
    restored.restore(pool.export())
    draws = [restored.draw({}, held=[0]) for _ in range(1000)]
    counts = collections.Counter(step for step, _ in draws)
    assert counts[0] < 10 and 160 < counts[2000] < 240 and counts[4000] > 750
    assert all(policy is None if step == 0 else policy["w"] == step for step, policy in draws)
