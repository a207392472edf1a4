import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from mava_like.learning import losses


def test_the_squared_error():
    assert losses.squared_error(np.array([1.0, -2.0]), 2.0).tolist() == [0.5, 8]


def test_the_cross_entropy():
    logits, target = np.log([2.0, 2.0, 4.0]), np.array([0.0, 0.5, 0.5])
    assert losses.cross_entropy(logits, target) == pytest.approx(1.5 * math.log(2))


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "slope"),
    [
        (1.1, 2.0, -2.2, -2.0),
        (1.5, 2.0, -2.4, 0.0),  # A good action gains nothing past 1 + ε,
        (0.5, -2.0, 1.6, 0.0),  # nor a bad one below 1 - ε.
        (0.5, 2.0, -1.0, -2.0),  # A move in the wrong direction is never clipped.
        (1.5, -2.0, 3.0, 2.0),
    ],
)
def test_the_clipped_surrogate(ratio, advantage, loss, slope):
    found = jax.value_and_grad(losses.clipped_surrogate)(ratio, advantage, 0.2)
    assert_allclose(found, [loss, slope], rtol=1e-6)


def test_the_lag_weight_is_the_ratio_of_probabilities_up_to_2():
    weights = losses.lag_weight(np.log([0.1, 0.3, 0.9]), np.log(0.2))
    assert_allclose(weights, [0.5, 1.5, 2.0], rtol=1e-6)


def test_the_temperature_falls_while_the_entropy_is_above_its_target():
    loss, slopes = jax.value_and_grad(losses.temperature_loss, (0, 1))(0.5, 2.0, -1.0)
    assert (loss, *slopes) == (1.5, 3, 0)


def test_the_deterministic_policy_loss():
    assert losses.deterministic_policy_loss(5.0, jnp.array([1.0, -3.0]), 0.5) == 0.5 * 5 - 5


def test_the_expectile_loss_is_least_at_the_expectile():
    """Of 0 and 1, equally likely, the expectile τ is τ itself."""

    def loss(value):
        errors = jnp.float32([0, 1]) - value
        return jnp.sum(losses.expectile_weight(errors, 0.8) * errors**2 / 2)

    assert jax.grad(loss)(0.8) == pytest.approx(0, abs=1e-6)
    assert loss(0.5) == pytest.approx(0.2 * 0.25 + 0.8 * 0.25)


def test_the_advantage_weight_stops_at_100():
    weights = losses.advantage_weight(jnp.float32([-1, 0, 0.5, 99]), 3)
    assert_allclose(weights, [math.exp(-3), 1, math.exp(1.5), 100], rtol=1e-5)


def test_the_conservative_loss_counts_only_legal_actions():
    q_values, legal = jnp.log(jnp.float32([1, 3, 50])), np.array([True, True, False])
    assert losses.conservative_loss(q_values, q_values[1], legal) == pytest.approx(math.log(4 / 3))


def test_the_cloning_loss():
    assert losses.cloning_loss(jnp.float32([1, 0]), jnp.float32([0.5, -1])) == 0.625
