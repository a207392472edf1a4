"""The trainer: one loop for every system."""

import math
import time
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import numpy as np

from mava_like.batch import Batch
from mava_like.compilation import node_devices
from mava_like.graph import context
from mava_like.graph.handle import with_deadline
from mava_like.learner import Learner, named_arrays, require_finite
from mava_like.nodes.counter import Tally, rest_at_limit
from mava_like.nodes.setup import Setup, derive_seed
from mava_like.nodes.shares import Shares
from mava_like.nodes.variables import Variable
from mava_like.replay.table import Sample
from mava_like.system import System


class _Staged(NamedTuple):
    batches: Batch  # [updates_per_call, B, ...], on the devices.
    keys: np.ndarray
    data_version: float
    fetch_seconds: float  # From when replay could give the batches.


class Trainer:
    def __init__(
        self,
        system: System,
        setup: Setup,
        *,
        variable_source: Any,
        replay: Any,
        counter: Any,
        checkpointer: Any,
        metrics: Any,
        services: Mapping[str, Any],
        num_devices: int,
        log_interval: int,
        eval_interval: int | None,
        checkpoint_seconds: float,
        limits: dict[str, float],
    ) -> None:
        self._setup = setup
        self._variables, self._replay, self._metrics = variable_source, replay, metrics
        # A large checkpoint takes as long as it takes. The checkpointer is watched for stalls.
        self._checkpointer = with_deadline(checkpointer, math.inf)
        self._log_interval = log_interval
        self._limits = limits
        self._eval_interval = eval_interval
        self._checkpoint_seconds = checkpoint_seconds
        self._tally = Tally(counter)
        self._learner = Learner(system, derive_seed(setup.seed), num_devices)
        context.show_status(device=node_devices()[0].device_kind)
        self._learner.initialize(self._checkpointer.restored_state())
        self._counts = self._tally.add()
        self._next_eval_step = self._first_eval_step()
        self._next_checkpoint = time.monotonic() + checkpoint_seconds
        self._prefetch: Future[_Staged | None] | None = None
        self._shares = Shares(services)
        self._batch_wait, self._last_record = 0.0, context.current().time_use()
        self._is_compiled = False
        self._publish()

    def step(self) -> None:
        rest_at_limit(self._counts, self._limits)
        if not self._is_compiled:  # Meanwhile, the executors collect the first batch.
            self._learner.prepare(self._learner.stage(self._unpack(self._blank_sample())))
            self._is_compiled = True
        asked = time.monotonic()
        staged = context.wait_until(self._take_batches)
        self._batch_wait += min(time.monotonic() - asked, staged.fetch_seconds)
        self._prefetch = context.current().submit(self._stage_batches)
        began, steps_before = time.monotonic(), int(self._counts["trainer_steps"])
        metrics, priorities = self._learner.update(staged.batches, self._counts)
        self._counts = self._tally.add(
            trainer_steps=self._setup.data.updates_per_call,
            trainer_walltime=time.monotonic() - began,
        )
        self._log(steps_before, metrics, staged.data_version)
        has_room = self._publish()
        self._replay.finish_sample(staged.keys, None if priorities is None else priorities.ravel())
        if time.monotonic() >= self._next_checkpoint:
            self._checkpointer.save(*self._snapshot())
            self._next_checkpoint = time.monotonic() + self._checkpoint_seconds
        if not has_room:
            context.wait_until(self._variables.has_room)

    def close(self) -> None:
        self._checkpointer.keep_for_last(*self._snapshot())
        self._counts = self._tally.add()
        self._publish()

    def _take_batches(self) -> _Staged | None:
        prefetch, self._prefetch = self._prefetch, None
        staged = context.current().result_of(prefetch) if prefetch else None
        return staged or self._stage_batches()

    def _stage_batches(self) -> _Staged | None:
        began = time.monotonic()
        sample = self._replay.sample()
        if sample is None:
            return None
        data, batches = self._setup.data, self._unpack(sample)
        versions = batches.version[batches.valid]
        # Replay is old on purpose, so there the newest data shows whether weights arrive.
        summary = np.mean if data.kind == "queue" else np.max
        version = summary(versions) if versions.size else self._counts["trainer_steps"]
        staged = self._learner.stage(batches)
        seconds = time.monotonic() - began - sample.held_seconds
        return _Staged(staged, sample.keys, float(version), seconds)

    def _blank_sample(self) -> Sample:
        count = self._setup.data.updates_per_call * self._setup.data.batch_size
        items = np.zeros((count, self._setup.layout.item_bytes), np.uint8)
        return Sample(items, np.zeros(count), np.ones(count))

    def _unpack(self, sample: Sample) -> Batch:
        data = self._setup.data
        shape = data.updates_per_call, data.batch_size
        weight = sample.probabilities.reshape(shape) ** -data.importance_exponent
        weight = (weight / weight.max(axis=1, keepdims=True)).astype(np.float32)
        return self._setup.layout.unpack(sample.items.reshape(*shape, -1), weight)

    def _publish(self) -> bool:
        policy, version = self._learner.policy(), int(self._counts["trainer_steps"])
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(policy)):
            require_finite(named_arrays(policy), "The policy's")
        due = range(0)
        if self._eval_interval:
            end = int(self._counts["executor_steps"]) + 1
            due = range(self._next_eval_step, end, self._eval_interval)
            self._next_eval_step += len(due) * self._eval_interval
        context.show_status(policy_version=version)
        return self._variables.publish(Variable(policy, version, self._counts), list(due))

    def _first_eval_step(self) -> int:
        if not (interval := self._eval_interval):
            return 0
        # After a resume, this includes the multiples that were due but not yet scored.
        scored = self._metrics.last_eval_step()
        after = int(self._counts["executor_steps"]) - 1 if scored is None else scored
        return (after // interval + 1) * interval

    def _log(self, steps_before: int, metrics: dict[str, np.ndarray], data_version: float) -> None:
        for offset in range(self._setup.data.updates_per_call):
            step = steps_before + offset + 1
            if step % self._log_interval == 0:
                values = {name: float(series[offset]) for name, series in metrics.items()}
                values["policy_lag"] = step - 1 - data_version
                values |= self._time_shares()
                self._metrics.write(
                    "trainer", {**self._counts, "trainer_steps": step}, step, values
                )

    def _time_shares(self) -> dict[str, float]:
        now, before = context.current().time_use(), self._last_record
        share = self._batch_wait / max(now.elapsed - before.elapsed, 1e-9)
        self._batch_wait, self._last_record = 0.0, now
        return {**self._shares.since_last(), "batch_wait_share": round(min(share, 1.0), 3)}

    def _snapshot(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], int]:
        state = named_arrays(jax.device_get(self._learner.state))
        require_finite(state, "The learner's")
        return state, named_arrays(self._learner.policy()), int(self._counts["trainer_steps"])
