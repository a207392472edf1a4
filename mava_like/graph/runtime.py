"""What a running node can ask of its launcher: to sleep, to wait, to call, to stop.

Every wait in the package goes through here. That makes each one interruptible, tells the
supervisor that waiting is no stall, and lets `inline` give the turn to another node.
"""

import contextlib
import contextvars
import dataclasses
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

from mava_like.errors import CallError
from mava_like.graph.threads import Threads
from mava_like.graph.time_use import Stopwatch, TimeUse
from mava_like.host.clock import awake_seconds

T = TypeVar("T")

# How long a service holds a call open for something to happen. It bounds the caller's delay in
# noticing a stop.
LONG_POLL_SECONDS = 0.2
_RETRY_SECONDS = 0.02


class Stopped(BaseException):
    """Raised by a wait when the node is told to stop. `except Exception` lets it pass."""


class NotReady(Exception):
    """The called node cannot answer yet: it is starting, or being restarted."""


@dataclasses.dataclass(frozen=True)
class Call:
    """One method call on a node."""

    node: str
    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class StopOrder:
    """Sent to every node once the program is ending."""

    now: bool  # False until the nodes that depend on this one have stopped.
    urgent: bool  # After a signal or a failure: save the work, skip the rest.
    gone: frozenset[str]  # Nodes that will not answer again.


class Broadcast:
    """An answer that never changes, and that many callers get. A large one goes once to each machine."""

    @property
    def nbytes(self) -> int:
        raise NotImplementedError


Transport = Callable[[Call, float], Any]


class NodeRuntime:
    """The link between one node and its launcher, for nodes that have threads of their own."""

    def __init__(
        self, name: str, incarnation: int, transport: Transport, call_seconds: float
    ) -> None:
        self.name = name
        self.incarnation = incarnation
        self.status: dict[str, Any] = {}
        self.stop_reason: str | None = None
        self.order: StopOrder | None = None
        self.closing = False
        self.compiling = False
        self.may_use_gpu = True  # If its process sees one.
        self.changed = threading.Event()
        self.call_lock = threading.Condition()
        self._transport = transport
        self._call_seconds = call_seconds
        self._stop = threading.Event()
        self._threads = Threads()
        self._heartbeats: dict[int, float] = {}
        self._born = time.monotonic()
        self._working, self.compile_time = Stopwatch(), Stopwatch()

    def receive(self, order: StopOrder) -> None:
        self.order = order
        if order.now:
            self._stop.set()

    @property
    def stopping(self) -> bool:
        return self._stop.is_set()

    def check_stop(self) -> None:
        """Raises `Stopped` in a node that should leave its step, or hurry through `close`."""
        if self.order and self.order.now and (self.order.urgent or not self.closing):
            raise Stopped

    def heartbeat(self) -> None:
        thread = threading.get_ident()
        if thread in self._heartbeats:
            self._heartbeats[thread] = awake_seconds()

    def longest_silence(self) -> tuple[float, int | None]:
        """Returns the seconds since the quietest working thread's heartbeat, and that thread."""
        beats = [(beat, thread) for thread, beat in self._heartbeats.copy().items()]
        if not beats:
            return 0.0, None
        beat, thread = min(beats)
        return awake_seconds() - beat, thread

    @contextlib.contextmanager
    def watched(self, watched: bool = True) -> Iterator[None]:
        """Sets whether this thread is working. Only then does its silence count towards a stall."""
        thread = threading.get_ident()
        was_watched = thread in self._heartbeats
        self._set_watched(thread, watched)
        try:
            yield
        finally:
            self._set_watched(thread, was_watched)

    def _set_watched(self, thread: int, watched: bool) -> None:
        self._working.set_running(thread, watched)
        if watched:
            self._heartbeats[thread] = awake_seconds()
        else:
            self._heartbeats.pop(thread, None)

    def time_use(self) -> TimeUse:
        elapsed = time.monotonic() - self._born - self.compile_time.seconds()
        return TimeUse(self._working.seconds(), elapsed)

    def call(self, call: Call, seconds: float | None) -> Any:
        """Makes a call, and repeats it until the deadline while the node is not there."""
        seconds = self._call_seconds if seconds is None else seconds
        deadline = awake_seconds() + seconds
        with self.watched(False):
            while (left := deadline - awake_seconds()) > 0:
                if self.order and call.node in self.order.gone:
                    if self.closing and not self.order.urgent:
                        raise CallError(f"'{call.node}' has closed before {call.method}() came.")
                    raise Stopped  # The program is ending, and `close` may still save something.
                try:
                    return self._transport(call, left)
                except NotReady:
                    self.idle(_RETRY_SECONDS)
        raise CallError(f"'{call.node}' did not answer {call.method}() within {seconds:g} s")

    def sleep(self, seconds: float) -> None:
        """Returns after `seconds`, or as soon as the node is told to stop."""
        with self.watched(False):
            self._stop.wait(None if math.isinf(seconds) else seconds)

    def idle(self, seconds: float) -> None:
        """Passes a moment before another attempt at something."""
        time.sleep(seconds)

    def end_turn(self) -> None:
        self.heartbeat()

    def hold_call(self, ready: Callable[[], bool], seconds: float) -> bool:
        with self.call_lock, self.watched(False):
            return self.call_lock.wait_for(ready, seconds)

    def wake_held_calls(self) -> None:
        """For a call that is about to be held itself, and has changed what the others wait for."""
        with self.call_lock:
            self.call_lock.notify_all()

    def result_of(self, future: "Future[T]") -> T:
        with self.watched(False):
            return future.result()

    def run_abandonably(self, work: Callable[[], T], passes_turn: bool = False) -> T:
        """Runs long work that no signal interrupts. The launcher can still end this process."""
        return work()

    def submit(self, work: Callable[[], T]) -> "Future[T]":
        future: Future[T] = Future()
        run = contextvars.copy_context().run
        self._threads.start(lambda: run(settle, future, work))
        return future


def settle(future: "Future[T]", work: Callable[[], T]) -> None:
    """Puts the outcome of `work` into `future`."""
    try:
        future.set_result(work())
    except (Exception, Stopped) as error:
        future.set_exception(error)


def _no_transport(call: Call, seconds: float) -> Any:
    raise CallError(
        f"The handle of '{call.node}' works only inside a node of its running program. "
        "Pass it as an argument to a node."
    )


_CURRENT: contextvars.ContextVar[NodeRuntime] = contextvars.ContextVar("mava_like_node")
# Serves code outside any program, and threads that a node starts by itself.
_process_runtimes = [NodeRuntime("main", 0, _no_transport, math.inf)]


def current() -> NodeRuntime:
    return _CURRENT.get(_process_runtimes[-1])


@contextlib.contextmanager
def acting_as(runtime: NodeRuntime) -> Iterator[None]:
    """Makes `runtime` the current one in this thread."""
    token = _CURRENT.set(runtime)
    try:
        yield
    finally:
        _CURRENT.reset(token)


@contextlib.contextmanager
def process_default(runtime: NodeRuntime) -> Iterator[None]:
    """Makes `runtime` the current one in threads that have none."""
    _process_runtimes.append(runtime)
    try:
        yield
    finally:
        _process_runtimes.remove(runtime)


def sleep(seconds: float) -> None:
    """Sleeps. When the node is told to stop, this wakes at once and ends the node's step."""
    runtime = current()
    runtime.sleep(max(seconds, 0.0))
    runtime.check_stop()


def stop_program(reason: str = "") -> None:
    """Asks for an ordered stop of the whole program, which then counts as finished."""
    runtime = current()
    if runtime.stop_reason is None:
        runtime.stop_reason = reason or f"'{runtime.name}' asked to stop"
        runtime.changed.set()


def wait_until(attempt: Callable[[], T | None]) -> T:
    """Repeats `attempt`, usually a call that the service holds open, until its result is true."""
    runtime = current()
    while not (result := attempt()):
        runtime.check_stop()
        with runtime.watched(False):
            runtime.idle(0.001)
    return result


def hold_call(ready: Callable[[], bool], seconds: float = LONG_POLL_SECONDS) -> bool:
    """In a service's method: lets other calls in for a moment, until `ready`. Returns `ready()`."""
    return ready() or current().hold_call(ready, seconds)


def show_status(**values: Any) -> None:
    """Adds values to what the launcher knows about this node."""
    runtime = current()
    runtime.status = {**runtime.status, **values}


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Marks a compilation, which is silent for long but is no stall."""
    runtime, thread = current(), threading.get_ident()
    runtime.compiling = True
    runtime.compile_time.set_running(thread, True)
    runtime.changed.set()
    try:
        with runtime.watched(False):
            yield
    finally:
        runtime.compile_time.set_running(thread, False)
        runtime.compiling = False
        runtime.changed.set()
