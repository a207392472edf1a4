"""Orders in which to visit the rows of a batch."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from mava_like.batch import Array

_STRIDES = 1024


def random_orders(key: Array, count: int, rows: int) -> Array:
    """Returns `[count, rows]` permutations. Each walks around the rows with a random stride.

    A true shuffle sorts twice, which on a CPU can cost a sixth of a small network's update.
    """
    # A stride that shares no factor with `rows` visits each row once. The limit avoids overflow.
    drawn = np.random.default_rng(0).integers(1, max(min(rows, 2**32 // rows - 1), 2), _STRIDES)
    strides = jnp.array([s for s in drawn.tolist() if math.gcd(s, rows) == 1], jnp.uint32)
    choice, start = jax.random.bits(key, (2, count, 1))
    walked = strides[choice % len(strides)] * jnp.arange(rows, dtype=jnp.uint32) + start % rows
    return (walked % rows).astype(jnp.int32)
