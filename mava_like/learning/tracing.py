"""What a function may ask while it is traced: whether it will run on a CPU, and whether a cost is on.

Asking JAX would start its backend, and so take a GPU in a process that only works out shapes.
"""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import jax

_FOR_CPU = contextvars.ContextVar("mava_like_for_cpu", default=False)


def is_on(setting: Any) -> bool:
    """Whether a float setting may be other than 0. A traced one, as under a schedule, always may."""
    return isinstance(setting, jax.Array) or bool(setting != 0)


def is_for_cpu() -> bool:
    return _FOR_CPU.get()


@contextlib.contextmanager
def for_cpu(value: bool) -> Iterator[None]:
    token = _FOR_CPU.set(value)
    try:
        yield
    finally:
        _FOR_CPU.reset(token)
