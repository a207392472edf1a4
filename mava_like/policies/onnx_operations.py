"""JAX's primitive operations, as nodes of an ONNX graph.

A rule takes the builder, the shape and type of its first result, its operands, and JAX's parameters.
It ignores those that it does not name: each version of JAX adds some, about precision or placement.
"""

import itertools
import string
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from mava_like.policies.onnx_builder import Builder, Operand, Untranslatable, inner_type

Rule = Callable[..., Any]
_ONE, _HALF = np.float32(1), np.float32(0.5)


def _plain(kind: str, **attributes: Any) -> Rule:
    return lambda b, out, *operands, **_: b.op(kind, *operands, **attributes)


def _logical(kind: str) -> Rule:
    return lambda b, out, *xs, **_: b.op(kind if out.dtype == bool else f"Bitwise{kind}", *xs)


def _on_numbers(kind: str) -> Rule:
    """JAX also orders booleans."""

    def rule(b: Builder, out: Any, *operands: Operand, **_: Any) -> str:
        numbers = [b.cast(x, np.int64) if x.dtype == bool else x for x in operands]
        return b.cast(b.op(kind, *numbers), inner_type(out.dtype))

    return rule


def _reduction(kind: str) -> Rule:
    def rule(b: Builder, out: Any, x: Operand, axes: Any, **_: Any) -> str:
        numbers = b.cast(x, np.float32) if x.dtype == bool else x
        reduced = b.op(kind, numbers, b.sizes(axes), keepdims=0, noop_with_empty_axes=1)
        return b.cast(reduced, inner_type(out.dtype))

    return rule


def _position_of(kind: str) -> Rule:
    return lambda b, out, x, axes, **_: b.op(kind, b.cast(x, np.float32), axis=axes[0], keepdims=0)


def _reshape(b: Builder, out: Any, x: Operand, **_: Any) -> str:
    return b.reshape(x, out.shape)


def _select(
    b: Builder, out: Any, which: Operand, first: Operand, *others: Operand, **_: Any
) -> str:
    number_type = np.float32 if out.dtype == bool else inner_type(out.dtype)
    chosen = b.cast(first, number_type)
    for index, other in enumerate(others, 1):
        is_chosen = which if which.dtype == bool else b.op("Equal", which, np.int64(index))
        chosen = b.op("Where", is_chosen, b.cast(other, number_type), chosen)
    return b.cast(chosen, inner_type(out.dtype))


def _round(b: Builder, out: Any, x: Operand, rounding_method: Any, **_: Any) -> str:
    if rounding_method == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
        return b.op("Round", x)
    return b.op("Mul", b.op("Sign", x), b.op("Floor", b.op("Add", b.op("Abs", x), _HALF)))


def _split(b: Builder, out: Any, x: Operand, sizes: Any, axis: int, **_: Any) -> list[str]:
    ends = np.cumsum([0, *sizes])
    return [b.slice(x, [begin], [end], [axis]) for begin, end in itertools.pairwise(ends)]


def _unstack(b: Builder, out: Any, x: Operand, axis: int, **_: Any) -> list[str]:
    return [b.op("Gather", x, np.int64(index), axis=axis) for index in range(x.shape[axis])]


def _dynamic_slice(b: Builder, out: Any, x: Operand, *starts: Operand, **_: Any) -> str:
    """Its starts are constant: `vmap` makes a gather of any other."""
    axes = [axis for axis, size in enumerate(out.shape) if size != x.shape[axis]]
    begins = [np.clip(int(starts[i].value), 0, x.shape[i] - out.shape[i]) for i in axes]
    return b.slice(x, begins, [x + out.shape[i] for x, i in zip(begins, axes, strict=True)], axes)


def _pad(b: Builder, out: Any, x: Operand, value: Operand, padding_config: Any, **_: Any) -> str:
    before, after, between = zip(*padding_config, strict=True)
    if any(between):
        raise Untranslatable
    padded = b.op("Pad", b.cast(x, np.float32), b.sizes(before + after), b.cast(value, np.float32))
    return b.cast(padded, inner_type(out.dtype))


def _dot(
    b: Builder, out: Any, left: Operand, right: Operand, dimension_numbers: Any, **_: Any
) -> str:
    summed, batched = dimension_numbers
    floats = [b.cast(x, np.float32) for x in (left, right)]
    if not batched[0] and len(right.shape) == 2 and summed == ((len(left.shape) - 1,), (0,)):
        return b.cast(b.op("MatMul", *floats), inner_type(out.dtype))
    first = list(string.ascii_lowercase[: len(left.shape)])
    second = list(string.ascii_lowercase[len(first) : len(first) + len(right.shape)])
    for own, other in [*zip(*summed, strict=True), *zip(*batched, strict=True)]:
        second[other] = first[own]
    alone = [letter for letter in first + second if (first + second).count(letter) == 1]
    result = [first[axis] for axis in batched[0]] + alone
    equation = "{},{}->{}".format(*map("".join, (first, second, result)))
    return b.cast(b.op("Einsum", *floats, equation=equation), inner_type(out.dtype))


def _convolution(b: Builder, out: Any, images: Operand, kernel: Operand, **params: Any) -> str:
    if set(params["lhs_dilation"]) != {1} or params["batch_group_count"] != 1:
        raise Untranslatable
    of_images, of_kernel, of_result = params["dimension_numbers"]
    result = b.op(
        "Conv",
        b.transpose(images, of_images),
        b.transpose(kernel, of_kernel),
        strides=params["window_strides"],
        dilations=params["rhs_dilation"],
        pads=_before_then_after(params["padding"]),
        group=params["feature_group_count"],
    )
    return b.transpose(result, np.argsort(of_result).tolist())


def _pooling(kind: str) -> Rule:
    def rule(b: Builder, out: Any, x: Operand, **params: Any) -> str:
        window, strides, padding = (
            params[n] for n in ("window_dimensions", "window_strides", "padding")
        )
        if {*params["base_dilation"], *params["window_dilation"]} != {1}:
            raise Untranslatable
        pooled = [i for i, size in enumerate(window) if (size, strides[i]) != (1, 1)]
        order = [i for i in range(len(window)) if i not in pooled] + pooled
        planes = b.reshape(b.transpose(x, order), [-1, 1, *(x.shape[i] for i in pooled)])
        shape = [window[i] for i in pooled]
        options: Any = {"kernel_shape": shape, "strides": [strides[i] for i in pooled]}
        options["pads"] = _before_then_after([padding[i] for i in pooled])
        if kind == "Conv":  # A sum.
            result = b.op(kind, planes, np.ones([1, 1, *shape], np.float32), **options)
        else:
            result = b.op(kind, planes, **options)
        return b.transpose(
            b.reshape(result, [out.shape[i] for i in order]), np.argsort(order).tolist()
        )

    return rule


def _before_then_after(padding: Sequence[tuple[int, int]]) -> list[int]:
    return [int(pair[side]) for side in (0, 1) for pair in padding]


def _gather(b: Builder, out: Any, x: Operand, indices: Operand, **params: Any) -> str:
    places = _places(b, out.shape, x, indices, params["dimension_numbers"], params["slice_sizes"])
    return b.op("GatherND", x, places)


def _places(b: Builder, shape: Any, x: Operand, indices: Operand, numbers: Any, sizes: Any) -> str:
    """Works out the coordinates in `x` of each element of a gather's result, which has this shape."""
    outer = [axis for axis in range(len(shape)) if axis not in numbers.offset_dims]
    paired = dict(
        zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    )
    offsets, coordinates = iter(numbers.offset_dims), []
    for axis, size in enumerate(x.shape):
        if axis in paired:
            coordinate = b.iota(shape, outer[paired[axis]])
        elif axis in numbers.collapsed_slice_dims:
            coordinate = b.op("Expand", np.int64(0), b.sizes(shape))
        else:
            coordinate = b.iota(shape, next(offsets))
        if axis in numbers.start_index_map:
            start = b.op("Gather", indices, np.int64(numbers.start_index_map.index(axis)), axis=-1)
            last = b.reshape(b.sizes([size - sizes[axis]]), ())
            start = Operand(b.op("Clip", start, np.int64(0), last), indices.shape[:-1], np.int64)
            coordinate = b.op("Add", coordinate, b.broadcast(start, shape, outer))
        coordinates.append(b.reshape(coordinate, [*shape, 1]))
    return b.op("Concat", *coordinates, axis=-1)


def _scatter(reduction: str) -> Rule:
    """For `x.at[...]` with fixed places."""

    def rule(
        b: Builder, out: Any, x: Operand, indices: Operand, updates: Operand, **params: Any
    ) -> str:
        numbers = params["dimension_numbers"]
        if isinstance(indices.value, str) or numbers.operand_batching_dims:
            raise Untranslatable
        windows = iter(numbers.update_window_dims)
        sizes = [
            1 if i in numbers.inserted_window_dims else updates.shape[next(windows)]
            for i in range(len(x.shape))
        ]
        as_gather = jax.lax.GatherDimensionNumbers(*numbers[:3])
        places = _places(b, updates.shape, x, indices, as_gather, sizes)
        floats = [b.cast(each, np.float32) for each in (x, updates)]
        scattered = b.op("ScatterND", floats[0], places, floats[1], reduction=reduction)
        return b.cast(scattered, inner_type(out.dtype))

    return rule


def _arctan2(b: Builder, out: Any, y: Operand, x: Operand, **_: Any) -> str:
    zero, tiny, pi = np.float32(0), np.float32(1e-30), np.float32(np.pi)
    angle = b.op("Atan", b.op("Div", y, b.op("Where", b.op("Equal", x, zero), tiny, x)))
    half_turn = b.op("Where", b.op("Less", y, zero), -pi, pi)
    return b.op("Add", angle, b.op("Where", b.op("Less", x, zero), half_turn, zero))


def _sort(
    b: Builder, out: Any, *operands: Operand, dimension: int, num_keys: int, **_: Any
) -> list[str]:
    if num_keys != 1:
        raise Untranslatable
    keys, size = b.cast(operands[0], np.float32), b.sizes([out.shape[dimension]])
    _, order = b.op("TopK", keys, size, outputs=2, axis=dimension, largest=0)
    return [b.op("GatherElements", x, order, axis=dimension) for x in operands]


_SAME_NAME = "abs acos add asin atan ceil cos cosh div erf exp floor log mul neg pow sign"
_SAME_NAME += " sin sinh sqrt sub tan tanh"
_UNCHANGED = "copy copy_p device_put name optimization_barrier reduce_precision"
_UNCHANGED += " sharding_constraint stop_gradient"
_ORDERING = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater"}
_ORDERING |= {"ge": "GreaterOrEqual", "max": "Max", "min": "Min"}
_REDUCING = {"sum": "Sum", "prod": "Prod", "max": "Max", "min": "Min", "or": "Max", "and": "Min"}

RULES: dict[str, Rule] = {
    **{name: _plain(name.capitalize()) for name in _SAME_NAME.split()},
    **dict.fromkeys(_UNCHANGED.split(), lambda b, out, *xs, **_: [x.value for x in xs]),
    **{name: _on_numbers(kind) for name, kind in _ORDERING.items()},
    **{name: _logical(name.capitalize()) for name in ("and", "or", "xor", "not")},
    **{f"reduce_{name}": _reduction(f"Reduce{kind}") for name, kind in _REDUCING.items()},
    "add_any": _plain("Add"),
    "logistic": _plain("Sigmoid"),
    "rem": _plain("Mod", fmod=1),
    "round": _round,
    "square": lambda b, out, x, **_: b.op("Mul", x, x),
    "integer_pow": lambda b, out, x, y, **_: b.op("Pow", x, np.int64(y)),
    "rsqrt": lambda b, out, x, **_: b.op("Reciprocal", b.op("Sqrt", x)),
    "log1p": lambda b, out, x, **_: b.op("Log", b.op("Add", x, _ONE)),
    "expm1": lambda b, out, x, **_: b.op("Sub", b.op("Exp", x), _ONE),
    "erfc": lambda b, out, x, **_: b.op("Sub", _ONE, b.op("Erf", x)),
    "is_finite": lambda b, out, x, **_: b.op("Less", b.op("Abs", x), np.float32(np.inf)),
    "ne": lambda b, out, x, y, **_: b.op("Not", RULES["eq"](b, out, x, y)),
    "clamp": lambda b, out, low, x, high, **_: b.op("Min", b.op("Max", x, low), high),
    "select_n": _select,
    "convert_element_type": lambda b, out, x, **_: b.cast(x, inner_type(out.dtype)),
    "argmax": _position_of("ArgMax"),
    "argmin": _position_of("ArgMin"),
    "cumsum": lambda b, out, x, axis, reverse, **_: b.op(
        "CumSum", x, np.int64(axis), reverse=int(reverse)
    ),
    "top_k": lambda b, out, x, k, axis=-1, **_: b.op("TopK", x, b.sizes([k]), outputs=2, axis=axis),
    "sort": _sort,
    "squeeze": _reshape,
    "reshape": lambda b, out, x, dimensions, **_: b.reshape(
        b.transpose(x, dimensions or ()), out.shape
    ),
    "transpose": lambda b, out, x, permutation, **_: b.transpose(x.value, permutation),
    "broadcast_in_dim": lambda b, out, x, broadcast_dimensions, **_: b.broadcast(
        x, out.shape, broadcast_dimensions
    ),
    "iota": lambda b, out, dimension, **_: b.cast(
        b.iota(out.shape, dimension), inner_type(out.dtype)
    ),
    "concatenate": lambda b, out, *xs, dimension, **_: b.op(
        "Concat", *(x for x in xs if 0 not in x.shape), axis=dimension
    ),
    "stack": lambda b, out, *xs, axis, **_: b.op(
        "Concat", *(b.op("Unsqueeze", x, b.sizes([axis])) for x in xs), axis=axis
    ),
    "tile": lambda b, out, x, reps, **_: b.op("Tile", x, b.sizes(reps)),
    "split": _split,
    "unstack": _unstack,
    "slice": lambda b, out, x, start_indices, limit_indices, strides, **_: b.slice(
        x, start_indices, limit_indices, range(len(x.shape)), strides
    ),
    "dynamic_slice": _dynamic_slice,
    "rev": lambda b, out, x, dimensions, **_: b.slice(
        x, *([n] * len(dimensions) for n in (-1, -(2**62))), dimensions, [-1] * len(dimensions)
    ),
    "pad": _pad,
    "gather": _gather,
    "scatter": _scatter("none"),
    "scatter-add": _scatter("add"),
    "atan2": _arctan2,
    "dot_general": _dot,
    "conv_general_dilated": _convolution,
    "reduce_window_max": _pooling("MaxPool"),
    "reduce_window_sum": _pooling("Conv"),
}
