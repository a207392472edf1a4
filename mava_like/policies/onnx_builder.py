"""Collects the nodes and constants of an ONNX graph whose first axis has any length."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import helper, numpy_helper


class Untranslatable(Exception):
    """The operation, or this use of it, has no counterpart here."""


class Operand(NamedTuple):
    """A constant or the name of a tensor, as JAX traced it."""

    value: Any
    shape: tuple[Any, ...]
    dtype: Any


# ONNX Runtime has few operations for any other than these three types.
_INNER_TYPES = {
    "bool": np.dtype(bool),
    **dict.fromkeys(
        ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"], np.dtype(np.int64)
    ),
    **dict.fromkeys(["bfloat16", "float16", "float32", "float64"], np.dtype(np.float32)),
}


def inner_type(dtype: Any) -> np.dtype:
    """Returns the type that holds this one in the graph. Random keys and complex numbers have none."""
    if dtype.name not in _INNER_TYPES:
        raise Untranslatable
    return _INNER_TYPES[dtype.name]


class Builder:
    """Collects nodes and constants. `envs` is the symbolic size of the first axis of `first_input`."""

    def __init__(self, envs: Any, first_input: str) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._names = (f"t{number}" for number in itertools.count())
        self._envs, self._count = envs, self.op("Shape", first_input, end=1)

    def op(self, kind: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        names = [next(self._names) for _ in range(outputs)]
        self.nodes.append(
            helper.make_node(kind, list(map(self._name, inputs)), names, **attributes)
        )
        return names if outputs > 1 else names[0]

    def cast(self, value: Any, dtype: Any) -> str:
        return self.op("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def sizes(self, sizes: Sequence[Any]) -> Any:
        """Returns them as one tensor. Each is a number, or a multiple of that of the environments."""
        is_fixed = np.array([isinstance(size, int | np.integer) for size in sizes], bool)
        factors = [
            x if fixed else x // self._envs for x, fixed in zip(sizes, is_fixed, strict=True)
        ]
        if not all(isinstance(factor, int | np.integer) for factor in factors):
            raise Untranslatable
        if is_fixed.all():
            return np.array(factors, np.int64)
        return self.op(
            "Mul", np.array(factors), self.op("Where", is_fixed, np.int64(1), self._count)
        )

    def reshape(self, value: Any, shape: Sequence[Any]) -> str:
        return self.op("Reshape", value, self.sizes(shape), allowzero=1)

    def transpose(self, value: Any, order: Sequence[int]) -> Any:
        order = [int(axis) for axis in order]
        return value if order == sorted(order) else self.op("Transpose", value, perm=order)

    def broadcast(self, operand: Operand, shape: Sequence[Any], axes: Sequence[int]) -> str:
        own = dict(zip(axes, operand.shape, strict=True))
        aligned = self.reshape(operand.value, [own.get(axis, 1) for axis in range(len(shape))])
        return self.op("Expand", aligned, self.sizes(shape))

    def iota(self, shape: Sequence[Any], axis: int) -> str:
        end = self.reshape(self.sizes([shape[axis]]), ())
        counting = self.op("Range", np.int64(0), end, np.int64(1))
        return self.broadcast(Operand(counting, (shape[axis],), np.int64), shape, [axis])

    def slice(self, value: Any, starts: Any, ends: Any, axes: Any, steps: Any = None) -> str:
        return self.op(
            "Slice", value, *map(self.sizes, (starts, ends, axes, steps or [1] * len(axes)))
        )

    def _name(self, value: Any) -> str:
        value = value.value if isinstance(value, Operand) else value
        if isinstance(value, str):
            return value
        array = np.asarray(value, inner_type(value.dtype))
        self.constants.append(numpy_helper.from_array(array, next(self._names)))
        return self.constants[-1].name
