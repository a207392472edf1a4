"""The side of a node's own process: it runs the node, and answers its callers and its supervisor."""

import collections
import dataclasses
import faulthandler
import functools
import logging
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle

from mava_like.errors import CallError
from mava_like.graph import runtime
from mava_like.graph.program import Node, Program
from mava_like.host import interpreter
from mava_like.host.appending import print_to_log
from mava_like.host.clock import awake_seconds
from mava_like.host.console import show
from mava_like.host.heap import HeapTrimmer
from mava_like.launchers.broadcasts import Broadcasts, SharedValue
from mava_like.launchers.process_variables import LOGS_TO_FILE
from mava_like.launchers.runner import NodeReport, NodeRunner, Phase
from mava_like.launchers.supervisor import MIN_START_SECONDS

_LOG = logging.getLogger(__name__)

# Makes a node's process write its threads' stacks to its log. Other processes ignore this signal.
SHOW_STACKS = signal.SIGURG

_REPORT_SECONDS = 0.5
_ORDER_SECONDS = 2.0
_LOG_CHUNK_BYTES = 2**20


@dataclasses.dataclass(frozen=True)
class Assignment:
    """What a process needs to run a node."""

    name: str
    node: bytes  # Unpickled by the node's own thread, so that a failing import is reported.
    import_path: list[str]
    stall_seconds: float

    @classmethod
    def of(cls, node: Node, program: Program) -> "Assignment":
        import_path = interpreter.import_path()
        return cls(node.name, cloudpickle.dumps(node), import_path, program.stall_seconds)


@dataclasses.dataclass(frozen=True)
class Reply:
    """The outcome of a call. Exceptions travel as values, so that they keep their type."""

    value: Any = None
    error: BaseException | None = None
    trace: str = ""
    shared: SharedValue | None = None  # In place of the value.

    def unwrap(self, node: str, seconds: float) -> Any:
        if self.error is None:
            return self.shared.open(seconds) if self.shared else self.value
        raise self.error from RemoteTraceback(f"in node '{node}':\n{self.trace}")


class RemoteTraceback(Exception):
    """The cause of an error that another process raised."""


@dataclasses.dataclass(frozen=True)
class News:
    """What a node's process tells the launcher when asked."""

    report: NodeReport
    messages: list[tuple[int, str]]  # Log levels and texts, for the console.
    output: bytes  # More of the node's log, if the launcher cannot read that file itself.


class NodeServer:
    """Runs a node in a thread, and answers its callers and its supervisor."""

    def __init__(
        self,
        assignment: Assignment,
        incarnation: int,
        transport: runtime.Transport,
        share: Callable[[Any], SharedValue],
        log_to_send: Path | None = None,
    ) -> None:
        if os.environ.get(LOGS_TO_FILE):
            print_to_log()
        self._log_to_send = log_to_send
        self._broadcasts, self._heap = Broadcasts(share), HeapTrimmer()
        # Longer than the supervisor needs to find a dead node, so that it and not its caller is blamed.
        call_seconds = 2 * max(assignment.stall_seconds, MIN_START_SECONDS)
        self.runtime = runtime.NodeRuntime(assignment.name, incarnation, transport, call_seconds)
        self.runner = NodeRunner(functools.partial(pickle.loads, assignment.node), self.runtime)
        self._messages = _Messages(self.runtime)
        sys.path[:] = list(dict.fromkeys([*assignment.import_path, *sys.path]))
        logger = logging.getLogger("mava_like")
        logger.setLevel(logging.DEBUG)
        logger.addHandler(self._messages)
        logger.propagate = False
        # This handler needs no interpreter lock, so it shows the stack even of a node that holds it.
        faulthandler.register(SHOW_STACKS, file=2)
        self._first_contact = threading.Lock()
        self.thread = threading.Thread(target=self._run, name=assignment.name, daemon=True)

    def answer(self, call: runtime.Call) -> Reply:
        try:
            self.runner.constructed.wait(runtime.LONG_POLL_SECONDS)
            value = self.runner.call(call)
            shared = self._broadcasts.reference_to(value)
            return Reply(shared=shared) if shared else Reply(value)
        except (Exception, runtime.Stopped) as error:
            return Reply(error=_travelling(error), trace=traceback.format_exc())

    def order(self, order: runtime.StopOrder | None) -> None:
        # The node starts at its supervisor's first word, by when the run folder is ready.
        if self._first_contact.acquire(blocking=False):
            self.thread.start()
        if order:
            self.runtime.receive(order)

    def watch(self, order: runtime.StopOrder | None, log_bytes_seen: int) -> News:
        """Returns news as soon as there is some, and at the latest after a moment."""
        self.order(order)
        self._heap.trim_if_due()
        self.runtime.changed.wait(_REPORT_SECONDS)
        self.runtime.changed.clear()
        report = self.runner.report()  # First, so that the silence is not that of an earlier phase.
        silent_seconds, stack = self.runner.silence()
        report = dataclasses.replace(report, silent_seconds=silent_seconds, stack=stack)
        if report.phase in (Phase.CLOSED, Phase.FAILED):
            self.thread.join(1.0)  # It is writing that to the log, and this news ends its process.
        if report.failure:
            failure = dataclasses.replace(report.failure, exception=None)
            report = dataclasses.replace(report, failure=failure)
        return News(report, self._messages.take(), self._output_after(log_bytes_seen))

    def is_told_to_stop_soon(self) -> bool:
        """For a process that got SIGTERM, which a scheduler sends to all of a job's at once.

        If the launcher got it too, its order comes soon and this node stops in its turn. Otherwise the
        signal was meant for this process alone.
        """
        deadline = awake_seconds() + _ORDER_SECONDS
        while self.runtime.order is None and awake_seconds() < deadline:
            time.sleep(0.05)
        return self.runtime.order is not None

    def _run(self) -> None:
        with runtime.process_default(self.runtime):
            _LOG.debug("Started as process %d.", os.getpid())
            self.runner.run()
            report = self.runner.report()
            _LOG.debug("%s", f"Failed:\n{report.failure.details}" if report.failure else "Closed.")

    def _output_after(self, offset: int) -> bytes:
        if self._log_to_send is None:
            return b""
        with self._log_to_send.open("rb") as file:
            file.seek(offset)
            return file.read(_LOG_CHUNK_BYTES)


class _Messages(logging.Handler):
    """Keeps a node's messages for the launcher's console, and writes them to the node's log."""

    def __init__(self, node: runtime.NodeRuntime) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        self._node = node
        self._waiting: collections.deque[tuple[int, str]] = collections.deque(maxlen=100)

    def emit(self, record: logging.LogRecord) -> None:
        if runtime.current() is not self._node:
            return
        if os.environ.get(LOGS_TO_FILE):
            show(f"{self.format(record)}\n")
        if record.levelno >= logging.INFO:
            self._waiting.append((record.levelno, record.getMessage()))

    def take(self) -> list[tuple[int, str]]:
        return [self._waiting.popleft() for _ in range(len(self._waiting))]


def _travelling(error: BaseException) -> BaseException:
    """Returns the error if the caller can rebuild it, and otherwise a stand-in."""
    try:
        if isinstance(error, Exception):
            return pickle.loads(cloudpickle.dumps(error))
    except Exception:
        pass
    return CallError(f"{type(error).__name__}: {error}")
