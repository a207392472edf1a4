import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

from mava_like.learning import returns


def test_the_n_step_target():
    assert returns.n_step_target(1.0, 0.5, 4.0) == 3
    # h(8) is 2.008, and h(-1 + 0.5 * 8) is 1.003.
    assert_allclose(returns.n_step_target(-1.0, 0.5, 2.008, rescaled=True), 1.003, rtol=1e-5)


def test_double_q_values_the_best_legal_action_of_the_other_network():
    valued, chooser = jnp.array([9.0, 4.0, 7.0]), jnp.array([1.0, 2.0, 3.0])
    assert returns.double_q_value(valued, chooser, np.array([True, True, False])) == 4


def test_sacs_target_takes_the_lower_twin_and_adds_the_entropy():
    twins, log_prob = (np.array([3.0, 8.0]), np.array([5.0, 6.0])), np.array([-2.0, 1.0])
    later = returns.soft_value(twins, 0.5, log_prob)
    assert later.tolist() == [3 + 1, 6 - 0.5]
    assert returns.n_step_target(1.0, np.array([0.5, 0.0]), later).tolist() == [3, 1]


def test_the_categorical_target():
    # The later atoms -2, 0, 2 are equally likely, and move to 0, 1, 2.
    steps, support = (jnp.array(1.0), jnp.array(0.5)), jnp.array([-2.0, 0.0, 2.0])
    assert_allclose(returns.categorical_target(*steps, jnp.zeros(3), support), [0, 0.5, 0.5])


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
