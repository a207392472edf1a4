"""Counts that only grow, such as the rows written to a ring, in an int32 that never overflows.

A large count is lowered by a *cycle*, which is a multiple of the ring's depth. So it names the same
place as before, and still shows that the ring has been filled.
"""

import jax.numpy as jnp

from mava_like.batch import Array

_LONGEST_CYCLE = 2**29


def cycle_of(depth: int) -> int:
    return max(_LONGEST_CYCLE // depth, 2) * depth


def surplus(count: Array, depth: int) -> Array:
    """Returns what to take off each count now: a cycle, or 0."""
    cycle = cycle_of(depth)
    return jnp.where(count - cycle >= cycle, cycle, 0)
