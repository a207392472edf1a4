"""Decides which weights are evaluated, and when."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

from mava_like.graph import runtime
from mava_like.nodes.counter import Counter
from mava_like.nodes.metrics import Metrics
from mava_like.nodes.variable import Variable
from mava_like.nodes.variables import POLICY, VariableSource
from mava_like.rollout.query import Counts
from mava_like.schedules import steps_of

# Without an interval, the run takes this many steps for each of the evaluator's. Counting steps
# instead of seconds keeps `inline` repeatable.
_STEPS_PER_EVALUATOR_STEP = 5

Due = tuple[Variable, list[dict[str, Any]]]  # Weights, and the labels of the records that they get.


@dataclasses.dataclass
class EvaluationSchedule:
    """The trainer asks it which weights to keep, and the evaluator which to play next.

    With an interval, the first weights at or after each multiple are due. The variable source keeps
    them until they are played. Those that a stop or a restart loses are not made up for. Without an
    interval, the newest weights are due once the run has gone on long enough.
    """

    interval: int | None
    variable_source: VariableSource
    counter: Counter
    metrics: Metrics
    _last_step: int | None = None  # The last multiple that this node has dealt with.
    _last_version: int | None = None
    _due_at_progress: float = 0.0

    def steps_reached(self, counts: Counts) -> list[int]:
        """For the trainer: the multiples that the weights of these counts stand for."""
        if not self.interval:
            return []
        steps = int(steps_of(counts))
        if self._last_step is None:  # Restored weights cannot stand for any earlier step.
            self._last_step = max(self._last_done(), steps - 1)
        first = (self._last_step // self.interval + 1) * self.interval
        due = list(range(first, steps + 1, self.interval))
        self._last_step = max(due, default=self._last_step)
        return due

    def next_step(self) -> float:
        """For the trainer: the next multiple, at which it must publish."""
        if not self.interval or self._last_step is None:
            return math.inf
        return (self._last_step // self.interval + 1) * self.interval

    def wait_for_next(self) -> Due:
        if self.interval:
            return runtime.wait_until(self._next_kept)
        runtime.wait_until(lambda: self.counter.wait_for_progress(self._due_at_progress))
        policy = self._newest(self._last_version)
        while _progress(policy) < self._due_at_progress:  # The counts may be ahead of the weights.
            policy = self._newest(policy.version)
        return policy, [{}]

    def note_played(self, policy: Variable, evaluator_steps: int) -> None:
        self._due_at_progress = _progress(policy) + _STEPS_PER_EVALUATOR_STEP * evaluator_steps
        self._last_version = policy.version

    def note_recorded(self, label: dict[str, Any]) -> None:
        """Until then a step stays due, so that the end of a run cannot cut its evaluation out."""
        self._last_step = label.get("eval_step", self._last_step)

    def remaining(self, is_final: bool) -> Iterator[Due]:
        """At the end of a launch: the weights that are still kept, then the last ones."""
        if self.interval:
            yield from iter(self._next_kept, None)
        yield self._newest(None), [{"final": True} if is_final else {}]

    def _next_kept(self) -> Due | None:
        if self._last_step is None:
            self._newest(None)  # Weights come after a restore, so the metrics are rewound too.
        if (snapshot := self.variable_source.oldest_snapshot(self._last_done())) is None:
            return None
        steps, policy = snapshot
        return policy, [{"eval_step": step} for step in steps]

    def _last_done(self) -> int:
        """After a resume or a restart, the schedule goes on from the last record."""
        if self._last_step is None:
            scored = self.metrics.last_eval_step()
            self._last_step = -1 if scored is None else scored
        return self._last_step

    def _newest(self, known_version: int | None) -> Variable:
        return runtime.wait_until(lambda: self.variable_source.fetch(POLICY, known_version, True))


def _progress(policy: Variable) -> float:
    return policy.counts["executor_steps"] + policy.counts["trainer_steps"]
