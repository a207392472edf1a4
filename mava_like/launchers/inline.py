"""The `inline` launcher: every node in this thread, taking turns in a fixed order.

Each node runs in a greenlet, so a node that waits hands over the turn without any code of its own
for that. The order of turns depends on no clock, which makes a run repeat bit for bit.
"""

import contextlib
import dataclasses
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

import greenlet

from mava_like.graph import runtime
from mava_like.graph.program import Node, Program
from mava_like.host.appending import append_to
from mava_like.host.console import escape_controls
from mava_like.launchers import guardian
from mava_like.launchers.process_variables import with_variables
from mava_like.launchers.runner import NodeReport, NodeRunner, Phase
from mava_like.launchers.supervisor import seconds_to_close
from mava_like.launchers.turn_limit import limit_turns

T = TypeVar("T")
B = TypeVar("B", bound="InlineBackend")

_SIGNAL_SECONDS = 0.1


class _InlineRuntime(runtime.NodeRuntime):
    def __init__(self, node: Node, incarnation: int, backend: "InlineBackend") -> None:
        super().__init__(node.name, incarnation, backend.call, float("inf"))
        self.may_use_gpu = node.options.device != "cpu"
        self.is_between_steps = False
        self.backend = backend

    def sleep(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self.stopping and time.monotonic() < deadline:
            self.idle(0)

    def idle(self, seconds: float) -> None:
        with self.watched(False):
            self.backend.hand_over()

    def end_turn(self) -> None:
        self.backend.worked = self.is_between_steps = True
        self.idle(0)
        self.is_between_steps = False

    def hold_call(self, ready: Callable[[], bool], seconds: float) -> bool:
        return False

    def run_abandonably(self, work: Callable[[], T], passes_turn: bool = False) -> T:
        """Keeps the turn meanwhile, or passes it exactly once, so that turns still follow no clock."""
        future: Future[T] = Future()
        # No daemon, because native code that returns while Python exits aborts the process.
        thread = threading.Thread(target=runtime.settle, args=(future, work), daemon=False)
        while not self.backend.is_cancelled():
            if thread.ident is None:
                thread.start()
                if passes_turn:
                    self.idle(0)
            thread.join(_SIGNAL_SECONDS)
            if future.done():
                return future.result()
        raise runtime.Stopped

    def submit(self, work: Callable[[], T]) -> "Future[T]":
        future: Future[T] = Future()
        runtime.settle(future, work)
        return future


class InlineWorker:
    def __init__(self, node: Node, node_runtime: _InlineRuntime, mark: str) -> None:
        self.runner = NodeRunner(lambda: node, node_runtime)
        self._runtime = node_runtime
        self.env = {**node.options.env, guardian.MARK: mark}
        self._greenlet = greenlet.greenlet(self.runner.run)

    def take_turn(self) -> None:
        if not self._greenlet.dead:
            with with_variables(self.env), runtime.process_default(self.runner.runtime):
                self._greenlet.switch()

    def report(self) -> NodeReport:
        report = self.runner.report()
        # As a node in its step, it would be ended unclosed if the others' turns took long.
        if self._runtime.stopping and self._runtime.is_between_steps:
            return dataclasses.replace(report, phase=Phase.DONE)
        return report

    def send(self, order: runtime.StopOrder) -> None:
        self.runner.runtime.receive(order)

    def kill(self) -> None:
        self.runner.constructed.clear()
        self._greenlet.throw()


class InlineBackend:
    """Gives each node a turn whenever the supervisor advances."""

    def __init__(
        self, program: Program, launch_mark: str, is_cancelled: Callable[[], bool]
    ) -> None:
        self.worked = False
        self.new_turn: Callable[[], None] = lambda: None
        self.is_cancelled = is_cancelled
        self._launch_mark, self._outer_mark = launch_mark, os.environ.get(guardian.MARK, "")
        self._program = program
        self._workers: dict[str, InlineWorker] = {}
        self._scheduler = greenlet.getcurrent()

    def start(self, node: Node, incarnation: int) -> InlineWorker:
        # What other nodes start may serve the whole process, as a metrics client's server does.
        mark = self._outer_mark
        if node.options.restart == "node":
            mark = guardian.mark_for(self._launch_mark, node.name, incarnation)
        worker = InlineWorker(node, _InlineRuntime(node, incarnation, self), mark)
        self._workers[node.name] = worker
        return worker

    def advance(self) -> None:
        self.worked = False
        for worker in filter(None, map(self._workers.get, self._program.nodes)):
            self.new_turn()
            worker.take_turn()
        self.end_round()

    def end_round(self) -> None:
        if not self.worked:
            time.sleep(0.001)

    def seconds_allowed(self) -> float:
        """How long the code that is running now may keep the turn, after a signal."""
        current = runtime.current()
        node = self._program.nodes.get(current.name)
        is_scheduler = greenlet.getcurrent() is self._scheduler
        if is_scheduler or node is None or node.options.restart != "node":
            return math.inf
        return seconds_to_close(node.options) if current.closing else node.options.stop_seconds

    def hand_over(self) -> None:
        # A thread that a node started cannot give up the node's turn.
        try:
            self._scheduler.switch()
        except greenlet.error:
            time.sleep(0.001)

    def call(self, call: runtime.Call, seconds: float) -> Any:
        worker = self._workers[call.node]
        with with_variables(worker.env):
            return worker.runner.call(call)


class _NodeLogs(logging.Handler):
    """Appends each log record to the file of the node whose turn it is."""

    def __init__(self, program: Program, backend: InlineBackend) -> None:
        super().__init__()
        self._program, self._backend = program, backend

    def emit(self, record: logging.LogRecord) -> None:
        node = runtime.current()
        is_ours = isinstance(node, _InlineRuntime) and node.backend is self._backend
        if is_ours and (path := self._program.log_path(node.name)):
            with contextlib.suppress(OSError):
                append_to(path, f"{escape_controls(self.format(record))}\n".encode())


@contextlib.contextmanager
def logging_nodes(program: Program, backend: B) -> Iterator[B]:
    logger, handler = logging.getLogger("mava_like"), _NodeLogs(program, backend)
    logger.addHandler(handler)
    try:
        yield backend
    finally:
        logger.removeHandler(handler)


@contextlib.contextmanager
def open_backend(program: Program, is_cancelled: Callable[[], bool]) -> Iterator[InlineBackend]:
    with (
        guardian.guard() as (launch_mark, _),
        logging_nodes(program, InlineBackend(program, launch_mark, is_cancelled)) as backend,
        limit_turns(is_cancelled, backend.seconds_allowed) as backend.new_turn,
    ):
        yield backend
