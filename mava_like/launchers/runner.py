"""Runs one node, the same way under every launcher: construct, step, serve, close."""

import contextlib
import dataclasses
import enum
import math
import os
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

from mava_like.errors import FatalError, environment_trace
from mava_like.graph.handle import TIME_USE
from mava_like.graph.program import DONE, Node
from mava_like.graph.runtime import Call, NodeRuntime, NotReady, Stopped, acting_as
from mava_like.graph.time_use import TimeUse

_LIFECYCLE_METHODS = ("step", "run", "close")


class Phase(enum.Enum):
    """Where a node stands in its life."""

    STARTING = enum.auto()
    STEPPING = enum.auto()
    COMPILING = enum.auto()
    SERVING = enum.auto()  # A service, which has no step.
    DONE = enum.auto()  # Has no more steps, and still answers calls.
    CLOSING = enum.auto()
    CLOSED = enum.auto()
    FAILED = enum.auto()


@dataclasses.dataclass(frozen=True)
class Failure:
    """Why a node ended. A fatal failure is not worth a restart."""

    details: str
    fatal: bool = False
    exception: BaseException | None = None  # Only where the node shares the launcher's process.


@dataclasses.dataclass(frozen=True)
class NodeReport:
    """What the supervisor knows about one node."""

    phase: Phase = Phase.STARTING
    host: str | None = None
    pid: int | None = None
    status: dict[str, Any] = dataclasses.field(default_factory=dict)
    stop_reason: str | None = None
    failure: Failure | None = None
    result: Any = None
    silent_seconds: float = 0.0
    stack: str = ""
    time_use: TimeUse = dataclasses.field(default_factory=TimeUse)


class NodeRunner:
    """Takes one node through its life, and answers the calls to it."""

    def __init__(self, load: Callable[[], Node], runtime: NodeRuntime) -> None:
        self.runtime = runtime
        self.constructed = threading.Event()
        self._load = load
        self._instance: Any = None
        self._report = NodeReport(host=socket.gethostname(), pid=os.getpid())

    def run(self) -> None:
        """Lives the node's whole life. A failure goes into the report and is not raised."""
        with acting_as(self.runtime):
            try:
                with contextlib.suppress(Stopped), self.runtime.watched():
                    self._instance = self._load().construct()
                    self.runtime.heartbeat()  # A slow start is not the first step's silence.
                    self.constructed.set()
                    self._work()
                self.runtime.sleep(math.inf)
                self._close()
            except (Exception, SystemExit) as error:
                self._update(phase=Phase.FAILED, failure=_failure(error))

    def call(self, call: Call) -> Any:
        """Answers a call. Calls take turns, so a service needs no locks."""
        if not self.constructed.is_set():
            raise NotReady
        if call.method == TIME_USE:
            return self.runtime.time_use()
        if call.method in _LIFECYCLE_METHODS:
            raise AttributeError(f"Only the launcher calls {call.method}() of '{call.node}'.")
        method = getattr(self._instance, call.method)
        with acting_as(self.runtime), self.runtime.call_lock, self.runtime.watched():
            try:
                return method(*call.args, **call.kwargs)
            finally:
                self.runtime.call_lock.notify_all()

    def methods(self) -> list[str]:
        """Names what can be called. It looks at the class, so that no property is evaluated."""
        kind = type(self._instance)
        names = [name for name in dir(kind) if name[0] != "_" and name not in _LIFECYCLE_METHODS]
        return [name for name in names if callable(getattr(kind, name))]

    def report(self) -> NodeReport:
        runtime, phase = self.runtime, self._report.phase
        if runtime.compiling and phase in (Phase.STEPPING, Phase.CLOSING):
            phase = Phase.COMPILING
        return dataclasses.replace(
            self._report,
            phase=phase,
            status=runtime.status,
            stop_reason=runtime.stop_reason,
            time_use=runtime.time_use(),
        )

    def silence(self) -> tuple[float, str]:
        """Returns for how long the node has been stuck, and where."""
        seconds, thread = self.runtime.longest_silence()
        frame = sys._current_frames().get(thread or 0) if seconds > 0.5 else None
        return seconds, "".join(traceback.format_stack(frame)) if frame else ""

    def _work(self) -> None:
        instance = self._instance
        if instance is not None and not hasattr(instance, "step") and not hasattr(instance, "run"):
            self._update(phase=Phase.SERVING)
            return
        self._update(phase=Phase.STEPPING)
        if hasattr(instance, "step"):
            while not self.runtime.stopping and instance.step() is not DONE:
                self.runtime.end_turn()
        elif instance is not None:
            # A Launchpad-style worker owns its loop, so it has no heartbeat to watch.
            with self.runtime.watched(False):
                instance.run()
        self._update(phase=Phase.DONE)

    def _close(self) -> None:
        self.runtime.closing = True
        self._update(phase=Phase.CLOSING)
        result = None
        if hasattr(self._instance, "close"):
            with contextlib.suppress(Stopped), self.runtime.watched(), self.runtime.call_lock:
                result = self._instance.close()
        self._update(phase=Phase.CLOSED, result=result)

    def _update(self, **changes: Any) -> None:
        self._report = dataclasses.replace(self._report, **changes)
        self.runtime.changed.set()


def _failure(error: BaseException) -> Failure:
    details = environment_trace(error) or "".join(traceback.format_exception(error))
    return Failure(details, isinstance(error, FatalError), error)
