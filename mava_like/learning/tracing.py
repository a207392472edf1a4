"""What a function may ask while it is traced: where it will run, and whether a cost is on.

Asking JAX would start its backend, and so take a GPU in a process that only works out shapes.
"""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
from jax.sharding import NamedSharding, PartitionSpec

from mava_like.batch import Nest


class Target(NamedTuple):
    """How the function that is being traced will run."""

    is_cpu: bool = False
    in_bfloat16: bool = False  # Large products may round their factors to that type.
    mesh: Any = None  # The devices that share a batch, if there are several.


_TARGET = contextvars.ContextVar("mava_like_target", default=Target())  # noqa: B039


def is_on(setting: Any) -> bool:
    """Whether a float setting may be other than 0. A traced one, as under a schedule, always may."""
    return isinstance(setting, jax.Array) or bool(setting != 0)


def target() -> Target:
    return _TARGET.get()


@contextlib.contextmanager
def targeting(**changes: Any) -> Iterator[None]:
    token = _TARGET.set(target()._replace(**changes))
    try:
        yield
    finally:
        _TARGET.reset(token)


def on_every_device(nest: Nest) -> Nest:
    return _placed(nest, PartitionSpec())


def split_over_devices(nest: Nest) -> Nest:
    """Gives each device a part of the first axis."""
    return _placed(nest, PartitionSpec("batch"))


def _placed(nest: Nest, spec: PartitionSpec) -> Nest:
    mesh = target().mesh
    return jax.lax.with_sharding_constraint(nest, NamedSharding(mesh, spec)) if mesh else nest
