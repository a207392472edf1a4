"""Tells a function that is being traced whether it will run on a CPU.

Asking JAX would start its backend, and so take a GPU in a process that only works out shapes.
"""

import contextlib
import contextvars
from collections.abc import Iterator

_FOR_CPU = contextvars.ContextVar("mava_like_for_cpu", default=False)


def is_for_cpu() -> bool:
    return _FOR_CPU.get()


@contextlib.contextmanager
def for_cpu(value: bool) -> Iterator[None]:
    token = _FOR_CPU.set(value)
    try:
        yield
    finally:
        _FOR_CPU.reset(token)
