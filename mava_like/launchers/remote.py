"""A node in another process: the side that runs it, and the side that watches it.

`launchpad` and `ray` differ only in how they start such a process and carry messages to it.
"""

import collections
import contextlib
import dataclasses
import faulthandler
import functools
import logging
import os
import pickle
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import cloudpickle

from mava_like.errors import CallError
from mava_like.graph import context
from mava_like.graph.program import Node, Program
from mava_like.launchers.environment import LOGS_TO_FILE
from mava_like.launchers.host import Failure, NodeHost, Phase, Report
from mava_like.launchers.supervisor import MIN_START_SECONDS

_LOG = logging.getLogger(__name__)

_REPORT_SECONDS = 0.5
_ANSWER_SECONDS = 2.0
_LOG_CHUNK_BYTES = 2**20
_STACK_DUMP_MARK = "Timeout ("  # How faulthandler begins its dump.


@dataclasses.dataclass(frozen=True)
class Assignment:
    """What a process needs to run a node."""

    name: str
    node: bytes  # Unpickled by the node's own thread, so that a failing import is reported.
    import_path: list[str]
    stall_seconds: float

    @classmethod
    def of(cls, node: Node, program: Program) -> "Assignment":
        import_path = [os.path.abspath(entry) for entry in sys.path]
        return cls(node.name, cloudpickle.dumps(node), import_path, program.stall_seconds)


@dataclasses.dataclass(frozen=True)
class Reply:
    """The outcome of a call. Exceptions travel as values, so that they keep their type."""

    value: Any = None
    error: BaseException | None = None
    trace: str = ""

    def unwrap(self, node: str) -> Any:
        if self.error is None:
            return self.value
        raise self.error from RemoteTraceback(f"in node '{node}':\n{self.trace}")


class RemoteTraceback(Exception):
    pass


@dataclasses.dataclass(frozen=True)
class News:
    report: Report
    messages: list[tuple[int, str]]  # Log levels and texts, for the console.
    output: bytes  # More of the node's log, if the launcher cannot read that file itself.


class NodeServer:
    """Runs a node in a thread, and answers its callers and its supervisor."""

    def __init__(
        self,
        assignment: Assignment,
        incarnation: int,
        transport: context.Transport,
        log_to_send: Path | None = None,
    ) -> None:
        self._stall_seconds = assignment.stall_seconds
        self._log_to_send = log_to_send
        # Longer than the supervisor needs to find a dead node, so that it and not its caller is blamed.
        call_seconds = 2 * max(assignment.stall_seconds, MIN_START_SECONDS)
        self.context = context.NodeContext(assignment.name, incarnation, transport, call_seconds)
        self.host = NodeHost(functools.partial(pickle.loads, assignment.node), self.context)
        self._messages = _Messages(self.context)
        sys.path[:] = list(dict.fromkeys([*assignment.import_path, *sys.path]))
        logger = logging.getLogger("mava_like")
        logger.setLevel(logging.DEBUG)
        logger.addHandler(self._messages)
        logger.propagate = False
        self.thread = threading.Thread(target=self._run, name=assignment.name, daemon=True)

    def answer(self, call: context.Call) -> Reply:
        try:
            self.host.constructed.wait(context.LONG_POLL_SECONDS)
            return Reply(self.host.call(call))
        except (Exception, context.Stopped) as error:
            return Reply(error=_travelling(error), trace=traceback.format_exc())

    def order(self, order: context.StopOrder | None) -> None:
        if order:
            self.context.receive(order)

    def watch(self, order: context.StopOrder | None, log_bytes_seen: int) -> News:
        """Returns news as soon as there is some, and at the latest after a moment."""
        self.order(order)
        # This timer needs no interpreter lock, so it shows the stack even of a node that holds it.
        faulthandler.dump_traceback_later(self._stall_seconds + _REPORT_SECONDS, file=2)
        self.context.changed.wait(_REPORT_SECONDS)
        self.context.changed.clear()
        silent_seconds, stack = self.host.silence()
        report = dataclasses.replace(self.host.report(), silent_seconds=silent_seconds, stack=stack)
        if report.failure:
            self.thread.join(1.0)  # It is writing the traceback to the log.
            failure = dataclasses.replace(report.failure, exception=None)
            report = dataclasses.replace(report, failure=failure)
        return News(report, self._messages.take(), self._output_after(log_bytes_seen))

    def _run(self) -> None:
        with context.process_default(self.context):
            _LOG.debug("Started as process %d.", os.getpid())
            self.host.run()
            report = self.host.report()
            _LOG.debug("%s", f"Failed:\n{report.failure.details}" if report.failure else "Closed.")

    def _output_after(self, offset: int) -> bytes:
        if self._log_to_send is None:
            return b""
        with self._log_to_send.open("rb") as file:
            file.seek(offset)
            return file.read(_LOG_CHUNK_BYTES)


class _Messages(logging.Handler):
    """Keeps a node's messages for the launcher's console, and writes them to the node's log."""

    def __init__(self, node: context.NodeContext) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        self._node = node
        self._waiting: collections.deque[tuple[int, str]] = collections.deque(maxlen=100)

    def emit(self, record: logging.LogRecord) -> None:
        if context.current() is not self._node:
            return
        if os.environ.get(LOGS_TO_FILE):
            with contextlib.suppress(OSError):
                print(self.format(record), file=sys.stderr, flush=True)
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


class NodeProcess(Protocol):
    """A started process with a `NodeServer` in it."""

    def request(self, method: str, args: tuple[Any, ...], seconds: float) -> Any:
        """Calls a method of the server. Raises `NotReady` or `CallError` without an answer."""

    def cause_of_death(self) -> str | None: ...

    def kill(self) -> None: ...


class RemoteWorker:
    """Watches a node's process from a thread, so that one that hangs delays no other."""

    def __init__(
        self, name: str, process: NodeProcess, log_path: Path | None, wake: threading.Event
    ) -> None:
        self._name = name
        self._process = process
        self._log_path = log_path
        self._log_start = log_path.stat().st_size if log_path and log_path.exists() else 0
        self._wake = wake
        self._report = Report()
        self._order: context.StopOrder | None = None
        self._ended = False
        threading.Thread(target=self._watch, name=f"watch {name}", daemon=True).start()

    def report(self) -> Report:
        report = self._report
        if report.phase in (Phase.CLOSED, Phase.FAILED):
            return report
        if cause := self._process.cause_of_death():
            tail = "\n".join(self._log_tail().splitlines()[-20:])
            details = f"The end of its log:\n{tail}\n{cause}" if tail else cause
            return dataclasses.replace(report, phase=Phase.FAILED, failure=Failure(details))
        return report

    def send(self, order: context.StopOrder) -> None:
        def deliver() -> None:  # If this fails, the next request for news carries the order.
            with contextlib.suppress(context.NotReady, CallError):
                self._process.request("order", (order,), _ANSWER_SECONDS)

        self._order = order
        if order.now:
            threading.Thread(target=deliver, daemon=True).start()

    def kill(self) -> None:
        self._ended = True
        self._process.kill()

    def _watch(self) -> None:
        log_bytes = 0
        while not self._ended and self._report.phase not in (Phase.CLOSED, Phase.FAILED):
            began = time.monotonic()
            try:
                news = self._process.request("watch", (self._order, log_bytes), _ANSWER_SECONDS)
            except (context.NotReady, CallError):
                time.sleep(0.05)
                # Capped, so that time in which the launcher itself was suspended is no silence.
                self._note_silence(min(time.monotonic() - began, _ANSWER_SECONDS + 0.1))
                continue
            except Exception:
                details = f"Its report could not travel:\n{traceback.format_exc()}"
                news = News(Report(Phase.FAILED, failure=Failure(details, fatal=True)), [], b"")
            for level, text in news.messages:
                _LOG.log(level, "%s: %s", self._name, text)
            log_bytes += len(news.output)
            self._keep_output(news.output)
            self._report = news.report
            self._wake.set()

    def _note_silence(self, seconds: float) -> None:
        _, mark, dump = self._log_tail().rpartition(_STACK_DUMP_MARK)
        self._report = dataclasses.replace(
            self._report,
            silent_seconds=self._report.silent_seconds + seconds,
            stack=dump.partition("\n")[2] if mark else self._report.stack,
        )

    def _keep_output(self, output: bytes) -> None:
        if output and self._log_path:
            with contextlib.suppress(OSError), self._log_path.open("ab") as file:
                file.write(output)
        elif output:
            sys.stderr.write(output.decode(errors="replace"))

    def _log_tail(self) -> str:
        if self._log_path is None:
            return ""
        with contextlib.suppress(OSError), self._log_path.open("rb") as file:
            file.seek(max(self._log_start, self._log_path.stat().st_size - 2**14))
            return file.read().decode(errors="replace")
        return ""


class RemoteBackend:
    """The part of a backend that is the same wherever processes run."""

    def __init__(self, program: Program, start: Callable[[Node, int], NodeProcess]) -> None:
        self._program = program
        self._start = start
        self._wake = threading.Event()

    def start(self, node: Node, incarnation: int) -> RemoteWorker:
        process = self._start(node, incarnation)
        return RemoteWorker(node.name, process, self._program.log_path(node.name), self._wake)

    def advance(self) -> None:
        self._wake.wait(0.1)
        self._wake.clear()
