"""What every trainer does besides updating: it restores, publishes, records and saves."""

import dataclasses
import math
import time
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from mava_like.compute.compilation import node_devices
from mava_like.compute.learner import Learner, named_arrays, require_finite
from mava_like.graph import runtime
from mava_like.graph.handle import with_deadline
from mava_like.nodes import interfaces
from mava_like.nodes.counter import CounterClient
from mava_like.nodes.evaluation_schedule import EvaluationSchedule
from mava_like.nodes.time_shares import TimeShares
from mava_like.nodes.variables import Variable
from mava_like.rollout.query import Counts
from mava_like.rollout.spec import RolloutSpec, derive_seed
from mava_like.runs.arrays import Arrays
from mava_like.runs.checkpoints import next_multiple
from mava_like.system import System


@dataclasses.dataclass(eq=False)
class TrainingNode:
    """Holds the learner. A subclass's `step` gets the data and updates."""

    system: System
    spec: RolloutSpec
    counter: interfaces.CounterHandle
    metrics: interfaces.MetricsHandle
    variable_source: interfaces.VariableSourceHandle
    checkpointer: interfaces.CheckpointerHandle
    services: Mapping[str, object]
    num_devices: int
    log_interval: int
    eval_interval: int | None
    checkpoint_seconds: float
    limits: dict[str, float]
    snapshot_interval: int | None
    warm_start: Arrays
    team: str  # Empty in a run without teams.
    pool: interfaces.PoolHandle | None

    def __post_init__(self) -> None:
        # A large checkpoint takes as long as it takes. The checkpointer is watched for stalls.
        self.checkpointer = with_deadline(self.checkpointer, math.inf)
        services = self.variable_source, self.counter, self.metrics
        self._schedule = EvaluationSchedule(self.eval_interval, *services)
        self._counter_client = CounterClient(self.counter, self.team)
        seed = derive_seed(self.spec.seed)
        self._learner = Learner(self.system, seed, self.num_devices, self.spec.max_steps)
        runtime.show_status(device=node_devices()[0].device_kind)
        # A service of the user's own, which knows no teams, is not asked to take one.
        self._of_team = (self.team,) if self.team else ()
        self._next_opponent = 0
        self._learner.initialize(self.checkpointer.restored_state(*self._of_team), self.warm_start)
        self._counts = self._counter_client.add()
        self._next_snapshot = next_multiple(self._counts["executor_steps"], self.snapshot_interval)
        self._next_checkpoint = time.monotonic() + self.checkpoint_seconds
        self._has_handed_in = False  # Its part of a checkpoint that still lacks another team's.
        self._time_shares = TimeShares(self.services)
        self._publish()

    def close(self) -> None:
        self.checkpointer.keep_for_last(*self._to_save(), *self._of_team)
        self._counts = self._counter_client.add()
        self._publish()

    def _save_if_due(self) -> None:
        """A team also joins the checkpoint that another team has begun. It does not wait here."""
        if not self._is_saved():
            return
        is_due = time.monotonic() >= self._next_checkpoint
        if is_due or (self.team and self.checkpointer.is_collecting()):
            self.checkpointer.save(*self._to_save(), *self._of_team)
            self._has_handed_in = bool(self.team)
            self._next_checkpoint = time.monotonic() + self.checkpoint_seconds

    def _is_saved(self) -> bool:
        """Whether the trainer may update: a team must stay as it is until all teams are saved."""
        if self._has_handed_in and self.checkpointer.has_saved(self.team):
            self._has_handed_in = False
            self._next_checkpoint = time.monotonic() + self.checkpoint_seconds
        return not self._has_handed_in

    def _publish(self) -> bool:
        policy, version = self._learner.policy(), int(self._counts["trainer_steps"])
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(policy)):
            require_finite(named_arrays(policy), "The policy's")
        if (steps := self._counts["executor_steps"]) >= self._next_snapshot:
            self.checkpointer.keep_snapshot(named_arrays(policy), self._counts, self.team)
            self._next_snapshot = next_multiple(steps, self.snapshot_interval)
        if self.pool and steps >= self._next_opponent:
            self._next_opponent = self.pool.add(int(steps), named_arrays(policy))
        due = self._schedule.steps_reached(self._counts)
        runtime.show_status(policy_version=version)
        return self.variable_source.publish(
            Variable(policy, version, self._counts), due, *self._of_team
        )

    def _records(
        self, before: Counts, metrics: Mapping[str, np.ndarray], lag: float
    ) -> Iterator[tuple[str, Counts, int, dict[str, Any]]]:
        """Yields the records that are due of one call's updates, given the counts before them."""
        for offset in range(self.spec.data.updates_per_call):
            if (step := int(before["trainer_steps"]) + offset + 1) % self.log_interval == 0:
                values = {name: float(series[offset].item()) for name, series in metrics.items()}
                values["policy_lag"] = float(lag) + offset
                team = {"team": self.team} if self.team else {}
                yield "trainer", {**before, "trainer_steps": step}, step, {**values, **team}

    def _to_save(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], int]:
        state = named_arrays(jax.device_get(self._learner.state))
        require_finite(state, "The learner's")
        return state, named_arrays(self._learner.policy()), int(self._counts["trainer_steps"])
