"""Scaled dot-product attention (Vaswani et al. 2017, eq. 1)."""

import math

import jax
import jax.numpy as jnp

from mava_like.batch import Array


def attend(query: Array, key: Array, value: Array, sees: Array) -> Array:
    """Takes `[B, tokens, heads, size]` arrays, and `[B, queries, keys]` for which keys a query sees."""
    query, key, value = (x.swapaxes(1, 2) for x in (query, key, value))
    scores = query @ key.swapaxes(2, 3) / math.sqrt(key.shape[-1])
    weights = jax.nn.softmax(jnp.where(sees[:, None], scores, -1e9))
    return jax.lax.collapse((weights @ value).swapaxes(1, 2), 2)
