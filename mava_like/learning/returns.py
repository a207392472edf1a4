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
