"""JAX's primitive operations, as nodes of an ONNX graph.

A rule takes the builder, the shape and type of its first result, its operands, and JAX's parameters.
It ignores those that it does not name: each version of JAX adds some, about precision or placement.
"""

import itertools
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from mava_like.policies import onnx_indexing, onnx_numbers
from mava_like.policies.onnx_builder import Builder, Operand, Untranslatable, inner_type
from mava_like.policies.onnx_numbers import INFINITY, NAN, ONE, Rule, as_number, is_float


def _plain(kind: str, **attributes: Any) -> Rule:
    return lambda b, out, *operands, **_: b.op(kind, *operands, **attributes)


def _logical(kind: str) -> Rule:
    return lambda b, out, *xs, **_: b.op(kind if out.dtype == bool else f"Bitwise{kind}", *xs)


def _comparison(kind: str) -> Rule:
    """JAX also orders booleans."""
    return lambda b, out, x, y, **_: b.op(kind, as_number(b, x), as_number(b, y))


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


def _split(b: Builder, out: Any, x: Operand, sizes: Any, axis: int, **_: Any) -> list[str]:
    ends = np.cumsum([0, *sizes])
    return [b.slice(x, [begin], [end], [axis]) for begin, end in itertools.pairwise(ends)]


def _unstack(b: Builder, out: Any, x: Operand, axis: int, **_: Any) -> list[str]:
    return [b.op("Gather", x, np.int64(index), axis=axis) for index in range(x.shape[axis])]


def _dynamic_slice(b: Builder, out: Any, x: Operand, *starts: Operand, **_: Any) -> str:
    """Its starts are constant: `vmap` makes a gather of any other."""
    axes = [axis for axis, size in enumerate(out.shape) if size != x.shape[axis]]
    if any(isinstance(starts[axis].value, str) for axis in axes):
        raise Untranslatable
    begins = [np.clip(int(starts[i].value), 0, x.shape[i] - out.shape[i]) for i in axes]
    return b.slice(x, begins, [x + out.shape[i] for x, i in zip(begins, axes, strict=True)], axes)


def _pad(b: Builder, out: Any, x: Operand, value: Operand, padding_config: Any, **_: Any) -> str:
    before, after, between = zip(*padding_config, strict=True)
    if any(between):
        raise Untranslatable
    padded = b.op("Pad", as_number(b, x), b.sizes(before + after), as_number(b, value))
    return b.cast(padded, inner_type(out.dtype))


def _dot(
    b: Builder, out: Any, left: Operand, right: Operand, dimension_numbers: Any, **_: Any
) -> str:
    summed, batched = dimension_numbers
    are_floats = is_float(left.dtype) or is_float(right.dtype)
    factors = [b.cast(x, np.float32 if are_floats else np.int64) for x in (left, right)]
    if not batched[0] and len(right.shape) == 2 and summed == ((len(left.shape) - 1,), (0,)):
        return b.cast(b.op("MatMul", *factors), inner_type(out.dtype))
    first = list(string.ascii_lowercase[: len(left.shape)])
    second = list(string.ascii_lowercase[len(first) : len(first) + len(right.shape)])
    for own, other in [*zip(*summed, strict=True), *zip(*batched, strict=True)]:
        second[other] = first[own]
    alone = [letter for letter in first + second if (first + second).count(letter) == 1]
    result = [first[axis] for axis in batched[0]] + alone
    equation = "{},{}->{}".format(*map("".join, (first, second, result)))
    return b.cast(b.op("Einsum", *factors, equation=equation), inner_type(out.dtype))


def _convolution(b: Builder, out: Any, images: Operand, kernel: Operand, **params: Any) -> str:
    is_plain = set(params["lhs_dilation"]) == {1} and params["batch_group_count"] == 1
    if not is_plain or not is_float(images.dtype):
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
        if {*params["base_dilation"], *params["window_dilation"]} != {1} or not is_float(x.dtype):
            raise Untranslatable
        pooled = [i for i, n in enumerate(window) if (n, strides[i], *padding[i]) != (1, 1, 0, 0)]
        if not pooled:
            return x.value
        if len(pooled) > 3 or any(max(padding[i]) >= window[i] for i in pooled):
            raise Untranslatable
        order = [i for i in range(len(window)) if i not in pooled] + pooled
        planes = b.reshape(b.transpose(x, order), [-1, 1, *(x.shape[i] for i in pooled)])
        shape = [window[i] for i in pooled]
        options: Any = {"kernel_shape": shape, "strides": [strides[i] for i in pooled]}
        options["pads"] = _before_then_after([padding[i] for i in pooled])
        if kind == "Conv":  # A sum.
            result = b.op(kind, planes, np.ones([1, 1, *shape], np.float32), **options)
        else:
            result = _max_pool(b, planes, options)
        return b.transpose(
            b.reshape(result, [out.shape[i] for i in order]), np.argsort(order).tolist()
        )

    return rule


def _max_pool(b: Builder, planes: str, options: dict[str, Any]) -> str:
    """ONNX Runtime passes over NaN, and raises minus infinity to the lowest float."""

    def window_has(condition: str) -> str:
        return b.cast(b.op("MaxPool", b.cast(condition, np.float32), **options), bool)

    has_number = window_has(b.op("Greater", planes, -INFINITY))
    result = b.op("Where", has_number, b.op("MaxPool", planes, **options), -INFINITY)
    return b.op("Where", window_has(b.op("IsNaN", planes)), NAN, result)


def _before_then_after(padding: Sequence[tuple[int, int]]) -> list[int]:
    if min(map(min, padding)) < 0:
        raise Untranslatable
    return [int(pair[side]) for side in (0, 1) for pair in padding]


_SAME_NAME = "abs acos add asin atan ceil cos cosh exp floor log mul neg pow"
_SAME_NAME += " sin sinh sqrt sub tan tanh"
_UNCHANGED = "copy copy_p device_put name optimization_barrier sharding_constraint stop_gradient"
_COMPARING = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater"}
_COMPARING |= {"ge": "GreaterOrEqual"}
_MAY_OVERFLOW = "abs add add_any argmax argmin convert_element_type cumsum div dot_general"
_MAY_OVERFLOW += " integer_pow iota mul neg not reduce_prod reduce_sum scatter-add square sub"

RULES: dict[str, Rule] = {
    **{name: _plain(name.capitalize()) for name in _SAME_NAME.split()},
    **dict.fromkeys(_UNCHANGED.split(), lambda b, out, *xs, **_: [x.value for x in xs]),
    **{name: _comparison(kind) for name, kind in _COMPARING.items()},
    **{name: _logical(name.capitalize()) for name in ("and", "or", "xor", "not")},
    **{
        f"reduce_{name}": onnx_numbers.reduction(f"Reduce{name.capitalize()}")
        for name in ("sum", "prod", "max", "min")
    },
    "reduce_or": onnx_numbers.logical_reduction("ReduceMax"),
    "reduce_and": onnx_numbers.logical_reduction("ReduceMin"),
    "reduce_precision": onnx_numbers.reduce_precision,
    "add_any": _plain("Add"),
    "div": onnx_numbers.divide,
    "rem": onnx_numbers.remainder,
    "max": onnx_numbers.extreme("Greater"),
    "min": onnx_numbers.extreme("Less"),
    "clamp": onnx_numbers.clamp,
    "sign": onnx_numbers.sign,
    "round": onnx_numbers.rounded,
    "square": lambda b, out, x, **_: b.op("Mul", x, x),
    "integer_pow": onnx_numbers.integer_power,
    "rsqrt": lambda b, out, x, **_: b.op("Reciprocal", b.op("Sqrt", x)),
    "logistic": onnx_numbers.logistic,
    "log1p": onnx_numbers.log1p,
    "expm1": onnx_numbers.expm1,
    "erf": onnx_numbers.erf,
    "erfc": lambda b, out, x, **_: b.op("Sub", ONE, onnx_numbers.erf(b, out, x)),
    "is_finite": lambda b, out, x, **_: b.op("Less", b.op("Abs", x), INFINITY),
    "ne": lambda b, out, x, y, **_: b.op("Not", RULES["eq"](b, out, x, y)),
    "select_n": _select,
    "convert_element_type": onnx_numbers.convert,
    "argmax": onnx_numbers.position_of("ArgMax"),
    "argmin": onnx_numbers.position_of("ArgMin"),
    "cumsum": lambda b, out, x, axis, reverse, **_: b.op(
        "CumSum", x, np.int64(axis), reverse=int(reverse)
    ),
    "top_k": onnx_numbers.top_k,
    "sort": onnx_numbers.sort,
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
    "gather": onnx_indexing.gather,
    "scatter": onnx_indexing.scatter("none"),
    "scatter-add": onnx_indexing.scatter("add"),
    "atan2": onnx_numbers.arctan2,
    "dot_general": _dot,
    "conv_general_dilated": _convolution,
    "reduce_window_max": _pooling("MaxPool"),
    "reduce_window_sum": _pooling("Conv"),
}
RULES |= {name: onnx_numbers.wrapping(RULES[name]) for name in _MAY_OVERFLOW.split()}
