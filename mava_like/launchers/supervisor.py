"""One supervision policy for every launcher: restarts, stalls and the ordered stop."""

import dataclasses
import logging
import math
import signal
from typing import Any, Protocol

from mava_like.errors import NodeError
from mava_like.graph.program import Node, NodeOptions, Program
from mava_like.graph.runtime import StopOrder
from mava_like.graph.status import LaunchResult, NodeStatus
from mava_like.host.clock import awake_seconds
from mava_like.host.console import last_line
from mava_like.launchers.runner import Failure, NodeReport, Phase

_LOG = logging.getLogger(__name__)

# Imports take long when many nodes start on few cores, however short the stall limit is.
MIN_START_SECONDS = 120.0
_OBSERVE_SECONDS = 1.0
# A report can be this old, so a node that seems to be starting may already have work to save.
_REPORT_AGE_SECONDS = 1.0
# After a signal, a `close` may be waiting for a process that the same signal has ended.
_CLOSE_SECONDS = 3.0
_ENDED = (Phase.CLOSED, Phase.FAILED)


def seconds_to_close(options: NodeOptions) -> float:
    """How long `close` may take after a signal. A node that restarts alone holds nothing to save."""
    return max(options.stop_seconds, _CLOSE_SECONDS) if options.restart == "node" else math.inf


class Worker(Protocol):
    """One life of one node."""

    def report(self) -> NodeReport: ...

    def send(self, order: StopOrder) -> None: ...

    def kill(self) -> None: ...


class Backend(Protocol):
    """What a launcher provides."""

    def start(self, node: Node, incarnation: int) -> Worker: ...

    def advance(self) -> None:
        """Lets the nodes work, and returns when one has news or a moment has passed."""


@dataclasses.dataclass
class _Slot:
    node: Node
    stops_after: set[str]
    worker: Worker | None = None
    report: NodeReport = dataclasses.field(default_factory=NodeReport)
    incarnation: int = -1
    restarts: int = 0
    order: StopOrder | None = None
    patience_from: float = 0.0


class Supervisor:
    """Starts a program's nodes on a backend, restarts those that fail, and stops them in order."""

    def __init__(self, program: Program, launcher: str) -> None:
        self._program = program
        self._launcher = launcher
        self._edges = program.check()
        order = _stop_order(program, self._edges)
        self._slots = {name: _Slot(node, order[name]) for name, node in program.nodes.items()}
        self._started = awake_seconds()
        self._finish_reason: str | None = None
        self._restarting = False
        self._last_calm = self._started
        self.signal: int | None = None
        self.error: BaseException | None = None

    def run(self, backend: Backend) -> None:
        """Runs the program until every node has ended."""
        try:
            while self.signal is None:
                self._restarting = False
                # Those that may use a GPU have the most to compile, and Ray starts few at a time.
                slots = self._slots.values()
                for slot in sorted(slots, key=lambda s: s.node.options.device == "cpu"):
                    self._start(backend, slot)
                self._watch(backend)
                if not self._restarting or self.error:
                    break
                self._finish_reason = None
        finally:
            for slot in self._slots.values():
                self._end(slot)

    def note_signal(self, number: int) -> None:
        self.signal = number

    def status(self, ended: bool) -> LaunchResult:
        state: Any = "finished" if ended else "running"
        reason = self._finish_reason
        if ended and self.error:
            state, reason = "failed", str(self.error)
        elif ended and self.signal:
            state, reason = "stopped", f"got {signal.Signals(self.signal).name}"
        nodes, results = {}, dict[str, Any]()
        for name, slot in self._slots.items():
            report, calls = slot.report, tuple(self._edges[name])
            nodes[name] = NodeStatus(
                name, report.host, report.pid, slot.restarts, report.status, report.time_use, calls
            )
            results |= {} if report.result is None else {name: report.result}
        seconds = awake_seconds() - self._started
        return LaunchResult(state, reason, self._launcher, seconds, nodes, results, self.signal)

    @property
    def _urgent(self) -> bool:
        return bool(self.signal or self.error or self._restarting)

    def _watch(self, backend: Backend) -> None:
        next_observation = 0.0
        while any(slot.worker for slot in self._slots.values()):
            backend.advance()
            for slot in self._slots.values():
                self._examine(backend, slot)
            self._finish_reason = self._finish_reason or self._reason_to_finish()
            if not self._urgent:
                self._last_calm = awake_seconds()
            if self._urgent or self._finish_reason:
                self._stop_in_order()
            if awake_seconds() >= next_observation:
                next_observation = awake_seconds() + _OBSERVE_SECONDS
                for observer in self._program.observers:
                    observer.update(self.status(ended=False))

    def _start(self, backend: Backend, slot: _Slot) -> None:
        slot.incarnation += 1
        slot.report, slot.order, slot.patience_from = NodeReport(), None, 0.0
        slot.worker = backend.start(slot.node.under(self._launcher), slot.incarnation)

    def _end(self, slot: _Slot) -> None:
        if slot.worker:
            slot.worker.kill()
            slot.worker = None

    def _examine(self, backend: Backend, slot: _Slot) -> None:
        if slot.worker is None:
            return
        slot.report = slot.worker.report()
        failure = slot.report.failure or self._stall(slot.report)
        if failure or slot.report.phase in _ENDED:
            self._end(slot)
        if failure:
            self._handle_failure(backend, slot, failure)

    def _stall(self, report: NodeReport) -> Failure | None:
        limit = self._program.stall_seconds
        if report.phase in (Phase.STARTING, Phase.COMPILING):
            limit = max(limit, MIN_START_SECONDS)
        if report.silent_seconds <= limit:
            return None
        where = f"Its stack:\n{report.stack}" if report.stack else "Its process does not answer.\n"
        return Failure(f"{where}It was silent for more than {limit:g} s (stall_seconds).")

    def _handle_failure(self, backend: Backend, slot: _Slot, failure: Failure) -> None:
        name, policy = slot.node.name, slot.node.options.restart
        is_harmless = not failure.fatal or (self.signal and policy == "node")
        if self._urgent and (self.error or is_harmless):
            # The cause of the stop is known, and this is probably its consequence.
            _LOG.warning("'%s' failed while stopping: %s", name, last_line(failure.details))
            return
        if failure.fatal or policy == "never" or slot.restarts >= self._program.max_restarts:
            self.error = NodeError(name, failure.details)
            self.error.__cause__ = failure.exception
            return
        slot.restarts += 1
        details, what = failure.details.rstrip(), "it" if policy == "node" else "the program"
        count = f"{slot.restarts} of {self._program.max_restarts}"
        _LOG.warning("'%s' failed:\n%s\nRestarting %s (%s).", name, details, what, count)
        if policy == "node":
            self._start(backend, slot)
        else:
            self._restarting = True

    def _reason_to_finish(self) -> str | None:
        reports = [slot.report for slot in self._slots.values()]
        for report in reports:
            if report.stop_reason:
                return report.stop_reason
        limit = self._program.max_seconds
        if limit is not None and awake_seconds() - self._started >= limit:
            return f"reached max_seconds={limit:g}"
        if {report.phase for report in reports} - {Phase.SERVING} == {Phase.DONE}:
            return "every node is done"
        return None

    def _stop_in_order(self) -> None:
        gone = frozenset(name for name, slot in self._slots.items() if slot.worker is None)
        now = awake_seconds()
        for name, slot in self._slots.items():
            if slot.worker is None:
                continue
            order = StopOrder(slot.stops_after <= gone, self._urgent, gone)
            if order != slot.order:
                slot.order = order
                slot.worker.send(order)
            phase = slot.report.phase
            patience = slot.node.options.stop_seconds if phase is Phase.STEPPING else math.inf
            if phase is Phase.CLOSING and self.signal:
                patience = seconds_to_close(slot.node.options)
            if not order.now or patience == math.inf or not slot.patience_from:
                slot.patience_from = now if order.now else 0.0
            has_no_work = phase in (Phase.STARTING, Phase.COMPILING)
            if order.now and has_no_work and now - self._last_calm > _REPORT_AGE_SECONDS:
                self._end(slot)
            elif order.now and now - slot.patience_from > patience:
                what = "close" if phase is Phase.CLOSING else "leave its step"
                _LOG.warning("'%s' did not %s when told to stop, and was ended.", name, what)
                self._end(slot)


def _stop_order(program: Program, edges: dict[str, list[str]]) -> dict[str, set[str]]:
    """For each node, those that must have stopped first. Nodes on a cycle stop together."""
    before = {name: set(node.options.stop_after) for name, node in program.nodes.items()}
    for caller, callees in edges.items():
        for callee in callees:
            before[callee].add(caller)
    for middle in before:
        for earlier in before.values():
            if middle in earlier:
                earlier |= before[middle]
    return {name: {n for n in earlier if name not in before[n]} for name, earlier in before.items()}
