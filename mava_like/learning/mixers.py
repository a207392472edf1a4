"""From each agent's Q-value to the team's."""

import jax
import jax.numpy as jnp

from mava_like.batch import Array
from mava_like.learning.networks import linear, mlp


def monotonic_mix(values: Array, state: Array, size: int) -> Array:
    """QMIX's mixer (Rashid et al. 2018), from `[..., N]` values to `[..., 1]`.

    A hypernetwork on the state gives its weights. Those are never negative, so each agent's best
    action is also the team's best. Unlike the paper's absolute values they are also bounded: free
    to grow, they magnify the bias of the target's maximum until the values diverge.
    """
    agents = values.shape[-1]
    hidden = mlp(state, [2 * size], "relu", "hyper", layer_norm=True)
    first = 2 * jax.nn.sigmoid(linear(hidden, agents * size, "first"))
    weighted = jnp.sum(values[..., None] * first.reshape(*values.shape, size), axis=-2)
    mixed = jax.nn.elu(weighted + linear(hidden, size, "bias"))
    second = jax.nn.softmax(linear(hidden, size, "second"))
    return jnp.sum(mixed * second, axis=-1, keepdims=True) + linear(hidden, 1, "state_value")
