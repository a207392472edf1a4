"""Lets an environment in JAX step with 64-bit numbers, while networks and replay keep 32 bits.

JAX has one switch for that, `jax_enable_x64`. The switch is turned back after an environment has set
it, and the environment's code is compiled on its own with the switch on.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.experimental
import jax.numpy as jnp
import numpy as np
from jax import export

from mava_like.batch import Nest

# A file that sets the switch when it is imported does so only once in a process.
_ASKED_FOR_IT = set[str]()
_enable_x64: Any = vars(jax if hasattr(jax, "enable_x64") else jax.experimental)["enable_x64"]


def is_on() -> bool:
    return jax.dtypes.canonicalize_dtype(np.float64) == np.float64


def switch(on: bool) -> None:
    jax.config.update("jax_enable_x64", on)


def switched(on: bool) -> contextlib.AbstractContextManager[Any]:
    return _enable_x64(True) if on else contextlib.nullcontext()


@contextlib.contextmanager
def contained(name: str, is_in_jax: Callable[[], bool]) -> Iterator[None]:
    """Surrounds the making of an environment. One in Python keeps the switch as it set it."""
    was_on = is_on()
    switch(was_on or name in _ASKED_FOR_IT)
    try:
        yield
    finally:
        if is_on() and not was_on and is_in_jax():
            _ASKED_FOR_IT.add(name)
            switch(False)


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class _Halves:
    """A 64-bit array as pairs of 32-bit integers, which survive where the switch is off."""

    halves: Any
    dtype: Any = dataclasses.field(metadata={"static": True})


def packed(nest: Nest) -> Nest:
    def pack(array: Any) -> Any:
        is_wide = not jnp.issubdtype(array.dtype, jax.dtypes.prng_key) and array.dtype.itemsize == 8
        halves = jax.lax.bitcast_convert_type(array, jnp.uint32) if is_wide else None
        return _Halves(halves, array.dtype) if is_wide else array

    return jax.tree.map(pack, nest)


def unpacked(nest: Nest) -> Nest:
    def unpack(part: Any) -> Any:
        is_wide = isinstance(part, _Halves)
        return jax.lax.bitcast_convert_type(part.halves, part.dtype) if is_wide else part

    return jax.tree.map(unpack, nest, is_leaf=lambda part: isinstance(part, _Halves))


def call_with_64_bits(function: Callable[..., Nest], *arguments: Nest) -> Nest:
    """Calls a function from traced code that has 32 bits. What it returns is narrowed to 32."""
    leaves, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, arguments))
    narrow, results = {np.dtype(f"{kind}8"): np.dtype(f"{kind}4") for kind in "fiu"}, []

    def flat(*arrays: Any) -> list[Any]:
        outputs, result = jax.tree.flatten(function(*jax.tree.unflatten(structure, arrays)))
        results.append(result)
        return [x.astype(narrow[x.dtype]) if x.dtype in narrow else x for x in outputs]

    with switched(True):
        shapes = (jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
        platforms = sorted({"cpu", export.default_export_platform()})
        exported = export.export(jax.jit(flat), platforms=platforms)(*shapes)
    return jax.tree.unflatten(results[0], exported.call(*leaves))
