"""Rules for arithmetic, casts and ordering, where ONNX's own operation would not give JAX's values.

They differ at NaN, at the ends of a type's range, and in division by zero.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from onnx import TensorProto

from mava_like.policies.onnx_builder import Builder, Operand, Untranslatable, inner_type

Rule = Callable[..., Any]
ZERO, HALF, ONE, INFINITY, NAN = map(np.float32, (0, 0.5, 1, np.inf, np.nan))
_SERIES_BELOW = np.float32(0.01)  # There, three terms are exact to float32's precision.


def is_integer(dtype: Any) -> bool:
    return inner_type(dtype) == np.int64


def is_float(dtype: Any) -> bool:
    return inner_type(dtype) == np.float32


def as_number(b: Builder, x: Operand) -> Any:
    return b.cast(x, np.int64) if x.dtype == bool else x


def wrapping(rule: Rule) -> Rule:
    """Integers are held in 64 bits, so a result must be made to overflow as its own type would."""

    def wrapped(b: Builder, out: Any, *operands: Operand, **params: Any) -> Any:
        result = rule(b, out, *operands, **params)
        if not is_integer(out.dtype) or out.dtype == np.int64:
            return result
        least, span = np.int64(np.iinfo(out.dtype).min), np.int64(256**out.dtype.itemsize)
        return b.op("Add", b.op("Mod", b.op("Sub", result, least), span), least)

    return wrapped


def convert(b: Builder, out: Any, x: Operand, **_: Any) -> str:
    if is_float(out.dtype) and out.dtype.itemsize == 2:
        return b.cast(b.op("Cast", x, to=getattr(TensorProto, out.dtype.name.upper())), np.float32)
    converted = b.cast(x, inner_type(out.dtype))
    if not (is_float(x.dtype) and is_integer(out.dtype)):
        return converted
    # JAX stops at the ends of the range, and makes 0 of NaN.
    limits = np.iinfo(out.dtype)
    for beyond, end in (("LessOrEqual", limits.min), ("GreaterOrEqual", limits.max)):
        converted = b.op("Where", b.op(beyond, x, np.float32(end)), np.int64(end), converted)
    return b.op("Where", b.op("IsNaN", x), np.int64(0), converted)


def reduce_precision(b: Builder, out: Any, x: Operand, **params: Any) -> Any:
    if params["exponent_bits"] < 8 or params["mantissa_bits"] < 23:
        raise Untranslatable
    return x.value


def divide(b: Builder, out: Any, x: Operand, y: Operand, **_: Any) -> str:
    """An integer divided by 0 is -1, where ONNX Runtime would fail."""
    if is_float(out.dtype):
        return b.op("Div", x, y)
    by_zero = b.op("Equal", y, np.int64(0))
    return b.op(
        "Where", by_zero, np.int64(-1), b.op("Div", x, b.op("Where", by_zero, np.int64(1), y))
    )


def remainder(b: Builder, out: Any, x: Operand, y: Operand, **_: Any) -> str:
    if is_float(out.dtype):
        return b.op("Mod", x, y, fmod=1)
    return b.op("Sub", x, b.op("Mul", divide(b, out, x, y), y))


def integer_power(b: Builder, out: Any, x: Operand, y: int, **_: Any) -> str:
    if is_float(out.dtype):
        return b.op("Pow", x, np.float32(y))
    # Pow would take integers through floats, so this squares and multiplies.
    result = b.op("Expand", np.int64(1), b.sizes(out.shape))
    for bit in f"{y:b}":
        result = b.op("Mul", result, result)
        result = b.op("Mul", result, x) if bit == "1" else result
    return result


def extreme(comparison: str) -> Rule:
    """The larger or the smaller of two, or NaN if either is."""

    def rule(b: Builder, out: Any, x: Operand, y: Operand, **_: Any) -> str:
        first, second = as_number(b, x), as_number(b, y)
        takes_first = b.op(comparison, first, second)
        if is_float(out.dtype):
            takes_first = b.op("Or", takes_first, b.op("IsNaN", x))
        return b.cast(b.op("Where", takes_first, first, second), inner_type(out.dtype))

    return rule


def clamp(b: Builder, out: Any, low: Operand, x: Operand, high: Operand, **_: Any) -> str:
    raised = x._replace(value=extreme("Greater")(b, out, x, low))
    return extreme("Less")(b, out, raised, high)


def sign(b: Builder, out: Any, x: Operand, **_: Any) -> str:
    if is_float(out.dtype):
        return b.op("Where", b.op("IsNaN", x), NAN, b.op("Sign", x))
    # ONNX Runtime's Sign reads only the lower half of an int64.
    return b.cast(b.op("Sign", b.cast(x, np.float32)), np.int64)


def rounded(b: Builder, out: Any, x: Operand, rounding_method: Any, **_: Any) -> str:
    to_even = b.op("Round", x)
    if rounding_method == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
        return to_even
    is_tie = b.op("Equal", b.op("Abs", b.op("Sub", x, to_even)), HALF)
    return b.op("Where", is_tie, b.op("Add", x, b.op("Mul", b.op("Sign", x), HALF)), to_even)


def log1p(b: Builder, out: Any, x: Operand, **_: Any) -> str:
    return _near_zero(b, x, (-1 / 2, 1 / 3), b.op("Log", b.op("Add", x, ONE)))


def expm1(b: Builder, out: Any, x: Operand, **_: Any) -> str:
    return _near_zero(b, x, (1 / 2, 1 / 6), b.op("Sub", b.op("Exp", x), ONE))


def _near_zero(b: Builder, x: Operand, factors: tuple[float, float], elsewhere: str) -> str:
    """A small x would be lost beside 1, so it gets the series with these factors of x^2 and x^3."""
    series = b.op("Add", np.float32(factors[0]), b.op("Mul", x, np.float32(factors[1])))
    series = b.op("Mul", x, b.op("Add", ONE, b.op("Mul", x, series)))
    return b.op("Where", b.op("Less", b.op("Abs", x), _SERIES_BELOW), series, elsewhere)


def erf(b: Builder, out: Any, x: Operand, **_: Any) -> str:
    return b.op("Where", b.op("IsNaN", x), NAN, b.op("Erf", x))


def logistic(b: Builder, out: Any, x: Operand, **_: Any) -> str:
    """ONNX Runtime's Sigmoid gives 0 for a small result, whose logarithm is then infinite."""
    return b.op("Reciprocal", b.op("Add", ONE, b.op("Exp", b.op("Neg", x))))


def arctan2(b: Builder, out: Any, y: Operand, x: Operand, **_: Any) -> str:
    def is_negative(value: Operand) -> str:  # Also of -0.
        return b.op("Less", b.op("Add", value, b.op("Reciprocal", value)), ZERO)

    height, width = b.op("Abs", y), b.op("Abs", x)
    # 0 / 0 counts as 0, and infinity / infinity as 1.
    is_diagonal = b.op("Equal", height, width)
    slope = b.op("Where", is_diagonal, b.op("Sign", height), b.op("Div", height, width))
    angle = b.op("Atan", slope)
    angle = b.op("Where", is_negative(x), b.op("Sub", np.float32(np.pi), angle), angle)
    return b.op("Where", is_negative(y), b.op("Neg", angle), angle)


def reduction(kind: str) -> Rule:
    def rule(b: Builder, out: Any, x: Operand, axes: Any, **_: Any) -> str:
        def reduce(kind: str, values: Any) -> str:
            return b.op(kind, values, b.sizes(axes), keepdims=0, noop_with_empty_axes=1)

        if x.dtype == bool:
            return b.cast(reduce(kind, b.cast(x, np.float32)), inner_type(out.dtype))
        if kind == "ReduceProd" and is_integer(x.dtype):
            return _integer_product(b, out, x, axes)
        if kind in ("ReduceSum", "ReduceProd"):
            return reduce(kind, x)
        if is_integer(x.dtype):
            return b.cast(reduce(kind, _as_double(b, x)), np.int64)
        has_nan = b.cast(reduce("ReduceMax", _nan_marks(b, x)), bool)
        return b.op("Where", has_nan, NAN, reduce(kind, x))

    return rule


def _integer_product(b: Builder, out: Any, x: Operand, axes: Any) -> str:
    """ReduceProd stops at the end of the range, where JAX wraps round."""
    product = b.op("Expand", np.int64(1), b.sizes(out.shape))
    count, kept = math.prod(x.shape[i] for i in axes), np.setdiff1d(range(len(x.shape)), axes)
    factors = b.reshape(b.transpose(x, [*axes, *kept]), [count, *out.shape])
    for index in range(count):
        product = b.op("Mul", product, b.op("Gather", factors, np.int64(index)))
    return product


def logical_reduction(kind: str) -> Rule:
    def rule(b: Builder, out: Any, x: Operand, **params: Any) -> str:
        if x.dtype != bool:  # Of integers, it is bitwise.
            raise Untranslatable
        return reduction(kind)(b, out, x, **params)

    return rule


def position_of(kind: str) -> Rule:
    """The first of equal values wins, and any NaN wins over all numbers."""

    def rule(b: Builder, out: Any, x: Operand, axes: Any, **_: Any) -> str:
        if not is_float(x.dtype):
            return b.op(kind, _as_double(b, x), axis=axes[0], keepdims=0)
        marks, along = _nan_marks(b, x), {"axis": axes[0], "keepdims": 0}
        has_nan = b.cast(b.op("ReduceMax", marks, b.sizes(axes), keepdims=0), bool)
        return b.op("Where", has_nan, b.op("ArgMax", marks, **along), b.op(kind, x, **along))

    return rule


def sort(
    b: Builder, out: Any, *operands: Operand, dimension: int, num_keys: int, **_: Any
) -> list[str]:
    if num_keys != 1:
        raise Untranslatable
    keys, size = _sort_keys(b, operands[0]), b.sizes([out.shape[dimension]])
    _, order = b.op("TopK", keys, size, outputs=2, axis=dimension, largest=0)
    return [b.op("GatherElements", x, order, axis=dimension) for x in operands]


def top_k(b: Builder, out: Any, x: Operand, k: int, axis: int = -1, **_: Any) -> list[str]:
    _, order = b.op("TopK", _sort_keys(b, x), b.sizes([k]), outputs=2, axis=axis)
    return [b.op("GatherElements", x, order, axis=axis), order]


def _sort_keys(b: Builder, x: Operand) -> str:
    """NaN comes after infinity. Squared as a double, the largest float32 is above all others."""
    keys = _as_double(b, x)
    if not is_float(x.dtype):
        return keys
    large = b.cast(np.finfo(np.float32).max, np.float64)
    keys = b.op("Where", b.op("Equal", x, INFINITY), b.op("Mul", large, large), keys)
    return b.op("Where", b.op("IsNaN", x), b.cast(INFINITY, np.float64), keys)


def _as_double(b: Builder, x: Operand) -> str:
    """A double holds any int32, and ONNX Runtime orders doubles more reliably than int64."""
    return b.cast(x, np.float64)


def _nan_marks(b: Builder, x: Operand) -> str:
    return b.cast(b.op("IsNaN", x), np.float32)
