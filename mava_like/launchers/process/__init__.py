"""The `process` launcher: all nodes take turns as under `inline`, but in a child process.

The supervisor stays in this process, so it can restart the program after a crash, a kill or a stall.
"""

import contextlib
import dataclasses
import logging
import multiprocessing
import os
import signal
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cloudpickle

from mava_like.graph.program import Node, Program
from mava_like.graph.runtime import StopOrder
from mava_like.host import gpus, interpreter
from mava_like.host.appending import tail
from mava_like.host.clock import awake_seconds
from mava_like.launchers import guardian
from mava_like.launchers.process import child
from mava_like.launchers.process_variables import LOGS_TO_FILE, process_environment
from mava_like.launchers.runner import Failure, NodeReport, Phase

_LOG = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
_STUCK_SECONDS = 1.0  # A node that has been silent for so long may never pass its turn.


class _Child:
    """The process. Its output, and the blame for its death, go to the `main` node."""

    def __init__(self, program: Program, main: Node, mark: str) -> None:
        self.main, self._mark = main.name, mark
        self.reports: dict[child.Life, NodeReport] = {}
        self.lives: set[child.Life] = set()
        self._is_death_told = False
        self._log, self._heard_at = program.log_path(main.name), awake_seconds()
        self._log_start = self._log.stat().st_size if self._log else 0
        self._connection, theirs = multiprocessing.Pipe()
        env = os.environ | process_environment(main.options, gpus.has_driver())
        env |= {guardian.MARK: mark, LOGS_TO_FILE: "1" if self._log else ""}
        with theirs, self._log.open("ab") if self._log else contextlib.nullcontext() as log:
            streams = {"stdin": theirs.fileno(), "stdout": log, "stderr": log}
            self._popen = interpreter.start(child.__file__, [], env, **streams)
        # A process that is frozen reads nothing, and must not hold up its supervisor.
        self._sender = ThreadPoolExecutor(1)
        self.tell(list(program.nodes), program.log_dir and Path(program.log_dir).absolute())

    def tell(self, *message: Any) -> None:
        """A message to a dead process is lost, and `report_of` tells of the death."""
        self._sender.submit(self._connection.send, message)

    def listen(self) -> None:
        try:
            seconds = _POLL_SECONDS
            while self._connection.poll(seconds):
                (reports, messages), seconds = self._connection.recv(), 0
                self.reports, self._heard_at = self.reports | reports, awake_seconds()
                for level, text in messages:
                    _LOG.log(level, "%s", text)
        except (EOFError, OSError):  # It is dying.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._popen.wait(_POLL_SECONDS)

    def report_of(self, life: child.Life) -> NodeReport:
        report, is_main = self.reports.get(life, NodeReport()), life[0] == self.main
        if report.phase in (Phase.CLOSED, Phase.FAILED):
            return report
        # Once the main node has closed, another must take the blame, or unsaved work would go unnoticed.
        is_blamed = is_main or all(name != self.main for name, _ in self.lives)
        if (code := self._popen.poll()) is None:
            silence = is_blamed * (awake_seconds() - self._heard_at)
            return dataclasses.replace(report, silent_seconds=report.silent_seconds + silence)
        if not is_blamed or self._is_death_told:
            return dataclasses.replace(report, phase=Phase.CLOSED)
        self._is_death_told = True
        cause = (
            f"was killed by {signal.Signals(-code).name}"
            if code < 0
            else f"exited with status {code}"
        )
        lines = tail(self._log, 2**14, self._log_start).splitlines()[-20:] if self._log else []
        details = "\n".join(
            [*["The end of its log:"] * bool(lines), *lines, f"Its process {cause}."]
        )
        return dataclasses.replace(report, phase=Phase.FAILED, failure=Failure(details))

    def end(self, life: child.Life) -> None:
        is_alive = self._popen.poll() is None
        is_stuck = is_alive and self.report_of(life).silent_seconds > _STUCK_SECONDS
        self.lives.discard(life)
        self._is_death_told |= is_stuck and life[0] == self.main
        self.tell("kill", life, None)
        if is_stuck or not self.lives:
            self._popen.kill()
            self._popen.wait()
            guardian.kill_marked(self._mark)
        if not self.lives:
            self._sender.shutdown()
            self._connection.close()


@dataclasses.dataclass
class _Worker:
    process: _Child
    life: child.Life

    def report(self) -> NodeReport:
        return self.process.report_of(self.life)

    def send(self, order: StopOrder) -> None:
        self.process.tell("order", self.life, order)

    def kill(self) -> None:
        self.process.end(self.life)


class _Backend:
    def __init__(self, program: Program, launch_mark: str) -> None:
        self._program, self._mark = program, launch_mark
        self._child: _Child | None = None

    def start(self, node: Node, incarnation: int) -> _Worker:
        if self._child is None or not self._child.lives:
            main = max(self._program.nodes.values(), key=_demands)
            self._child = _Child(self._program, main, f"{self._mark}{incarnation}/")
        self._child.lives.add(life := (node.name, incarnation))
        self._child.tell("start", life, cloudpickle.dumps(node))
        return _Worker(self._child, life)

    def advance(self) -> None:
        if self._child and self._child.lives:
            self._child.listen()


def _demands(node: Node) -> tuple[Any, ...]:
    """The node with the highest, such as a trainer, gives the process its device and its threads."""
    return node.options.device != "cpu", node.options.threads or 0, node.options.stop_seconds


@contextlib.contextmanager
def open_backend(program: Program, is_cancelled: Callable[[], bool]) -> Iterator[_Backend]:
    with guardian.guard() as (launch_mark, _):
        yield _Backend(program, launch_mark)
