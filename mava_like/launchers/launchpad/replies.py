"""Lets a caller ask again for a reply, without the call being run again.

courier's deadline passes while a run is suspended, and the reply is then lost. The call itself may
have run, and a second run of it could count an amount or insert a block twice.
"""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future

from mava_like.errors import CallError
from mava_like.graph.runtime import settle
from mava_like.host.clock import awake_seconds

# A caller asks again as soon as it wakes. Keeping a reply for longer would only take memory.
_KEPT_SECONDS = 10.0


class _Reply:
    def __init__(self, number: int) -> None:
        self.number, self.future = number, Future[bytes]()
        self.expires = float("inf")


class LatestReplies:
    """The reply to each caller's latest request. A caller numbers its requests, and makes one at a time."""

    def __init__(self) -> None:
        self._replies: dict[Hashable, _Reply] = {}
        self._lock = threading.Lock()
        self._next_sweep = 0.0

    def get(self, caller: Hashable, number: int, work: Callable[[], bytes]) -> bytes:
        """Returns the result of `work`, which runs only for a request that has not come before."""
        with self._lock:
            self._drop_expired()
            if is_new := caller not in self._replies or self._replies[caller].number < number:
                self._replies[caller] = _Reply(number)
            reply = self._replies[caller]
        if reply.number > number:
            raise CallError("The caller no longer waits for this request.")
        if is_new:
            settle(reply.future, work)
            reply.expires = awake_seconds() + _KEPT_SECONDS
        return reply.future.result()

    def _drop_expired(self) -> None:
        if (now := awake_seconds()) >= self._next_sweep:
            self._replies = {key: each for key, each in self._replies.items() if each.expires > now}
            self._next_sweep = now + _KEPT_SECONDS
