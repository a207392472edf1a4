import math

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

from mava_like.learning import mpo


def test_the_mpo_losses():
    raw = lambda x: jnp.log(jnp.expm1(jnp.array(x)))  # noqa: E731
    duals, bounds = (
        mpo.Duals(raw(2.0), raw(1.0), raw([3.0]), raw([5.0])),
        mpo.Bounds(0.1, 0.2, 0.01, 0.001),
    )
    online, target = (
        mpo.Gaussian(jnp.array([[0.5]]), jnp.array([[2.0]])),
        mpo.Gaussian(jnp.zeros((1, 1)), jnp.ones((1, 1))),
    )
    actions, values = np.array([0.0, 2.0]), np.array([-1.0, 1.0]) * math.log(3)
    arguments = target, actions[:, None, None], values[:, None], jnp.ones(1, bool)
    both = jax.value_and_grad(lambda p, d: mpo.mpo_loss(p, *arguments, d, bounds), (0, 1), True)
    (loss, metrics), (to_policy, to_duals) = jax.jit(both)(online, duals)

    weights = np.array([0.25, 0.75])  # exp(values / 2) is in the ratio 1 : 3.
    penalty_weights = np.array([1, math.exp(-1)]) / (1 + math.exp(-1))  # The second is 1 outside.
    dual = 2 * (0.1 + math.log((3**-0.5 + 3**0.5) / 2)) + 0.2 + math.log((1 + math.exp(-1)) / 2)
    fit = (weights + penalty_weights) @ (
        stats.norm.logpdf(actions, 0.5, 1) + stats.norm.logpdf(actions, 0, 2)
    )
    kl_mean, kl_std = 0.125, math.log(2) + 1 / 8 - 1 / 2
    assert_allclose(loss, dual - fit + 3 * 0.01 + 5 * 0.001, rtol=1e-5)
    assert_allclose(
        [metrics["kl_mean_rel"], metrics["kl_std_rel"]], [kl_mean / 0.01, kl_std / 0.001], rtol=1e-5
    )
    kl_weights = weights @ np.log(2 * weights)
    assert_allclose(metrics["kl_q_rel"], kl_weights / 0.1, rtol=1e-4)

    assert_allclose(
        to_policy.mean, [[3 * 0.5 - (weights + penalty_weights) @ (actions - 0.5)]], rtol=1e-4
    )
    # The slope of softplus at the value y is 1 - exp(-y).
    assert_allclose(to_duals.alpha_mean, [(0.01 - kl_mean) * (1 - math.exp(-3))], rtol=1e-4)
    assert_allclose(to_duals.temperature, (0.1 - kl_weights) * (1 - math.exp(-2)), rtol=1e-3)
