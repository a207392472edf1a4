import numpy as np
import pytest
from numpy.testing import assert_allclose

from mava_like.batch import Batch, Observation
from mava_like.learning.teams import with_later_pay


@pytest.mark.parametrize("share", [0.0, 0.5, 1.0])
def test_a_dying_agent_is_credited_with_what_the_dead_are_paid(share):
    """The first agent dies in the first of three steps. The second is worth 10 after that step."""
    present = np.array([[[1, 1], [0, 1], [0, 1], [0, 0]]], bool)
    reward = np.array([[[1, 1], [2 * share, 2], [4 * share, 4]]], np.float32)
    batch = Batch(*[None] * len(Batch._fields))._replace(
        observation={"g": Observation(None, None, present)},
        reward={"g": reward},
        acted={"g": present[:, :-1]},
        valid=np.ones((1, 3), bool),
    )
    values = {"g": np.array([[[7, 7], [99, 10], [99, 5], [99, 99]]], np.float32)}
    added = with_later_pay(batch, values, 0.9).reward["g"] - reward
    assert_allclose(added, [[[9 * share, 0], [0, 0], [0, 0]]], atol=1e-6)
