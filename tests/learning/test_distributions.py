import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from mava_like import Action
from mava_like.learning.distributions import ActionDistribution, gumbel_softmax, squashed_gaussian


def test_the_squashed_gaussians_log_probability():
    action, log_prob = squashed_gaussian(
        jnp.array([0.3]), jnp.log(jnp.array([0.5])), jnp.array([1.2])
    )
    # The density as the slope of the distribution function.
    below = lambda a: stats.norm.cdf(np.arctanh(a), 0.3, 0.5)  # noqa: E731
    point = math.tanh(0.9)
    assert_allclose(action, [point], rtol=1e-6)
    assert_allclose(
        log_prob, math.log((below(point + 1e-6) - below(point - 1e-6)) / 2e-6), atol=1e-5
    )
    saturated = squashed_gaussian(jnp.array([30.0]), jnp.zeros(1), jnp.zeros(1))[1]
    assert_allclose(saturated, 60 - math.log(4) - 0.5 * math.log(2 * math.pi), rtol=1e-6)


def test_a_masked_hybrid_distribution():
    legal = jnp.array([True, False, True, True, False])
    made = ActionDistribution.from_logits(
        jnp.array([0.0, 50.0, 0.0, 1.0, 9.0]), legal, (3, 2), jnp.zeros(1), jnp.zeros(1)
    )
    log_prob = made.log_prob(Action(jnp.array([2, 0]), jnp.array([1.0])))
    assert_allclose(log_prob, math.log(0.5) + stats.norm.logpdf(1.0), rtol=1e-6)
    assert_allclose(made.entropy(), math.log(2) + stats.norm.entropy(), rtol=1e-6)


def test_gumbel_softmax_samples_one_hots_and_has_a_gradient():
    logits, key = jnp.log(jnp.tile(jnp.array([0.2, 0.8]), (4000, 1))), jax.random.key(0)
    samples = gumbel_softmax(logits, key)
    assert set(np.unique(samples)) == {0, 1}
    assert samples[:, 1].mean() == pytest.approx(0.8, abs=0.03)
    assert jax.grad(lambda x: gumbel_softmax(x, key)[:, 1].sum())(logits)[:, 1].mean() > 0.05


def test_the_divergence_on_worked_numbers():
    def of(probabilities, mean, deviation):
        return ActionDistribution([np.log(probabilities)], np.float32([mean]), np.log([deviation]))

    discrete = 0.5 * np.log(0.5 / 0.25) + 0.5 * np.log(0.5 / 0.75)
    gaussian = np.log(2) + (1 + 3**2) / (2 * 2**2) - 0.5
    found = of([0.5, 0.5], 0, 1).divergence_from(of([0.25, 0.75], 3, 2))
    np.testing.assert_allclose(found, discrete + gaussian, rtol=1e-6)


def test_a_bound_has_the_probability_of_all_that_lies_beyond_it():
    policy = ActionDistribution([], np.float32([1, 0, 0]), np.zeros(3))
    found = policy.clipped_log_prob(Action(np.zeros(0, int), np.float32([1, -1, 0])))
    np.testing.assert_allclose(np.exp(found), 0.5 * 0.158655 * 0.398942, rtol=1e-4)
