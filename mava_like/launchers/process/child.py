"""The process of the `process` launcher. Its standard input is a connection to the supervisor.

The nodes take turns in the main thread. One more thread takes the supervisor's orders and another
reports, so that both go on while a node keeps the turn.
"""

import collections
import dataclasses
import logging
import math
import os
import pickle
import queue
import signal
import threading
import time
import traceback
from multiprocessing.connection import Connection
from typing import Any

from mava_like.graph import runtime
from mava_like.graph.program import Node, Program
from mava_like.host.appending import print_to_log
from mava_like.launchers import guardian, signals
from mava_like.launchers.inline import InlineBackend, InlineWorker, logging_nodes
from mava_like.launchers.process_variables import LOGS_TO_FILE
from mava_like.launchers.runner import Failure, NodeReport, Phase

Life = tuple[str, int]  # A node's name and its incarnation.

_REPORT_SECONDS = 0.5
_ORDER_SECONDS = 2.0  # For the supervisor's order to stop, if the launcher got the same signal.


class _Host(logging.Handler):
    def __init__(self, connection: Connection) -> None:
        super().__init__(logging.INFO)
        names, log_dir = connection.recv()
        self.program, self._connection = Program(log_dir=log_dir), connection
        self.program.nodes = {name: Node(name, list, (), {}) for name in names}
        self.backend = InlineBackend(self.program, os.environ[guardian.MARK], self._is_cancelled)
        self._workers: dict[Life, InlineWorker] = {}
        self._orders: dict[Life, runtime.StopOrder] = {}
        self._ended, self._unloadable = set[Life](), dict[Life, NodeReport]()
        self._tasks = queue.SimpleQueue[tuple[str, Life, Any]]()
        self._messages = collections.deque[tuple[int, str]](maxlen=100)
        self._has_news, self._terminated_at = threading.Event(), math.inf

    def serve(self) -> None:
        for work in self._listen, self._report:
            threading.Thread(target=work, daemon=True).start()
        before = None
        while True:
            # A round begins only when all nodes are there, so that their turns come as under `inline`.
            while not self._tasks.empty() or len({*self._names()}) < len(self.program.nodes):
                self._do(*self._tasks.get())
            self.backend.advance()
            reports = [worker.report() for worker in self._workers.values()]
            if (now := [(each.phase, each.stop_reason) for each in reports]) != before:
                before = now
                self._has_news.set()

    def emit(self, record: logging.LogRecord) -> None:
        self._messages.append((record.levelno, f"{runtime.current().name}: {record.getMessage()}"))

    def note_sigterm(self, *_: Any) -> None:
        self._terminated_at = min(self._terminated_at, time.monotonic())

    def _names(self) -> list[str]:
        return [name for name, _ in (*self._workers, *self._unloadable)]

    def _do(self, task: str, life: Life, node: bytes) -> None:
        if task == "kill":
            if life in self._workers:
                self._workers[life].kill()
            return
        try:
            self._workers[life] = worker = self.backend.start(pickle.loads(node), life[1])
        except Exception:
            failure = Failure(traceback.format_exc(), fatal=True)
            self._unloadable[life] = NodeReport(Phase.FAILED, failure=failure)
            return
        if life in self._orders:
            worker.send(self._orders[life])

    def _is_cancelled(self) -> bool:
        """Whether the supervisor has ended the node that has the turn."""
        node = runtime.current()
        return (node.name, node.incarnation) in self._ended

    def _listen(self) -> None:
        while True:
            try:
                task, life, content = self._connection.recv()
            except (EOFError, OSError):
                os._exit(1)
            if task == "order":
                self._orders[life] = content
                if worker := self._workers.get(life):
                    worker.send(content)
            else:
                self._ended |= {life} if task == "kill" else set()
                self._tasks.put((task, life, content))

    def _report(self) -> None:
        while True:
            self._has_news.wait(_REPORT_SECONDS)
            self._has_news.clear()
            if not self._orders and time.monotonic() - self._terminated_at > _ORDER_SECONDS:
                os._exit(128 + signal.SIGTERM)
            workers = self._workers.copy().items()
            reports = {life: _report_of(x) for life, x in workers if life not in self._ended}
            messages = [self._messages.popleft() for _ in range(len(self._messages))]
            try:
                self._connection.send((reports | self._unloadable, messages))
            except Exception:  # Such as a node's result that cannot be pickled.
                traceback.print_exc()
                os._exit(1)


def _report_of(worker: InlineWorker) -> NodeReport:
    report, (seconds, stack) = worker.report(), worker.runner.silence()
    failure = report.failure and dataclasses.replace(report.failure, exception=None)
    return dataclasses.replace(report, failure=failure, silent_seconds=seconds, stack=stack)


def _main() -> None:
    host = _Host(Connection(os.dup(0)))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGTERM, host.note_sigterm)
    signals.keep_handler_from_forks()
    if os.environ.get(LOGS_TO_FILE):
        print_to_log()
    logger = logging.getLogger("mava_like")
    logger.setLevel(logging.DEBUG)
    logger.addHandler(host)
    logger.propagate = False
    with logging_nodes(host.program, host.backend):
        host.serve()


if __name__ == "__main__":
    _main()
