"""Returns and advantages. Time is the second axis."""

import jax
import jax.numpy as jnp

from mava_like.batch import Array


def generalized_advantages(
    reward: Array, discount: Array, values: Array, acted: Array, gae_lambda: float
) -> Array:
    """GAE (Schulman et al. 2016) from `[B, T, ...]` steps and `[B, T+1, ...]` values.

    A step that the agent did not take has no advantage, and passes none back. That cuts the sum at
    a time limit, where the last step still bootstraps from the last observation.
    """
    errors = reward + discount * values[:, 1:] - values[:, :-1]

    def step(later: Array, now: tuple[Array, ...]) -> tuple[Array, Array]:
        error, step_discount, took_step = now
        advantage = jnp.where(took_step, error + step_discount * gae_lambda * later, 0)
        return advantage, advantage

    by_time = tuple(jnp.swapaxes(x, 0, 1) for x in (errors, discount, acted))
    _, advantages = jax.lax.scan(step, jnp.zeros_like(errors[:, 0]), by_time, reverse=True)
    return jnp.swapaxes(advantages, 0, 1)


def rescale_value(value: Array, epsilon: float = 1e-3) -> Array:
    """The invertible squashing h of Pohlen et al. (2018), which R2D2 learns values in."""
    return jnp.sign(value) * (jnp.sqrt(jnp.abs(value) + 1) - 1) + epsilon * value


def unscale_value(value: Array, epsilon: float = 1e-3) -> Array:
    """The inverse of `rescale_value`, in a form that float32 does not lose to cancellation."""
    shifted = jnp.abs(value) + 1 + epsilon
    root = 2 * shifted / (jnp.sqrt(1 + 4 * epsilon * shifted) + 1)
    return jnp.sign(value) * (root**2 - 1)


def project_onto_support(values: Array, probabilities: Array, support: Array) -> Array:
    """The categorical projection of Bellemare et al. (2017), onto evenly spaced atoms.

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
