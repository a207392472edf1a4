"""The trainer of a run with executors: one loop for every system."""

import dataclasses
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple, TypeVar

import numpy as np

from mava_like.batch import Batch
from mava_like.compute.learner import (
    policy_lag,
)
from mava_like.graph import runtime
from mava_like.nodes.counter import reached_limit
from mava_like.nodes.interfaces import ReplayHandle
from mava_like.nodes.replay_reader import ReplayReader
from mava_like.nodes.training_node import TrainingNode
from mava_like.settings import schedules_in

T = TypeVar("T")


class _Staged(NamedTuple):
    batches: Batch  # [updates_per_call, B, ...], on the devices.
    keys: np.ndarray
    data_version: float
    fetch_seconds: float  # From when replay could give the batches.


@dataclasses.dataclass(eq=False)
class Trainer(TrainingNode):
    """Takes batches from replay, updates the system, and publishes and saves its weights."""

    replay: list[ReplayHandle]  # Its shards.

    def __post_init__(self) -> None:
        super().__post_init__()
        seed = self.spec.node_seed(self._counts["trainer_steps"])
        self._replay = ReplayReader(self.spec, self.replay, seed)
        self._prefetch: Future[_Staged | None] | None = None
        self._batch_wait, self._last_record = 0.0, runtime.current().time_use()
        self._is_compiled = False

    def step(self) -> None:
        if reached_limit(self._counts, self.limits):  # The counter's stop is on its way.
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
        if schedules_in(self.system.config):  # They follow the steps that made this batch too.
            self._counts = self._counter_client.add()
        began, steps_before = time.monotonic(), int(self._counts["trainer_steps"])
        metrics, priorities = self._learner.update(staged.batches, self._counts)
        self._counts = self._counter_client.add(
            trainer_steps=self.spec.data.updates_per_call,
            trainer_walltime=time.monotonic() - began,
        )
        before, lag = (
            self._counts | {"trainer_steps": steps_before},
            steps_before - staged.data_version,
        )
        for source, counts, version, values in self._records(before, metrics, lag):
            self.metrics.write(source, counts, version, values | self._time_fields())
        has_room = self._publish()
        self._replay.finish_sample(staged.keys, priorities)
        self._save_if_due()
        if not has_room:
            self._wait_until(self.variable_source.has_room)

    def _wait_until(self, attempt: Callable[[], T | None]) -> T:
        """Meanwhile a team takes its part in checkpoints, since the other teams wait for that."""

        def attempt_or_save() -> T | None:
            if not (result := attempt()) and self.team:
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
        now = int(self._counts["trainer_steps"])
        version = now - policy_lag(batches, self.spec.table.kind, now)
        staged = self._learner.stage(batches)
        seconds = time.monotonic() - began - sample.held_seconds
        return _Staged(staged, sample.keys, float(version), seconds)

    def _time_fields(self) -> dict[str, float]:
        now, before = runtime.current().time_use(), self._last_record
        share = self._batch_wait / max(now.elapsed - before.elapsed, 1e-9)
        self._batch_wait, self._last_record = 0.0, now
        return {**self._time_shares.since_last(), "batch_wait_share": round(min(share, 1.0), 3)}
