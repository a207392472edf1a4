"""The launcher's side of a node in another process.

`launchpad` and `ray` differ only in how they start such a process and carry messages to it.
"""

import contextlib
import dataclasses
import logging
import os
import socket
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, Protocol

from mava_like.errors import CallError
from mava_like.graph import runtime
from mava_like.graph.program import Node, Program
from mava_like.host.appending import append_to, tail
from mava_like.host.clock import awake_seconds
from mava_like.host.console import show
from mava_like.launchers.node_server import SHOW_STACKS, News
from mava_like.launchers.runner import Failure, NodeReport, Phase

_LOG = logging.getLogger(__name__)

_ANSWER_SECONDS = 2.0
_DUMP_SECONDS = 0.3


class NodeProcess(Protocol):
    """A started process with a `NodeServer` in it."""

    def request(self, method: str, args: tuple[Any, ...], seconds: float) -> Any:
        """Calls a method of the server. Raises `NotReady` or `CallError` without an answer."""

    def cause_of_death(self) -> str | None: ...

    def kill(self) -> None: ...


class RemoteWorker:
    """Watches a node's process from a thread, so that one that hangs delays no other."""

    def __init__(
        self, name: str, process: NodeProcess, program: Program, wake: threading.Event
    ) -> None:
        self._name = name
        self._process = process
        self._stall_seconds = program.stall_seconds
        self._log_path = program.log_path(name)
        self._log_start = self._log_size()
        self._has_dumped = False
        self._wake = wake
        self._report = NodeReport()
        self._order: runtime.StopOrder | None = None
        self._ended = False
        self.threads: list[threading.Thread] = []
        self._in_background(self._watch)

    def report(self) -> NodeReport:
        report = self._report
        if report.phase in (Phase.CLOSED, Phase.FAILED):
            return report
        if cause := self._process.cause_of_death():
            tail = "\n".join(self._log_tail(self._log_start).splitlines()[-20:])
            details = f"The end of its log:\n{tail}\n{cause}" if tail else cause
            return dataclasses.replace(report, phase=Phase.FAILED, failure=Failure(details))
        return report

    def send(self, order: runtime.StopOrder) -> None:
        def deliver() -> None:  # If this fails, the next request for news carries the order.
            with contextlib.suppress(runtime.NotReady, CallError):
                self._process.request("order", (order,), _ANSWER_SECONDS)

        self._order = order
        if order.now:
            self._in_background(deliver)

    def kill(self) -> None:
        self._ended = True
        self._process.kill()

    def _in_background(self, work: Callable[[], None]) -> None:
        self.threads.append(threading.Thread(target=work, name=f"watch {self._name}", daemon=True))
        self.threads[-1].start()

    def _watch(self) -> None:
        log_bytes = 0
        while not self._ended and self._report.phase not in (Phase.CLOSED, Phase.FAILED):
            began = awake_seconds()
            try:
                news = self._process.request("watch", (self._order, log_bytes), _ANSWER_SECONDS)
            except (runtime.NotReady, CallError):
                time.sleep(0.05)
                self._note_silence(awake_seconds() - began)
                continue
            except Exception:
                details = f"Its report could not travel:\n{traceback.format_exc()}"
                news = News(NodeReport(Phase.FAILED, failure=Failure(details, fatal=True)), [], b"")
            for level, text in news.messages:
                _LOG.log(level, "%s: %s", self._name, text)
            log_bytes += len(news.output)
            self._keep_output(news.output)
            self._report, self._has_dumped = news.report, False
            self._wake.set()

    def _note_silence(self, seconds: float) -> None:
        silent, stack = self._report.silent_seconds + seconds, self._report.stack
        if silent > self._stall_seconds and not self._has_dumped:
            self._has_dumped, stack = True, self._dump_stacks() or stack
        self._report = dataclasses.replace(self._report, silent_seconds=silent, stack=stack)

    def _dump_stacks(self) -> str:
        """Asks a silent process on this machine where its threads stand."""
        if self._report.pid is None or self._report.host != socket.gethostname():
            return ""
        offset = self._log_size()
        with contextlib.suppress(OSError):
            os.kill(self._report.pid, SHOW_STACKS)
            time.sleep(_DUMP_SECONDS)
        return self._log_tail(offset)

    def _keep_output(self, output: bytes) -> None:
        if output and self._log_path:
            with contextlib.suppress(OSError):
                append_to(self._log_path, output)
        elif output:
            show(output.decode(errors="replace"))

    def _log_size(self) -> int:
        return self._log_path.stat().st_size if self._log_path and self._log_path.exists() else 0

    def _log_tail(self, offset: int) -> str:
        return tail(self._log_path, 2**14, offset) if self._log_path else ""


class RemoteBackend:
    """The part of a backend that is the same wherever processes run."""

    def __init__(self, program: Program, start: Callable[[Node, int], NodeProcess]) -> None:
        self._program = program
        self._start = start
        self._wake = threading.Event()
        self.workers: list[RemoteWorker] = []

    def start(self, node: Node, incarnation: int) -> RemoteWorker:
        process = self._start(node, incarnation)
        self.workers.append(RemoteWorker(node.name, process, self._program, self._wake))
        return self.workers[-1]

    def advance(self) -> None:
        self._wake.wait(0.1)
        self._wake.clear()

    def close(self) -> None:
        """Leaves no request under way.

        One that returned from courier while Python exits would abort the process, and one made after
        Ray's shutdown would start Ray again.
        """
        for worker in self.workers:
            for thread in worker.threads:
                thread.join(2 * _ANSWER_SECONDS)
