"""A large answer that many callers get is put into shared memory once. Each is sent a reference."""

import collections
import contextlib
import threading
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from mava_like.graph.runtime import Broadcast

_MIN_BYTES = 2**19  # Sending less costs no more than sending a reference.
_KEPT = 3


class SharedValue(Protocol):
    """A reference to a value in shared memory. The value stays while the original reference lives."""

    def open(self, seconds: float) -> Any:
        """Returns the value. Raises `NotReady` if it is gone, so that the call is made again."""


class Broadcasts:
    """Keeps one node's latest large answers in shared memory."""

    def __init__(self, make: Callable[[Any], SharedValue]) -> None:
        self._make, self._lock = make, threading.Lock()
        self._latest = collections.deque[tuple[weakref.ref[Broadcast], SharedValue]](maxlen=_KEPT)

    def reference_to(self, answer: Any) -> SharedValue | None:
        """Returns None for an answer that is to be sent as it is."""
        if not isinstance(answer, Broadcast) or answer.nbytes < _MIN_BYTES:
            return None
        with self._lock, contextlib.suppress(OSError):  # Shared memory may be full, or missing.
            for value, shared in self._latest:
                if value() is answer:
                    return shared
            self._latest.append((weakref.ref(answer), self._make(answer)))
            return self._latest[-1][1]
        return None
