"""What every trainer does besides updating: it restores, publishes, records and saves."""

import dataclasses
import math
import time
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from mava_like.compute.acting import JointPolicy
from mava_like.compute.compilation import SharedCode, has_bfloat16, node_devices
from mava_like.compute.learner import Learner, named_arrays, require_finite
from mava_like.datasets.rows import RecordedRows
from mava_like.errors import FatalError, UsageError
from mava_like.graph import runtime
from mava_like.graph.handle import with_deadline
from mava_like.nodes.checkpointer import Checkpointer
from mava_like.nodes.counter import Counter, CounterClient
from mava_like.nodes.evaluation_schedule import EvaluationSchedule
from mava_like.nodes.metrics import Metrics
from mava_like.nodes.time_shares import TimeShares
from mava_like.nodes.variable import Variable
from mava_like.nodes.variables import POLICY, VariableSource
from mava_like.replay.row_table import RowTable
from mava_like.rollout.query import (
    LONE,
    Counts,
    counts_of_learner,
    trainer_steps,
    with_trainer_steps,
)
from mava_like.rollout.spec import RunSpec, derive_seed
from mava_like.runs.arrays import Arrays, under
from mava_like.runs.checkpoints import next_multiple
from mava_like.runs.past_policies import PastPolicies
from mava_like.schedules import steps_of
from mava_like.system import System

Record = tuple[str, Counts, int, dict[str, Any]]  # The arguments of `Metrics.write`.


@dataclasses.dataclass(frozen=True)
class Training:
    """What all of a run's trainers are given."""

    spec: RunSpec
    counter: Counter
    metrics: Metrics
    variable_source: VariableSource
    checkpointer: Checkpointer
    pool: PastPolicies | None
    num_devices: int
    in_bfloat16: bool
    log_intervals: Mapping[str, int]  # By learner.
    eval_interval: int | None
    snapshot_interval: int | None
    checkpoint_seconds: float
    limits: dict[str, float]
    warm_start: Arrays
    code: SharedCode
    demonstrations: Mapping[str, RecordedRows]  # By learner.


@dataclasses.dataclass(eq=False)
class TrainingNode:
    """Holds some of the run's learners. A subclass's `step` gets the data and updates."""

    systems: Mapping[str, System]
    training: Training
    services: Mapping[str, object]  # Those whose shares of time its records hold.

    def __post_init__(self) -> None:
        run = self.training
        # A large checkpoint takes as long as it takes. The checkpointer is watched for stalls.
        self._checkpointer = with_deadline(run.checkpointer, math.inf)
        # Of several trainers, only one marks the weights that are to be evaluated.
        interval = run.eval_interval if run.spec.pacesetter in self.systems else None
        self._schedule = EvaluationSchedule(interval, run.variable_source, run.counter, run.metrics)
        self._counter_client = CounterClient(run.counter)
        self._has_peers = len(self.systems) < len(run.spec.learners)
        self._learners: dict[str, Learner] = {}
        in_bfloat16 = run.in_bfloat16 and run.code.once("bfloat16", has_bfloat16)
        for name, system in self.systems.items():
            seed = derive_seed(run.spec.learners[name].seed)
            self._learners[name] = learner = Learner(system, seed, run.num_devices, in_bfloat16)
            arrays = self._checkpointer.restored_state(name), under(run.warm_start, name)
            learner.initialize(*arrays, run.code, JointPolicy(self.systems).context({}), name)
            if rows := run.demonstrations.get(name):
                table = self._recorded_table("demonstrations", name, rows, 0)
                learner.mix_in(run.spec.learners[name], table, run.code, name)
        runtime.show_status(device=node_devices()[0].device_kind)
        self._count({})
        self._next_snapshot = next_multiple(steps_of(self._counts), run.snapshot_interval)
        self._next_opponent = 0 if run.pool else math.inf
        self._next_checkpoint = time.monotonic() + run.checkpoint_seconds
        self._has_handed_in = False  # Its part of a checkpoint that still lacks another trainer's.
        self._time_shares = TimeShares(self.services)
        self._publish()

    def close(self) -> None:
        for name in self._learners:
            self._checkpointer.keep_for_last(*self._to_save(name), name)
        self._count({})
        self._publish()

    def _recorded_table(self, flag: str, name: str, rows: RecordedRows, window: int) -> RowTable:
        """Data that fits in one window is read only once for all the mapped runs of a process."""
        spec, code = self.training.spec.learners[name], self.training.code

        def read() -> RowTable:
            carry = jax.device_get(self.systems[name].initial_carry())
            try:
                return rows.table(spec, carry, rows.window(window, spec.seed))
            except UsageError as error:
                raise FatalError(f"--{flag}: {error}") from None

        return code.once(f"{flag}/{name}", read) if rows.windows == 1 and code.is_shared else read()

    def _count(self, updates: Mapping[str, int], **others: float) -> None:
        updates = dict.fromkeys(self._learners, 0) | dict(updates)
        self._counts = self._counter_client.add(**with_trainer_steps(others, updates))

    def _save_if_due(self) -> None:
        """A trainer also joins the checkpoint that another has begun. It does not wait here."""
        if not self._is_saved():
            return
        is_due = time.monotonic() >= self._next_checkpoint
        if is_due or (self._has_peers and self._checkpointer.is_collecting()):
            for name in self._learners:
                self._checkpointer.save(*self._to_save(name), name)
            self._has_handed_in = self._has_peers
            self._next_checkpoint = time.monotonic() + self.training.checkpoint_seconds

    def _is_saved(self) -> bool:
        """Whether the trainer may update: a learner must stay as it is until all are saved."""
        if self._has_handed_in and all(map(self._checkpointer.has_saved, self._learners)):
            self._has_handed_in = False
            self._next_checkpoint = time.monotonic() + self.training.checkpoint_seconds
        return not self._has_handed_in

    def _publish(self) -> bool:
        """Returns whether the variable source has room for more weights to evaluate."""
        run, steps, has_room = self.training, steps_of(self._counts), True
        due = self._schedule.steps_reached(self._counts)
        for left, (name, learner) in enumerate(self._learners.items(), 1 - len(self._learners)):
            policy, counts = learner.policy(), counts_of_learner(self._counts, name)
            if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(policy)):
                require_finite(named_arrays(policy), "The policy's")
            if steps >= self._next_snapshot:
                self._checkpointer.keep_snapshot(named_arrays(policy), counts, name)
            variable = Variable(policy, int(counts["trainer_steps"]), counts)
            has_room = run.variable_source.publish(variable, [] if left else due, name)
        if steps >= self._next_snapshot:
            self._next_snapshot = next_multiple(steps, run.snapshot_interval)
        # The other teams' weights belong to a past policy too, and may not be there yet.
        joint = steps >= self._next_opponent and run.variable_source.fetch(POLICY, None)
        if run.pool and joint:
            self._next_opponent = run.pool.add(int(steps), named_arrays(joint.value))
        runtime.show_status(
            policy_version=sum(trainer_steps(self._counts, n) for n in self.systems)
        )
        return has_room

    def _records(
        self, learner: str, before: Counts, metrics: Mapping[str, np.ndarray], lag: float
    ) -> Iterator[Record]:
        """Yields the records that are due of one sample's updates, given the counts before them."""
        interval = self.training.log_intervals[learner]
        for offset in range(self.systems[learner].data.updates_per_call):
            if (step := int(before["trainer_steps"]) + offset + 1) % interval == 0:
                values = {name: float(series[offset].item()) for name, series in metrics.items()}
                if not self.training.spec.learners[learner].dataset:
                    values["policy_lag"] = float(lag) + offset
                team = {} if learner == LONE else {"team": learner}
                yield "trainer", {**before, "trainer_steps": step}, step, {**values, **team}

    def _to_save(self, name: str) -> tuple[Arrays, Arrays, int]:
        learner = self._learners[name]
        state = named_arrays(jax.device_get(learner.state))
        require_finite(state, "The learner's")
        return state, named_arrays(learner.policy()), trainer_steps(self._counts, name)
