"""The trainer of a run with executors: one loop for every system."""

import dataclasses
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple, TypeVar

import numpy as np

from mava_like.batch import Batch
from mava_like.compute.learner import policy_lag
from mava_like.graph import runtime
from mava_like.nodes.counter import reached_limit
from mava_like.nodes.replay_reader import ReplayReader
from mava_like.nodes.training_node import TrainingNode
from mava_like.replay.service import Replay
from mava_like.rollout.query import counts_of_learner, trainer_steps
from mava_like.rollout.spec import node_seed

T = TypeVar("T")


class _Staged(NamedTuple):
    batches: Batch  # [updates_per_call, B, ...], on the devices.
    keys: np.ndarray
    data_version: float
    fetch_seconds: float  # From when replay could give the batches.


@dataclasses.dataclass(eq=False)
class Trainer(TrainingNode):
    """Takes batches from replay, updates one learner, and publishes and saves its weights."""

    replay: list[Replay]  # Its shards.

    def __post_init__(self) -> None:
        super().__post_init__()
        ((self._name, self._learner),) = self._learners.items()
        self._own = self.training.spec.learners[self._name]
        seed = node_seed(self._own.seed, self._steps())
        self._replay = ReplayReader(self._own, self.replay, seed)
        self._prefetch: Future[_Staged | None] | None = None
        self._batch_wait, self._last_record = 0.0, runtime.current().time_use()
        self._is_compiled = False

    def step(self) -> None:
        if reached_limit(self._counts, self.training.limits):  # The counter's stop is on its way.
            self._wait_until(lambda: False)
        if not self._is_compiled:  # Meanwhile, the executors collect the first batch.
            self._learner.prepare(self._learner.stage(self._replay.blank_batches()))
            self._is_compiled = True
        asked = time.monotonic()
        staged = self._wait_until(self._take_batches)
        self._batch_wait += min(time.monotonic() - asked, staged.fetch_seconds)
        self._prefetch = runtime.current().submit(self._stage_batches)
        # Under `inline`, every other team has had a turn since this one handed in its part, and has
        # handed in too. So this passes no turn, and a run is the same wherever checkpoints fall.
        runtime.wait_until(self._is_saved)
        if self._learner.system.schedules:  # They follow the steps that made this batch too.
            self._count({})
        began, before = time.monotonic(), counts_of_learner(self._counts, self._name)
        metrics, priorities = self._learner.update(staged.batches, before)
        updates = {self._name: self._own.data.updates_per_call}
        self._count(updates, trainer_walltime=time.monotonic() - began)
        lag = before["trainer_steps"] - staged.data_version
        before["executor_steps"] = self._counts["executor_steps"]
        for source, counts, version, values in self._records(self._name, before, metrics, lag):
            self.training.metrics.write(source, counts, version, values | self._time_fields())
        has_room = self._publish()
        self._replay.finish_sample(staged.keys, priorities)
        self._save_if_due()
        if not has_room:
            self._wait_until(self.training.variable_source.has_room)

    def _wait_until(self, attempt: Callable[[], T | None]) -> T:
        """Meanwhile a team takes its part in checkpoints, since the other teams wait for that."""

        def attempt_or_save() -> T | None:
            if not (result := attempt()) and self._has_peers:
                self._save_if_due()
            return result

        return runtime.wait_until(attempt_or_save)

    def _take_batches(self) -> _Staged | None:
        prefetch, self._prefetch = self._prefetch, None
        staged = runtime.current().result_of(prefetch) if prefetch else None
        return staged or self._stage_batches()

    def _stage_batches(self) -> _Staged | None:
        began = time.monotonic()
        sample = self._replay.sample()
        if sample is None:
            return None
        batches = sample.batches
        now = self._steps()
        version = now - policy_lag(batches, self._own.table.kind, now)
        staged = self._learner.stage(batches)
        seconds = time.monotonic() - began - sample.held_seconds
        return _Staged(staged, sample.keys, float(version), seconds)

    def _steps(self) -> int:
        return trainer_steps(self._counts, self._name)

    def _time_fields(self) -> dict[str, float]:
        now, before = runtime.current().time_use(), self._last_record
        share = self._batch_wait / max(now.elapsed - before.elapsed, 1e-9)
        self._batch_wait, self._last_record = 0.0, now
        return {**self._time_shares.since_last(), "batch_wait_share": round(min(share, 1.0), 3)}
