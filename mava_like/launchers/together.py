"""Several `inline` launches in one thread. Each has its own supervisor, and they take turns."""

import contextlib
import signal
import uuid

import greenlet

from mava_like.graph.program import Program
from mava_like.graph.status import LaunchResult
from mava_like.launchers import supervise
from mava_like.launchers.inline import InlineBackend, logging_nodes
from mava_like.launchers.supervisor import Supervisor


class _Backend(InlineBackend):
    def end_round(self) -> None:
        self._scheduler.parent.switch()


class Launch:
    """A program that runs only during `take_turn`.

    Args:
        guard_mark: That of a `guardian.guard()` which outlasts the launch.
    """

    def __init__(self, program: Program, guard_mark: str) -> None:
        self._program, self._mark = program, f"{guard_mark}{uuid.uuid4().hex}/"
        self._supervisor = Supervisor(program, "inline")
        self._greenlet = greenlet.greenlet(self._run)

    def take_turn(self) -> LaunchResult | None:
        """Gives each node one turn. In the end it returns, or raises, what `launch` would."""
        return self._program.outcome or self._greenlet.switch() or None

    def stop(self) -> None:
        """Has the effect of a signal. Any thread may call it."""
        self._supervisor.note_signal(signal.SIGHUP)

    def _run(self) -> LaunchResult:
        def open_backend() -> contextlib.AbstractContextManager[_Backend]:
            backend = _Backend(program, self._mark, lambda: supervisor.signal is not None)
            return logging_nodes(program, backend)

        program, supervisor = self._program, self._supervisor
        supervise(program, supervisor, open_backend)
        return supervisor.status(ended=True)
