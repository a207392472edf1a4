import math

import jax.numpy as jnp
import pytest
from numpy.testing import assert_allclose

from mava_like.learning.critics import ReturnRange, ValueHead


def test_the_categorical_loss():
    # The later atoms -2, 0, 2 are equally likely and move to 0, 1, 2. So the target is 0, 0.5, 0.5.
    logits = jnp.log(jnp.array([0.25, 0.25, 0.5]))
    loss = ValueHead(3, 2.0).loss(logits, jnp.array(1.0), jnp.array(0.5), jnp.zeros(3))
    assert_allclose(loss, 1.5 * math.log(2), rtol=1e-6)


def test_the_support_covers_values_that_bootstrap_past_a_time_limit():
    seen = ReturnRange.initial().update(jnp.array([1.0, 1.9]), jnp.ones(2), jnp.ones(2, bool), 0.9)
    assert seen.limit(None) == pytest.approx(12.5)


def test_the_support_covers_a_gain_that_follows_a_cost():
    so_far, rewards = jnp.array([-10.0, 10.0]), jnp.array([-10.0, 20.0])
    assert ReturnRange.initial().update(so_far, rewards, jnp.ones(2, bool), 1.0).largest == 20
