"""Moves arrays between the device and a checkpoint in pieces, so that they are never held twice."""

import functools
from collections.abc import Iterable, Iterator

import jax
import numpy as np

from mava_like.batch import Array, Nest
from mava_like.compute.learner import named_arrays, require_fit
from mava_like.replay.saved import PART_BYTES, Part

_SHAPE = "shape of "


def pieces_of(nest: Nest) -> Iterator[Part]:
    """The first has the small arrays, and the others' shapes. Each later one has rows as `NAME@ROW`."""
    arrays = named_arrays(nest)
    large = {name: x for name, x in arrays.items() if x.nbytes > PART_BYTES}
    small = {name: np.array(x) for name, x in arrays.items() if name not in large}
    yield small | {_SHAPE + name: np.array(x.shape) for name, x in large.items()}
    for name, array in large.items():
        count = max(PART_BYTES * len(array) // array.nbytes, 1)
        for start in range(0, len(array), count):
            rows = _rows(array, np.int32(start), min(count, len(array) - start))
            yield {f"{name}@{start}": np.asarray(rows)}


def filled_from(nest: Nest, first: Part, others: Iterable[Part]) -> Nest:
    """Undoes `pieces_of`, and uses up `nest`. If they do not fit, it raises `UsageError` before that."""
    arrays = named_arrays(nest)
    whole = {name: x for name, x in first.items() if not name.startswith(_SHAPE)}
    shapes = {
        name.removeprefix(_SHAPE): np.broadcast_to(0, shape.tolist())
        for name, shape in first.items()
        if name not in whole
    }
    require_fit(arrays, whole | shapes)
    for name, value in whole.items():
        # Each array gets memory of its own, since the loop's next call overwrites them.
        arrays[name] = jax.device_put(jax.numpy.array(value), arrays[name].sharding)
    for piece in others:
        for key, rows in piece.items():
            name, _, start = key.rpartition("@")
            arrays[name] = _with_rows(arrays[name], rows, np.int32(start)).block_until_ready()
    return jax.tree.unflatten(jax.tree.structure(nest), arrays.values())


@functools.partial(jax.jit, static_argnums=2)
def _rows(array: Array, start: Array, count: int) -> Array:
    return jax.lax.dynamic_slice_in_dim(array, start, count)


@functools.partial(jax.jit, donate_argnums=0)
def _with_rows(array: Array, rows: Array, start: Array) -> Array:
    return jax.lax.dynamic_update_slice_in_dim(array, rows, start, axis=0)
