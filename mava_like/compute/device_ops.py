"""What lets the rules in `replay/` work on a table that lies on the device."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from mava_like.batch import Array
from mava_like.replay.array_ops import ArrayOps
from mava_like.replay.row_table import Ring, RowTable

_UNROLLED_LINKS = 8

jax.tree_util.register_dataclass(Ring)
jax.tree_util.register_dataclass(
    RowTable, ["rings", "last", "padded", "head", "size", "inserted"], meta_fields=["spec", "ops"]
)


class DeviceOps(ArrayOps):
    """Pure operations of fixed shapes."""

    xp = jnp

    def put(
        self, arrays: Sequence[Array], slots: Array, values: Sequence[Array], mask: Array
    ) -> list[Array]:
        slots = jnp.where(mask, slots, len(arrays[0]))
        return [
            array.at[slots].set(value.astype(array.dtype), mode="drop") if array.size else array
            for array, value in zip(arrays, values, strict=True)
        ]

    def take(self, array: Array, slots: Array) -> Array:
        return array[slots]

    def running_max(self, array: Array) -> Array:
        return jax.lax.cummax(array, axis=1)

    def chain(self, previous: Array, last: Array, count: int) -> Array:
        def back(slots: Array, _: None) -> tuple[Array, Array]:
            return previous[slots], slots

        last = last.astype(previous.dtype)
        _, slots = jax.lax.scan(back, last, None, count, reverse=True, unroll=_UNROLLED_LINKS)
        return jnp.moveaxis(slots, 0, -1)

    def frames_first(self, stacks: Array) -> Array:
        return jnp.moveaxis(stacks, -2, -4)

    def stacked(self, frames: Array, slots: Array) -> Array:
        (_, agents, outer, inner), count = frames.shape, slots.shape[-1]

        def with_frame(index: Array, stacks: Array) -> Array:
            own = frames[slots[..., index]]
            return jax.lax.dynamic_update_slice_in_dim(stacks, own, index * inner, -1)

        # XLA would fuse one gather with the reshape, and on a CPU go ten times as slowly.
        blank = jnp.zeros((*slots.shape[:-1], agents, outer, count * inner), frames.dtype)
        return jax.lax.fori_loop(0, count, with_frame, blank)


class DeviceColumn:
    """Lets NumPy code read and write rows of a large device array, without a copy of all of it.

    The slots are repeated up to a power of two, so that few shapes are compiled.
    """

    def __init__(self, array: Array) -> None:
        self.array = array

    def __getitem__(self, slots: np.ndarray) -> np.ndarray:
        return np.asarray(_rows(self.array, slots[_repeated(slots)]))[: len(slots)]

    def __setitem__(self, slots: np.ndarray, values: np.ndarray) -> None:
        order = _repeated(slots)
        self.array = _with_rows(self.array, slots[order], values[order]).block_until_ready()


def _repeated(slots: np.ndarray) -> np.ndarray:
    return np.arange(1 << (len(slots) - 1).bit_length()) % len(slots)


@jax.jit
def _rows(array: Array, slots: Array) -> Array:
    return array[slots]


@functools.partial(jax.jit, donate_argnums=0)
def _with_rows(array: Array, slots: Array, values: Array) -> Array:
    return array.at[slots].set(values)
