"""The policy losses of MPO (Abdolmaleki et al. 2018), with separate bounds on mean and deviation."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from mava_like.batch import Array
from mava_like.learning.distributions import gaussian_log_prob
from mava_like.learning.teams import masked_mean

# Below this, softplus is flat and a dual could never rise again.
_MIN_RAW_DUAL = -18.0


class Gaussian(NamedTuple):
    """A diagonal Gaussian over actions."""

    mean: Array
    std: Array

    def log_prob(self, value: Array) -> Array:
        return gaussian_log_prob(value, self.mean, jnp.log(self.std))

    def kl_to(self, other: "Gaussian") -> Array:
        """KL(self || other) in each dimension."""
        # In this form, float32 still resolves a bound of 1e-7.
        log_ratio = jnp.log(self.std / other.std)
        spread = 0.5 * jnp.expm1(2 * log_ratio) - log_ratio
        return spread + 0.5 * ((self.mean - other.mean) / other.std) ** 2


class Duals(NamedTuple):
    """Lagrange multipliers, before a softplus makes them positive."""

    temperature: Array
    penalty_temperature: Array
    alpha_mean: Array
    alpha_std: Array

    @classmethod
    def initial(cls, action_size: int) -> "Duals":
        return cls(jnp.ones(()), jnp.ones(()), jnp.ones(action_size), jnp.full(action_size, 100.0))

    def clipped(self) -> "Duals":
        return Duals(*(jnp.maximum(raw, _MIN_RAW_DUAL) for raw in self))


class Bounds(NamedTuple):
    """The four KL constraints, the paper's epsilons."""

    weights: float
    penalty: float
    mean: float
    std: float


def action_weights(
    values: Array, temperature: Array, bound: float, mask: Array
) -> tuple[Array, Array, Array]:
    """The E-step (eq. 8 and 9) on `[samples, ...]` values: weights, the dual's loss, and their KL."""
    tempered, log_samples = values / temperature, jnp.log(len(values))
    log_weights = jax.lax.stop_gradient(jax.nn.log_softmax(tempered, axis=0))
    log_mean_exp = masked_mean(jax.nn.logsumexp(tempered, axis=0), mask) - log_samples
    weights = jnp.exp(log_weights)
    kl = masked_mean(jnp.sum(weights * (log_weights + log_samples), axis=0), mask)
    return weights, temperature * (bound + log_mean_exp), kl


def mpo_loss(
    online: Gaussian,
    target: Gaussian,
    actions: Array,
    values: Array,
    mask: Array,
    duals: Duals,
    bounds: Bounds,
) -> tuple[Array, dict[str, Array]]:
    """The M-step (eq. 12) and the duals' losses, on `[samples, ...]` actions drawn from `target`."""
    chex.assert_shape([actions[..., 0], values], (len(actions), *mask.shape))
    temperature, penalty_temperature, alpha_mean, alpha_std = (
        jax.nn.softplus(x) + 1e-8 for x in duals
    )
    # Centring changes no gradient, and keeps a small temperature from magnifying rounding errors.
    centred = values - values.mean(axis=0)
    weights, loss, kl = action_weights(centred, temperature, bounds.weights, mask)
    outside = jnp.linalg.norm(actions - jnp.clip(actions, -1, 1), axis=-1)
    penalty_weights, penalty_loss, penalty_kl = action_weights(
        -outside, penalty_temperature, bounds.penalty, mask
    )
    loss += penalty_loss
    metrics = {
        "dual_temperature": temperature,
        "dual_penalty_temperature": penalty_temperature,
        "kl_q_rel": kl / bounds.weights,
        "kl_penalty_rel": penalty_kl / bounds.penalty,
        "policy_std": masked_mean(online.std, mask[..., None]),
        "q_min": masked_mean(values.min(axis=0), mask),
        "q_max": masked_mean(values.max(axis=0), mask),
    }
    for part, policy, alpha, bound in (
        ("mean", Gaussian(online.mean, target.std), alpha_mean, bounds.mean),
        ("std", Gaussian(target.mean, online.std), alpha_std, bounds.std),
    ):
        fit = jnp.sum((weights + penalty_weights) * policy.log_prob(actions), axis=0)
        kl = jax.vmap(masked_mean, (-1, None))(target.kl_to(policy), mask)
        hold = jax.lax.stop_gradient
        loss += -masked_mean(fit, mask) + jnp.sum(hold(alpha) * kl + alpha * (bound - hold(kl)))
        metrics |= {f"dual_alpha_{part}": alpha.mean(), f"kl_{part}_rel": kl.mean() / bound}
    return loss, metrics
