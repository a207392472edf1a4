import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

from mava_like.learning import returns


def test_advantages_bootstrap_at_a_time_limit_and_stop_at_the_reset():
    reward, acted = np.array([[1.0, 2.0, 0.0, 4.0]]), np.array([[True, True, False, True]])
    discount, values = np.array([[0.5, 0.5, 0.0, 0.0]]), np.array([[1.0, 2.0, 6.0, 3.0, 100.0]])
    advantages = returns.generalized_advantages(reward, discount, values, acted, 0.8)
    # Errors: 1 + 1 - 1 = 1, 2 + 3 - 2 = 3, none, 4 - 3 = 1. The first also gets 0.4 * 3.
    assert_allclose(advantages, [[2.2, 3.0, 0.0, 1.0]], rtol=1e-6)


def test_vtrace_on_worked_numbers():
    reward, discount = np.array([[1.0, 2.0]]), np.array([[0.5, 0.5]])
    steps = reward, discount, np.array([[1.0, 2.0, 4.0]]), np.ones((1, 2), bool)
    # The errors are 1 and 2. The corrections: 0.25 * 2, and 0.5 * (1 + 0.5 * 0.5).
    targets, advantages = returns.vtrace(*steps, np.array([[0.5, 0.25]]), 1.0)
    assert_allclose(targets, [[1.625, 2.5]])
    assert_allclose(advantages, [[1.25, 2.0]])
    assert_allclose(
        returns.vtrace(*steps, np.ones((1, 2)), 0.9)[1], returns.generalized_advantages(*steps, 0.9)
    )


def test_value_rescaling():
    assert_allclose(
        returns.rescale_value(jnp.array([-8.0, 0.0, 3.0])), [-2.008, 0, 1.003], rtol=1e-6
    )
    values = jnp.array([-3000.0, -0.5, 0.01, 333.0])
    assert_allclose(
        returns.unscale_value(returns.rescale_value(values)), values, rtol=1e-5, atol=1e-6
    )


def test_the_categorical_projection():
    values, mass = jnp.array([[-5.0, 0.25, 1.0]]), jnp.array([[0.2, 0.4, 0.4]])
    projected = returns.project_onto_support(values, mass, jnp.array([-1.0, 0.0, 1.0]))
    assert_allclose(projected, [[0.2, 0.3, 0.5]], rtol=1e-6)
