"""The compiled loop: acting, stepping, recording and updating in one call on the trainer's devices.

What it does next depends only on its table: it learns if a sample is due, and otherwise plays a block.
So a run is the same wherever its calls happen to end.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from mava_like.batch import Array, Batch, Nest
from mava_like.compute.compilation import compiled
from mava_like.compute.device_tables import make_table
from mava_like.compute.learner import (
    Learner,
    importance_weights,
    policy_lag,
    require_finite,
)
from mava_like.compute.scan import Collector, Totals
from mava_like.errors import FatalError
from mava_like.replay.saved import Part
from mava_like.rollout.query import Counts, pack_context
from mava_like.rollout.spec import RolloutSpec, block_length
from mava_like.system import System, as_version

MAX_SAMPLES = 32  # That one call can keep the metrics of.
_MAX_RETURN_RECORDS = 64
_SAMPLE_SEED = np.array([2**31, 0], np.uint32)
NO_LIMIT = 2**30


class Progress(NamedTuple):
    """Counts since the start of a round, which ends when the weights are published."""

    steps: Any = 0
    episodes: Any = 0
    samples: Any = 0  # Each is `updates_per_call` trainer steps.


class Orders(NamedTuple):
    """How far a call may go."""

    limits: Progress  # The round ends at these.
    publish_at_step: Any  # It also ends with the first update from this step on.
    work: Any  # The call ends after so many blocks and samples together.
    first_record_step: Any  # Returns are recorded at this step, and then at the interval.
    key: Array
    context: Array  # At the start of the round.
    version: Any


class Update(NamedTuple):
    """What one sample's updates leave for the trainer's records."""

    metrics: dict[str, Array]  # [updates_per_call]
    progress: Progress  # Before them.
    lag: Array  # Of the first.


class Returns(NamedTuple):
    """What an executor's record holds."""

    progress: Progress
    totals: Totals  # Since the last record.


class _Log(NamedTuple):
    entries: Nest
    count: Array

    @classmethod
    def of(cls, entry: Nest, size: int) -> "_Log":
        return cls(
            jax.tree.map(lambda x: jnp.zeros((size, *x.shape), x.dtype), entry), jnp.int32(0)
        )

    def plus(self, entry: Nest, is_added: Array = True) -> "_Log":
        put = functools.partial(jax.lax.dynamic_update_index_in_dim, index=self.count, axis=0)
        return _Log(jax.tree.map(put, self.entries, entry), self.count + is_added)

    def read(self) -> list[Any]:
        leaves, structure = jax.tree.flatten(self.entries)
        return [
            jax.tree.unflatten(structure, [leaf[index] for leaf in leaves])
            for index in range(self.count)
        ]


class _Call(NamedTuple):
    progress: Progress
    work: Array
    is_round_over: Array
    unrecorded: Totals
    returns: _Log


class Report(NamedTuple):
    """What one call did."""

    progress: Progress
    is_round_over: bool
    work: int
    updates: list[Update]
    returns: list[Returns]


class CompiledLoop:
    """Holds the environments and the table on the learner's devices, which share the environments."""

    def __init__(
        self,
        system: System,
        spec: RolloutSpec,
        learner: Learner,
        num_envs: int,
        record_interval: int,
    ) -> None:
        self._system, self._spec, self._learner = system, spec, learner
        self._interval = min(record_interval, NO_LIMIT)
        length = block_length(spec.data, num_envs, not spec.is_in_lockstep)
        self._collector = Collector(system, spec, num_envs, length)
        self._table = make_table(spec, num_envs, length)
        self._by_env = NamedSharding(learner.everywhere.mesh, PartitionSpec("batch"))
        self._is_on_one_device = learner.everywhere.mesh.size == 1
        self._unrecorded = Totals.zero(spec.environment.scoring)
        self._call = compiled(self._run, donate_argnums=(1, 2))

    def start(self, seed: int, run_steps: float) -> None:
        def fresh(*arguments: Array) -> Nest:
            return self._placed(self._collector.start(*arguments), self._table.empty())

        start = compiled(fresh, "once")
        self._playing, self._contents = start(np.uint32(seed), np.float32(run_steps))

    def export_replay(self) -> Iterator[Part]:
        return self._table.export(self._contents)

    def restore_replay(self, parts: Iterator[Part]) -> None:
        contents = self._table.restored(self._contents, parts)
        self._contents = jax.device_put(contents, self._learner.everywhere)

    def orders(self, counts: Counts, limits: Progress, publish_at_step: float) -> Orders:
        """For a round that begins at these counts."""
        first_record_step = self._interval - counts["executor_steps"] % self._interval
        numbers = limits, publish_at_step, 1, first_record_step
        whole = jax.tree.map(lambda x: np.int32(min(np.ceil(x), NO_LIMIT)), numbers)
        key, version = self._learner.next_key(counts), as_version(counts["trainer_steps"])
        return Orders(*whole, key, pack_context(counts), version)  # type: ignore[call-arg]

    def run(self, progress: Progress, orders: Orders) -> Report:
        """Goes on with a round. After NaN, the learner's state stays as it was."""
        progress = Progress(*map(np.int32, progress))
        state, self._playing, self._contents, outputs = self._call(
            self._learner.state, self._playing, self._contents, progress, self._unrecorded, orders
        )
        call, updates, has_bad_priority = jax.device_get(outputs)
        call.unrecorded.require_finite()
        require_finite(updates.entries.metrics, "The update's")
        if has_bad_priority:
            raise FatalError("A priority is NaN, infinite or negative.")
        self._learner.state, self._unrecorded = state, call.unrecorded
        progress, is_over = Progress(*map(int, call.progress)), bool(call.is_round_over)
        return Report(progress, is_over, int(call.work), updates.read(), call.returns.read())

    def _run(
        self,
        state: Nest,
        playing: Nest,
        contents: Nest,
        progress: Progress,
        unrecorded: Totals,
        orders: Orders,
    ) -> Any:
        # Loops that may not run at all stand in for `cond`, which would copy the table.
        def may_work(call: _Call) -> Array:
            has_room = call.returns.count < _MAX_RETURN_RECORDS
            is_sound = call.unrecorded.is_finite.all()
            # At a limit the run will be stopped, so what is due must not wait for another call.
            has_time = (call.work < orders.work) | is_at_limit(call.progress)
            return ~call.is_round_over & has_time & has_room & is_sound

        def is_at_limit(progress: Progress) -> Array:
            limits = orders.limits
            return (progress.steps >= limits.steps) | (progress.episodes >= limits.episodes)

        def play(state: Nest, now: Nest) -> Nest:
            playing, contents, call = now
            context, version = self._context(orders, call.progress)
            params = self._system.policy(state)
            playing, rows, upcoming, totals = self._collector.block(
                playing, params, context, version
            )
            playing, contents = self._placed(playing, self._table.add(contents, rows, upcoming))
            return playing, contents, self._counted(call, totals, orders)

        def learn(now: Nest) -> Nest:
            state, contents, call, updates, is_bad = now
            state, contents, update, priorities = learn_once(state, contents, call.progress, orders)
            if priorities is not None and self._spec.table.kind.prioritized:
                is_bad |= ~jnp.all(jnp.isfinite(priorities) & (priorities >= 0))
            progress = call.progress._replace(samples=call.progress.samples + 1)
            is_over = (progress.samples >= orders.limits.samples) | (
                progress.steps >= orders.publish_at_step
            )
            call = call._replace(progress=progress, work=call.work + 1, is_round_over=is_over)
            return state, contents, call, updates.plus(update), is_bad

        def cycle(now: Nest) -> Nest:
            state, playing, contents, call, *logged = now
            playing, contents, call = jax.lax.while_loop(
                lambda x: may_work(x[2]) & ~self._table.is_due(x[1]) & ~is_at_limit(x[2].progress),
                functools.partial(play, state),
                (playing, contents, call),
            )
            state, contents, call, *logged = jax.lax.while_loop(
                lambda x: may_work(x[2]) & self._table.is_due(x[1]),
                learn,
                (state, contents, call, *logged),
            )
            is_stuck = is_at_limit(call.progress) & ~self._table.is_due(contents)
            return (
                state,
                playing,
                contents,
                call._replace(is_round_over=call.is_round_over | is_stuck),
                *logged,
            )

        learn_once = jax.jit(self._learn)  # So that finding its shapes costs no second trace.
        update = jax.eval_shape(learn_once, state, contents, progress, orders)[2]
        returns = _Log.of(Returns(progress, unrecorded), _MAX_RETURN_RECORDS)
        call = _Call(progress, jnp.int32(0), jnp.bool_(False), unrecorded, returns)
        start = state, playing, contents, call, _Log.of(update, MAX_SAMPLES), jnp.bool_(False)
        state, playing, contents, *outputs = jax.lax.while_loop(
            lambda x: may_work(x[3]), cycle, start
        )
        state = jax.lax.with_sharding_constraint(state, self._learner.everywhere)
        return state, *self._placed(playing, contents), outputs

    def _counted(self, call: _Call, block: Totals, orders: Orders) -> _Call:
        """Adds a block, and makes a record of returns if it passed a multiple of the interval."""
        steps, episodes, samples = call.progress
        progress = Progress(steps + block.steps, episodes + block.scores.episodes, samples)
        unrecorded = call.unrecorded.plus(block)
        has_passed = (progress.steps - orders.first_record_step) % self._interval < block.steps
        is_recorded = has_passed & (unrecorded.scores.episodes > 0)
        returns = call.returns.plus(Returns(progress, unrecorded), is_recorded)
        sums = jax.tree.map(lambda x: jnp.where(is_recorded, 0, x), unrecorded[:2])
        unrecorded = Totals(sums[0], sums[1], unrecorded.is_finite)
        return _Call(progress, call.work + 1, call.is_round_over, unrecorded, returns)

    def _learn(self, state: Nest, contents: Nest, progress: Progress, orders: Orders) -> Any:
        data, (context, version) = self._spec.data, self._context(orders, progress)
        key = orders.key.at[1].add((version - orders.version).astype(jnp.uint32))
        contents, batch, places = self._table.sample(contents, key + _SAMPLE_SEED)
        shape = data.updates_per_call, data.batch_size
        batches: Batch = jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), batch)
        batches = batches._replace(weight=importance_weights(batches.weight, data))
        if not self._is_on_one_device:
            batches = jax.lax.with_sharding_constraint(batches, self._learner.split)
        state, (metrics, priorities) = self._learner.run_updates(state, batches, key, context)
        metrics = {name: x.astype(jnp.float32).ravel() for name, x in metrics.items()}
        lag = policy_lag(batch, self._spec.table.kind, version, jnp)
        contents = self._table.reprioritized(contents, places, priorities)
        return state, contents, Update(metrics, progress, lag), priorities

    def _context(self, orders: Orders, progress: Progress) -> tuple[Array, Array]:
        """Returns the context as it stands, and the version of the weights."""
        updates = progress.samples * self._spec.data.updates_per_call
        since = jnp.stack([progress.steps, updates, 0, 0]).astype(jnp.float32)
        return orders.context + since, orders.version + updates

    def _placed(self, playing: Nest, contents: Nest) -> tuple[Nest, Nest]:
        everywhere = self._learner.everywhere
        if self._is_on_one_device:
            return jax.lax.with_sharding_constraint((playing, contents), everywhere)
        shardings = jax.tree.map(lambda _: self._by_env, playing)
        shardings = shardings[0]._replace(key=everywhere), shardings[1]
        playing = jax.lax.with_sharding_constraint(playing, shardings)
        return playing, jax.lax.with_sharding_constraint(contents, everywhere)
