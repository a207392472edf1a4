"""Rules for gather and scatter, with JAX's handling of indices that are out of range."""

import math
from typing import Any

import jax
import numpy as np

from mava_like.policies.onnx_builder import Builder, Operand, Untranslatable, inner_type
from mava_like.policies.onnx_numbers import Rule, as_number

_MODE = jax.lax.GatherScatterMode


def gather(b: Builder, out: Any, x: Operand, indices: Operand, **params: Any) -> str:
    if params["mode"] not in (_MODE.CLIP, _MODE.PROMISE_IN_BOUNDS, _MODE.FILL_OR_DROP):
        raise Untranslatable
    layout = params["dimension_numbers"], params["slice_sizes"]
    places, is_outside = _places(b, out.shape, x, indices, *layout)
    values = b.op("Gather", b.reshape(as_number(b, x), [-1]), places)
    if params["mode"] == _MODE.FILL_OR_DROP:
        fill = Operand(np.asarray(params["fill_value"], out.dtype), (), out.dtype)
        values = b.op("Where", is_outside, as_number(b, fill), values)
    return b.cast(values, inner_type(out.dtype))


def scatter(reduction: str) -> Rule:
    """For `x.at[...]`. Unless the mode is `clip`, an update that is out of range is dropped."""

    def rule(
        b: Builder, out: Any, x: Operand, indices: Operand, updates: Operand, **params: Any
    ) -> str:
        numbers = params["dimension_numbers"]
        windows = iter(numbers.update_window_dims)
        single = *numbers.inserted_window_dims, *numbers.operand_batching_dims
        sizes = [1 if i in single else updates.shape[next(windows)] for i in range(len(x.shape))]
        as_gather = jax.lax.GatherDimensionNumbers(*numbers)
        places, is_outside = _places(b, updates.shape, x, indices, as_gather, sizes)
        if params["mode"] != _MODE.CLIP:  # Those updates go to a spare place at the end.
            places = b.op("Where", is_outside, np.int64(-1), places)
        old, new = (b.reshape(as_number(b, each), [-1]) for each in (x, updates))
        old = b.op("Pad", old, b.sizes([0, 1]))
        # ScatterND runs on several threads, and may then lose one of two updates to a place.
        scattered = b.op("ScatterElements", old, b.reshape(places, [-1]), new, reduction=reduction)
        return b.cast(
            b.reshape(b.slice(scattered, [0], [-1], [0]), out.shape), inner_type(out.dtype)
        )

    return rule


def _places(
    b: Builder, shape: Any, x: Operand, indices: Operand, numbers: Any, sizes: Any
) -> tuple[str, str]:
    """For each element of a gather's result, which has this shape, finds its place in the flat `x`.

    A slice that is out of range is moved into it. The second result says which were.
    """
    outer = [axis for axis in range(len(shape)) if axis not in numbers.offset_dims]
    paired = dict(
        zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    )
    offsets = iter(numbers.offset_dims)
    places, is_outside = (b.op("Expand", zero, b.sizes(shape)) for zero in (np.int64(0), np.False_))

    def scalar(size: Any) -> str:
        return b.reshape(b.sizes([size]), ())

    def spread(by_index: str) -> str:
        return b.broadcast(Operand(by_index, indices.shape[:-1], None), shape, outer)

    for axis, size in enumerate(x.shape):
        terms = []
        if axis in paired:
            terms.append(b.iota(shape, outer[paired[axis]]))
        elif axis not in numbers.collapsed_slice_dims:
            terms.append(b.iota(shape, next(offsets)))
        if axis in numbers.start_index_map:
            start = b.op("Gather", indices, np.int64(numbers.start_index_map.index(axis)), axis=-1)
            last = scalar(size - sizes[axis])
            is_before, is_after = b.op("Less", start, np.int64(0)), b.op("Greater", start, last)
            start = b.op("Where", is_before, np.int64(0), b.op("Where", is_after, last, start))
            terms.append(spread(start))
            is_outside = b.op("Or", is_outside, spread(b.op("Or", is_before, is_after)))
        for term in terms:
            places = b.op("Add", places, b.op("Mul", term, scalar(math.prod(x.shape[axis + 1 :]))))
    return places, is_outside
