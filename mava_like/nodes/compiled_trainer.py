"""The trainer of a run without executors, which steps the environments inside its compiled call."""

import dataclasses
import math
from typing import Any

import jax

from mava_like.compute.loop import MAX_SAMPLES, CompiledLoop, Orders, Progress, Report
from mava_like.graph import runtime
from mava_like.nodes.counter import rest_at_limit
from mava_like.nodes.executor import executor_record
from mava_like.nodes.saved_replay import restore_device_replay, save_device_replay
from mava_like.nodes.training_node import TrainingNode
from mava_like.rollout.query import Counts

_CALL_SECONDS = 0.4  # The aim. Only between calls can the node notice a stop.
# A round has about so many weights times rows. No clock sets its length, so that `inline` repeats.
_ROUND_WORK = 2e10


@dataclasses.dataclass(eq=False)
class CompiledTrainer(TrainingNode):
    """Plays and learns in rounds, and publishes after each. It writes the executors' records too."""

    num_envs: int
    executor_log_interval: int
    checkpoint_replay: bool

    def __post_init__(self) -> None:
        self._loop: CompiledLoop | None = None
        self._round: tuple[Counts, Orders, Progress] | None = None
        self._work_per_call = 2
        super().__post_init__()

    def step(self) -> None:
        if self._round is None:
            rest_at_limit(self._counts, self.limits)
        loop = self._loop = self._loop or self._start_loop()
        start, orders, before = self._round or self._new_round(loop)
        use = runtime.current().time_use()
        report = loop.run(before, orders._replace(work=orders.work * self._work_per_call))
        seconds = runtime.current().time_use().elapsed - use.elapsed  # Without any compilation.
        rate = report.work / max(seconds, 1e-3)
        self._work_per_call = int(min(max(rate * _CALL_SECONDS, 1), 8 * self._work_per_call, 2**20))
        self._write_records(start, report)
        self._counts = self._counter_client.add(
            executor_steps=report.progress.steps - before.steps,
            executor_episodes=report.progress.episodes - before.episodes,
            trainer_steps=len(report.updates) * self.spec.data.updates_per_call,
            trainer_walltime=seconds,
        )
        self._round = None if report.is_round_over else (start, orders, report.progress)
        has_room = self._publish() if report.is_round_over else True
        self._save_if_due()
        if not has_room:
            runtime.wait_until(self.variable_source.has_room)

    def _start_loop(self) -> CompiledLoop:
        sizes = self.num_envs, self.executor_log_interval
        loop = CompiledLoop(self.system, self.spec, self._learner, *sizes)
        steps = self._counts["executor_steps"]
        loop.start(self.spec.node_seed(steps), steps)
        if self.checkpoint_replay:
            restore_device_replay(
                self.checkpointer, self.team, self.spec.table, loop.restore_replay
            )
        return loop

    def _new_round(self, loop: CompiledLoop) -> tuple[Counts, Orders, Progress]:
        counts, data = self._counts, self.spec.data

        def left(name: str) -> float:
            return self.limits.get(name, math.inf) - counts[name]

        weights = sum(leaf.size for leaf in jax.tree.leaves(self._learner.state))
        rows = self.spec.table.sample_size * data.length * len(self.system.spec.agents)
        samples = min(max(_ROUND_WORK // max(weights * rows, 1), 1), MAX_SAMPLES)
        samples = min(samples, left("trainer_steps") / data.updates_per_call)
        limits = Progress(left("executor_steps"), left("executor_episodes"), samples)
        due = min(self._schedule.next_step(), self._next_snapshot) - counts["executor_steps"]
        return counts, loop.orders(counts, limits, due), Progress()

    def _write_records(self, start: Counts, report: Report) -> None:
        def counts_at(progress: Progress) -> dict[str, float]:
            updates = int(progress.samples) * self.spec.data.updates_per_call
            return {
                "executor_steps": start["executor_steps"] + int(progress.steps),
                "trainer_steps": start["trainer_steps"] + updates,
            }

        records: list[Any] = []
        for progress, totals in report.returns:
            counts = counts_at(progress)
            values = executor_record(self.spec.environment, totals.scores, counts, 0, 0)
            records.append(("executor", counts, int(counts["trainer_steps"]), values))
        for update in report.updates:
            records += self._records(counts_at(update.progress), update.metrics, update.lag)
        if records:
            records.sort(key=lambda each: (each[1]["executor_steps"], each[1]["trainer_steps"]))
            shares = self._time_shares.since_last()
            own = {name: shares[name] for name in ("working_share", "waiting_share")}
            for index, (source, _, _, values) in enumerate(records):
                values |= shares if index == len(records) - 1 else own
                values |= {"batch_wait_share": 0.0} if source == "trainer" else {}
            self.metrics.write_many(records)

    def _to_save(self) -> Any:
        if self.checkpoint_replay and self._loop:
            save_device_replay(self.checkpointer, self.team, self._loop.export_replay())
        return super()._to_save()
