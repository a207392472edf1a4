"""From each agent's Q-value to the team's."""

import jax
import jax.numpy as jnp

from mava_like.batch import Array
from mava_like.learning.networks import linear, mlp


def monotonic_mix(values: Array, state: Array, size: int) -> Array:
    """QMIX's mixer (Rashid et al. 2018), from `[..., N]` values to `[..., 1]`.

    Hypernetworks on the state give its weights. Those are never negative, so each agent's best
    action is also the team's best.
    """
    agents = values.shape[-1]
    hidden = mlp(state, [2 * size], "relu", "hyper")
    first = jnp.abs(linear(hidden, agents * size, "first")).reshape(*values.shape, size)
    mixed = jax.nn.elu(jnp.sum(values[..., None] * first, axis=-2) + linear(state, size, "bias"))
    # Divided by the width, so that the mix starts out at about the scale of a sum.
    second = jnp.abs(linear(hidden, size, "second")) / size
    state_value = linear(mlp(state, [size], "relu", "state_value"), 1, "state_value")
    return jnp.sum(mixed * second, axis=-1, keepdims=True) + state_value
