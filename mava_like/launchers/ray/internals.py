"""Changes to Ray's private attributes. setup.py bounds Ray to the versions that they were tried on."""

import contextlib
import ctypes
import importlib.metadata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mava_like.errors import FatalError
from mava_like.host import native_calls


def require(owner: Any, name: str) -> Any:
    if not hasattr(owner, name):
        kind = getattr(owner, "__name__", type(owner).__name__)
        raise FatalError(
            f"Ray {importlib.metadata.version('ray')} has no {kind}.{name}, which mava-like "
            "relies on. Get a version that it supports with: pip install 'mava-like[ray]'"
        )
    return getattr(owner, name)


def replace(owner: Any, name: str, value: Any) -> None:
    """Unlike `setattr`, fails if Ray has dropped the name, since the change would have no effect."""
    require(owner, name)
    setattr(owner, name, value)


@contextlib.contextmanager
def without_exit_handlers() -> Iterator[None]:
    """Keeps Ray's native code from adding handlers for this process's exit.

    At its first use of TLS, the gRPC in Ray 2.61 adds one that waits for gRPC to shut down. Ray never
    shuts it down, so each run would end with two seconds of waiting and an error message.
    """
    import ray

    libc, library = ctypes.CDLL(None), Path(ray._raylet.__file__)
    # Any harmless function that returns 0 would do, if Ray has no other use for it.
    add_handler, succeed = libc["__cxa_atexit"], libc.pthread_getconcurrency
    native_calls.redirect(library, add_handler, succeed)
    try:
        yield
    finally:
        native_calls.redirect(library, succeed, add_handler)
