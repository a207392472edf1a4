"""The trainer: one loop for every system."""

import dataclasses
import math
import time
from collections.abc import Mapping
from concurrent.futures import Future
from typing import NamedTuple

import jax
import numpy as np

from mava_like.batch import Batch
from mava_like.compute.compilation import node_devices
from mava_like.compute.learner import Learner, named_arrays, require_finite
from mava_like.graph import runtime
from mava_like.graph.handle import with_deadline
from mava_like.nodes import interfaces
from mava_like.nodes.counter import CounterClient, rest_at_limit
from mava_like.nodes.evaluation_schedule import EvaluationSchedule
from mava_like.nodes.time_shares import TimeShares
from mava_like.nodes.variables import Variable
from mava_like.replay.table import Sample
from mava_like.rollout.spec import RolloutSpec, derive_seed
from mava_like.system import System


class _Staged(NamedTuple):
    batches: Batch  # [updates_per_call, B, ...], on the devices.
    keys: np.ndarray
    data_version: float
    fetch_seconds: float  # From when replay could give the batches.


@dataclasses.dataclass(eq=False)
class Trainer:
    """Takes batches from replay, updates the system, and publishes and saves its weights."""

    system: System
    spec: RolloutSpec
    counter: interfaces.CounterHandle
    metrics: interfaces.MetricsHandle
    variable_source: interfaces.VariableSourceHandle
    replay: interfaces.ReplayHandle
    checkpointer: interfaces.CheckpointerHandle
    services: Mapping[str, object]
    num_devices: int
    log_interval: int
    eval_interval: int | None
    checkpoint_seconds: float
    limits: dict[str, float]

    def __post_init__(self) -> None:
        # A large checkpoint takes as long as it takes. The checkpointer is watched for stalls.
        self.checkpointer = with_deadline(self.checkpointer, math.inf)
        services = self.variable_source, self.counter, self.metrics
        self._schedule = EvaluationSchedule(self.eval_interval, *services)
        self._counter_client = CounterClient(self.counter)
        self._learner = Learner(self.system, derive_seed(self.spec.seed), self.num_devices)
        runtime.show_status(device=node_devices()[0].device_kind)
        self._learner.initialize(self.checkpointer.restored_state())
        self._counts = self._counter_client.add()
        self._next_checkpoint = time.monotonic() + self.checkpoint_seconds
        self._prefetch: Future[_Staged | None] | None = None
        self._time_shares = TimeShares(self.services)
        self._batch_wait, self._last_record = 0.0, runtime.current().time_use()
        self._is_compiled = False
        self._publish()

    def step(self) -> None:
        rest_at_limit(self._counts, self.limits)
        if not self._is_compiled:  # Meanwhile, the executors collect the first batch.
            self._learner.prepare(self._learner.stage(self._unpack(self._blank_sample())))
            self._is_compiled = True
        asked = time.monotonic()
        staged = runtime.wait_until(self._take_batches)
        self._batch_wait += min(time.monotonic() - asked, staged.fetch_seconds)
        self._prefetch = runtime.current().submit(self._stage_batches)
        began, steps_before = time.monotonic(), int(self._counts["trainer_steps"])
        metrics, priorities = self._learner.update(staged.batches, self._counts)
        self._counts = self._counter_client.add(
            trainer_steps=self.spec.data.updates_per_call,
            trainer_walltime=time.monotonic() - began,
        )
        self._log(steps_before, metrics, staged.data_version)
        has_room = self._publish()
        self.replay.finish_sample(staged.keys, None if priorities is None else priorities.ravel())
        if time.monotonic() >= self._next_checkpoint:
            self.checkpointer.save(*self._snapshot())
            self._next_checkpoint = time.monotonic() + self.checkpoint_seconds
        if not has_room:
            runtime.wait_until(self.variable_source.has_room)

    def close(self) -> None:
        self.checkpointer.keep_for_last(*self._snapshot())
        self._counts = self._counter_client.add()
        self._publish()

    def _take_batches(self) -> _Staged | None:
        prefetch, self._prefetch = self._prefetch, None
        staged = runtime.current().result_of(prefetch) if prefetch else None
        return staged or self._stage_batches()

    def _stage_batches(self) -> _Staged | None:
        began = time.monotonic()
        sample = self.replay.sample()
        if sample is None:
            return None
        batches = self._unpack(sample)
        versions = batches.version[batches.valid]
        # Replay is old on purpose, so there the newest data shows whether weights arrive.
        summary = np.mean if self.spec.table.kind.on_policy else np.max
        version = summary(versions) if versions.size else self._counts["trainer_steps"]
        staged = self._learner.stage(batches)
        seconds = time.monotonic() - began - sample.held_seconds
        return _Staged(staged, sample.keys, float(version), seconds)

    def _blank_sample(self) -> Sample:
        count = self.spec.table.sample_size
        items = np.zeros((count, self.spec.layout.item_bytes), np.uint8)
        return Sample(items, np.zeros(count), np.ones(count))

    def _unpack(self, sample: Sample) -> Batch:
        data = self.spec.data
        shape = data.updates_per_call, data.batch_size
        weight = sample.probabilities.reshape(shape) ** -data.importance_exponent
        weight = (weight / weight.max(axis=1, keepdims=True)).astype(np.float32)
        return self.spec.layout.unpack(sample.items.reshape(*shape, -1), weight)

    def _publish(self) -> bool:
        policy, version = self._learner.policy(), int(self._counts["trainer_steps"])
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(policy)):
            require_finite(named_arrays(policy), "The policy's")
        due = self._schedule.steps_reached(self._counts)
        runtime.show_status(policy_version=version)
        return self.variable_source.publish(Variable(policy, version, self._counts), due)

    def _log(self, steps_before: int, metrics: dict[str, np.ndarray], data_version: float) -> None:
        for offset in range(self.spec.data.updates_per_call):
            step = steps_before + offset + 1
            if step % self.log_interval == 0:
                values = {name: float(series[offset]) for name, series in metrics.items()}
                values["policy_lag"] = step - 1 - data_version
                values |= self._time_fields()
                self.metrics.write("trainer", self._counts | {"trainer_steps": step}, step, values)

    def _time_fields(self) -> dict[str, float]:
        now, before = runtime.current().time_use(), self._last_record
        share = self._batch_wait / max(now.elapsed - before.elapsed, 1e-9)
        self._batch_wait, self._last_record = 0.0, now
        return {**self._time_shares.since_last(), "batch_wait_share": round(min(share, 1.0), 3)}

    def _snapshot(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], int]:
        state = named_arrays(jax.device_get(self._learner.state))
        require_finite(state, "The learner's")
        return state, named_arrays(self._learner.policy()), int(self._counts["trainer_steps"])
