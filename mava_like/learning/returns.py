"""Returns, targets and advantages, one equation each. Time is the second axis."""

import chex
import jax
import jax.numpy as jnp

from mava_like.batch import Array
from mava_like.learning.distributions import mask_illegal, select


def n_step_target(reward: Array, factor: Array, value: Array, rescaled: bool = False) -> Array:
    """R + factor V, or h(R + factor h⁻¹(V)) where values are `rescaled` by `rescale_value`.

    R is the discounted sum of n rewards, and `factor` discounts the value V that follows them.
    """
    if rescaled:
        return rescale_value(reward + factor * unscale_value(value))
    return reward + factor * value


def double_q_value(valued: Array, chooser: Array, legal: Array) -> Array:
    """valued[argmax chooser], over the legal actions (van Hasselt et al. 2016, eq. 4)."""
    return select(valued, mask_illegal(chooser, legal).argmax(axis=-1))


def soft_value(twins: Array, temperature: Array, log_prob: Array) -> Array:
    """min(Q₁, Q₂) - temperature log π, at an action drawn from π (Haarnoja et al. 2018, eq. 3).

    SAC's critics learn the `n_step_target` of this value, and its actor maximises the value.
    """
    return jnp.minimum(*twins) - temperature * log_prob


def categorical_target(reward: Array, factor: Array, logits: Array, support: Array) -> Array:
    """The distribution of R + factor Z on `support`, where Z has the `logits` on the same atoms."""
    shifted = reward[..., None] + factor[..., None] * support
    return project_onto_support(shifted, jax.nn.softmax(logits), support)


def generalized_advantages(
    reward: Array, discount: Array, values: Array, acted: Array, gae_lambda: float
) -> Array:
    """GAE (Schulman et al. 2016, eq. 16): A = δ + discount λ A', with δ = reward + discount V' - V.

    Steps are `[B, T, ...]` and values `[B, T+1, ...]`. A + V is the λ-return.
    A step that the agent did not take has no advantage, and passes none back. That cuts the sum at
    a time limit, where the last step still bootstraps from the last observation.
    """
    errors = _td_errors(reward, discount, values)
    return _sum_backwards(errors, discount * gae_lambda, acted)


def vtrace(
    reward: Array, discount: Array, values: Array, acted: Array, weight: Array, trace_lambda: float
) -> tuple[Array, Array]:
    """V-trace (Espeholt et al. 2018, eq. 1): v - V = weight (δ + discount λ (v' - V')).

    Returns the value targets v, and the advantages before their step's weight.
    `weight` is the clipped importance ratio. With weights of 1, both are those of GAE.
    """
    errors = _td_errors(reward, discount, values)
    corrections = _sum_backwards(weight * errors, weight * discount * trace_lambda, acted)
    later = jnp.concatenate([corrections[:, 1:], jnp.zeros_like(corrections[:, :1])], axis=1)
    advantages = jnp.where(acted, errors + discount * trace_lambda * later, 0)
    return values[:, :-1] + corrections, advantages


def _td_errors(reward: Array, discount: Array, values: Array) -> Array:
    chex.assert_equal_shape([reward, discount, values[:, 1:]])
    return reward + discount * values[:, 1:] - values[:, :-1]


def _sum_backwards(terms: Array, factors: Array, acted: Array) -> Array:
    def step(later: Array, now: tuple[Array, ...]) -> tuple[Array, Array]:
        term, factor, took_step = now
        total = jnp.where(took_step, term + factor * later, 0)
        return total, total

    by_time = tuple(jnp.swapaxes(x, 0, 1) for x in (terms, factors, acted))
    _, totals = jax.lax.scan(step, jnp.zeros_like(terms[:, 0]), by_time, reverse=True)
    return jnp.swapaxes(totals, 0, 1)


def rescale_value(value: Array, epsilon: float = 1e-3) -> Array:
    """h(x) = sign(x) (√(|x| + 1) - 1) + ε x, which R2D2 learns values in (Pohlen et al. 2018)."""
    return jnp.sign(value) * (jnp.sqrt(jnp.abs(value) + 1) - 1) + epsilon * value


def unscale_value(value: Array, epsilon: float = 1e-3) -> Array:
    """The inverse of `rescale_value`, in a form that float32 does not lose to cancellation."""
    shifted = jnp.abs(value) + 1 + epsilon
    root = 2 * shifted / (jnp.sqrt(1 + 4 * epsilon * shifted) + 1)
    return jnp.sign(value) * (root**2 - 1)


def project_onto_support(values: Array, probabilities: Array, support: Array) -> Array:
    """The categorical projection of Bellemare et al. (2017, eq. 7), onto evenly spaced atoms.

    The mass at each of `[..., K]` values goes to its two neighbouring atoms, more to the nearer.
    """
    atoms = len(support)
    position = jnp.clip((values - support[0]) / (support[1] - support[0]), 0, atoms - 1)
    lower = jnp.minimum(jnp.floor(position), atoms - 2)
    upper_mass = probabilities * (position - lower)

    def spread(lower: Array, lower_mass: Array, upper_mass: Array) -> Array:
        return jnp.zeros(atoms).at[lower].add(lower_mass).at[lower + 1].add(upper_mass)

    spread_each = jnp.vectorize(spread, signature="(k),(k),(k)->(n)")
    return spread_each(lower.astype(jnp.int32), probabilities - upper_mass, upper_mass)
