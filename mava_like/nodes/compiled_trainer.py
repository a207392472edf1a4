"""The trainer of a run without executors, which steps the environments inside its compiled call."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from mava_like.compute.loop import CompiledLoop, Cycle
from mava_like.compute.players import on_device
from mava_like.envs.episodes import ScoreSums
from mava_like.graph import runtime
from mava_like.nodes.counter import rest_at_limit
from mava_like.nodes.executor import executor_record
from mava_like.nodes.matchmaking import PastOpponents
from mava_like.nodes.training_node import Record, TrainingNode
from mava_like.rollout.query import Counts, trainer_steps, with_trainer_steps
from mava_like.rollout.spec import node_seed
from mava_like.runs.checkpoints import ENVIRONMENTS
from mava_like.runs.replay_parts import part_name
from mava_like.schedules import steps_of

_CALL_SECONDS = 0.4  # The aim. Only between calls can the node notice a stop.


@dataclasses.dataclass(eq=False)
class CompiledTrainer(TrainingNode):
    """Plays and learns in rounds, and publishes after each. It writes the executors' records too.

    A round ends after a fixed number of cycles, or at a step whose weights are wanted.
    """

    num_envs: int
    block_length: int
    executor_log_interval: int
    checkpoint_replay: bool
    pauses: bool  # The run goes on after this launch, so its episodes must not be cut short.

    def __post_init__(self) -> None:
        self._game, self._cycles_per_call = self.training.spec.game, 2
        self._roster = on_device(self._game.rosters[0])
        self._unrecorded = self._game.scoring.no_episodes()
        self._cycles_left, self._has_started = 0, False
        super().__post_init__()
        self._published_steps = self._counts["trainer_steps"]
        sizes = self.num_envs, self.block_length
        self._loop = CompiledLoop(self.training.spec, self._learners, *sizes, self.training.code)
        self._past = PastOpponents(self.training.pool, self._game, self._loop.policy)

    def step(self) -> None:
        rest_at_limit(self._counts, self.training.limits)
        if not self._has_started:
            self._start()
        if not self._cycles_left:
            self._cycles_left = self._loop.round_cycles
            self._roster = self._past.refreshed(self._roster, [self._loop], self._counts)
        wanted = min(self._schedule.next_step(), self._next_snapshot, self._next_opponent)
        most = self._cycles_left, self._cycles_per_call, self._before_call()
        cycles = min(*most, self._cycles_until(wanted))
        cycles = self._run(cycles)
        is_wanted, has_room = steps_of(self._counts) >= wanted, True
        self._cycles_left = 0 if is_wanted else self._cycles_left - cycles
        has_learned = self._counts["trainer_steps"] > self._published_steps
        if is_wanted or (has_learned and not self._cycles_left):
            has_room, self._published_steps = self._publish(), self._counts["trainer_steps"]
        self._save_if_due()
        if not has_room:
            runtime.wait_until(self.training.variable_source.has_room)

    def close(self) -> None:
        if self.pauses and self._has_started:
            self._checkpointer.hold_part(ENVIRONMENTS, self._loop.export_environments())
        super().close()
        self._loop.close()

    def _before_call(self) -> int:
        """Returns the most cycles that the tables are ready for."""
        return self._loop.round_cycles

    def _start(self) -> None:
        self._roster = self._past.refreshed(self._roster, [], self._counts)
        spec = self.training.spec
        seed = node_seed(spec.seed, self._counts["executor_steps"])
        self._loop.start(seed, self._counts, self._roster)
        if saved := self._checkpointer.restored_environments():
            self._loop.restore_environments(saved)
        for name in self._learners if self.checkpoint_replay else ():
            table = spec.learners[name].table
            parts = iter(functools.partial(self._checkpointer.next_replay_part, name, table), None)
            if not table.kind.reads_once and (first := next(parts, None)):
                self._loop.restore_replay(name, itertools.chain([first], parts))
        self._has_started = True

    def _cycles_until(self, wanted_step: float) -> int:
        """The most cycles of which only the last can reach this step, or a limit."""
        loop, limits = self._loop, self.training.limits
        updates = {n: loop.slots[n] * x.data.updates_per_call for n, x in self.systems.items()}
        steps = dict.fromkeys(("executor_steps", "executor_episodes"), loop.max_steps)
        axis = "executor_steps" if loop.max_steps else "trainer_steps"
        ends = limits | {axis: min(limits.get(axis, math.inf), wanted_step)}
        return min(
            max(math.ceil(min((ends.get(name, math.inf) - self._counts[name]) / most, 2**30)), 1)
            for name, most in with_trainer_steps(steps, updates).items()
            if most
        )

    def _run(self, wanted: int) -> int:
        """Returns how many of the wanted cycles were run."""
        limits, node = self.training.limits, runtime.current()
        counts, records, began = dict(self._counts), list[Record](), node.time_use().elapsed

        def call(cycles: int) -> int:
            updates_left = limits.get("trainer_steps", math.inf) - counts["trainer_steps"]
            log = self._loop.run(cycles, counts, updates_left, self._roster)
            records.extend(self._taken_in(log, counts))
            node.heartbeat()
            return len(log.totals.steps)

        cycles = call(wanted)
        # Counting a limit stops the run, so the samples that are due there come first.
        while self._loop.is_due and _are_only_steps_at_limit(counts, limits):
            call(1)
        seconds = node.time_use().elapsed - began  # Without any compilation.
        suited = cycles / max(seconds, 1e-3) * _CALL_SECONDS
        self._cycles_per_call = int(min(max(suited, 1), 8 * self._cycles_per_call))
        self._write(records)
        added = {name: count - self._counts[name] for name, count in counts.items()}
        self._counts = self._counter_client.add(**added | {"trainer_walltime": seconds})
        return cycles

    def _taken_in(self, log: Cycle, counts: dict[str, float]) -> Iterator[Record]:
        """Adds the cycles to `counts`, and yields the records that fall due."""
        done = {name: trainer_steps(counts, name) for name in self._learners}
        for cycle, steps in enumerate(log.totals.steps.tolist()):
            scores = ScoreSums(*(part[cycle] for part in log.totals.scores))
            counts["executor_steps"] += steps
            counts["executor_episodes"] += int(scores.episodes)
            self._unrecorded = self._unrecorded.plus(scores)
            has_passed = counts["executor_steps"] % self.executor_log_interval < steps
            if has_passed and self._unrecorded.episodes:
                values = executor_record(self._game, self._unrecorded, counts, 0, 0)
                yield "executor", _steps_in(counts, sum(done.values())), sum(done.values()), values
                self._unrecorded = self._game.scoring.no_episodes()
            for name, slots in log.slots.items():
                for slot in np.flatnonzero(slots.is_used[cycle]):
                    metrics = {field: x[cycle, slot] for field, x in slots.metrics.items()}
                    before = _steps_in(counts, done[name])
                    yield from self._records(name, before, metrics, slots.lag[cycle, slot])
                    done[name] += self.systems[name].data.updates_per_call
        counts |= with_trainer_steps({}, done)

    def _write(self, records: list[Record]) -> None:
        if records:
            shares = self._time_shares.since_last()
            own = {name: shares[name] for name in ("working_share", "waiting_share")}
            for index, (source, _, _, values) in enumerate(records):
                values |= shares if index == len(records) - 1 else own
                values |= {"batch_wait_share": 0.0} if source == "trainer" else {}
            self.training.metrics.write_many(records)

    def _to_save(self, name: str) -> Any:
        if self.checkpoint_replay and self._has_started:
            for number, part in enumerate(self._loop.export_replay(name)):
                self._checkpointer.hold_part(part_name(name, number), part)
        return super()._to_save(name)


def _are_only_steps_at_limit(counts: Counts, limits: Counts) -> bool:
    reached = {name for name, limit in limits.items() if counts.get(name, 0) >= limit}
    return bool(reached) and reached <= {"executor_steps", "executor_episodes"}


def _steps_in(counts: Counts, updates: int) -> Counts:
    return {"executor_steps": counts["executor_steps"], "trainer_steps": updates}
