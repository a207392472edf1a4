"""A large answer that many callers get is put once where all can read it. They are sent its place."""

import collections
import contextlib
import threading
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from mava_like.graph.runtime import Broadcast

_MIN_BYTES = 2**19  # Sending less costs no more than sending its place.
_KEPT = 3


class Parcel(Protocol):
    """A value's place. It holds the value there for as long as the original of this object lives."""

    def open(self, seconds: float) -> Any:
        """Returns the value. Raises `NotReady` if it is gone, so that the call is made again."""


class Parcels:
    """The parcels of one node's latest answers."""

    def __init__(self, make: Callable[[Any], Parcel]) -> None:
        self._make, self._lock = make, threading.Lock()
        self._latest = collections.deque[tuple[weakref.ref[Broadcast], Parcel]](maxlen=_KEPT)

    def of(self, answer: Any) -> Parcel | None:
        """Returns None for an answer that is to be sent as it is."""
        if not isinstance(answer, Broadcast) or answer.nbytes < _MIN_BYTES:
            return None
        with self._lock, contextlib.suppress(OSError):  # Shared memory may be full, or missing.
            for value, parcel in self._latest:
                if value() is answer:
                    return parcel
            self._latest.append((weakref.ref(answer), self._make(answer)))
            return self._latest[-1][1]
        return None
