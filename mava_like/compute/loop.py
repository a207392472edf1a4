"""The compiled loop: acting, stepping, recording and updating in one call on the trainer's devices.

A call repeats one fixed cycle: a block of play, and then a number of slots for each learner's
updates. A slot is used if the learner's table has a sample due, and the block is played if no table
has. The next move thus depends only on the tables, so a run is the same wherever its calls end.
With a dataset there is no play, and each cycle has one slot for each learner.
"""

import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from mava_like.batch import Array, Batch, Nest
from mava_like.compute import saved_play
from mava_like.compute.acting import JointPolicy
from mava_like.compute.compilation import SharedCode
from mava_like.compute.context import advanced, as_mapped, unpack_context
from mava_like.compute.device_tables import DatasetTable, make_table
from mava_like.compute.learner import (
    Learner,
    importance_weights,
    policy_lag,
    require_finite,
    update_key,
)
from mava_like.compute.scan import Collector, Totals, require_finite_fields, when
from mava_like.compute.stack import hold
from mava_like.errors import FatalError
from mava_like.replay.row_table import RowTable
from mava_like.replay.saved import Part
from mava_like.rollout.game import Roster
from mava_like.rollout.play import Playing
from mava_like.rollout.query import EXECUTOR_STEPS, FIRST_LEARNER, Counts
from mava_like.rollout.spec import LearnerSpec, RunSpec

# A round, after which the weights are published, has about so many weights times rows. No clock
# sets its length, so that `inline` repeats.
_ROUND_WORK, _MAX_ROUND_SAMPLES, _MAX_ROUND_CYCLES = 2e10, 32, 256
_SAMPLE_KEY = np.array([2**31, 0], np.uint32)


class Slot(NamedTuple):
    """What one sample's updates leave for the trainer's records."""

    is_used: Array
    metrics: dict[str, Array]  # [updates_per_call]
    lag: Array  # Of the first update.
    has_bad_priority: Array


class Cycle(NamedTuple):
    """What one cycle did. Those of a call are stacked."""

    totals: Totals
    slots: dict[str, Slot]  # By learner, each stacked.


class _State(NamedTuple):
    learners: dict[str, Nest]
    collecting: tuple[Playing, Nest]  # With the recorders' state.
    tables: dict[str, Nest]
    context: Array
    updates_left: Array
    demonstrations: dict[str, Nest]
    is_active: Array = True  # In a stack, the runs that have not asked for this call stand still.


class CompiledLoop:
    """Holds the environments and the tables on the learners' devices, which share the environments."""

    def __init__(
        self,
        spec: RunSpec,
        learners: Mapping[str, Learner],
        num_envs: int,
        length: int,
        code: SharedCode,
    ) -> None:
        self._specs, self._learners, self._code = spec.learners, learners, code
        self.policy = JointPolicy({name: each.system for name, each in learners.items()})
        self._is_offline = any(x.dataset for x in spec.learners.values())
        self._scoring = spec.game.scoring
        if not self._is_offline:
            self._collector = Collector(self.policy, spec, num_envs, length)
        self._tables = {n: make_table(x, num_envs, length) for n, x in spec.learners.items()}
        self._everywhere, self._num_envs = next(iter(learners.values())).everywhere, num_envs
        self.max_steps = 0 if self._is_offline else num_envs * length
        self.slots, self.round_cycles = {}, _MAX_ROUND_CYCLES
        for name, own in spec.learners.items():
            due = 1 if self._is_offline else _samples_due(own, self.max_steps)
            in_round = _samples_in_round(own, learners[name].state)
            self.slots[name] = min(math.ceil(due), in_round)
            self.round_cycles = min(self.round_cycles, max(int(in_round / due), 1))
        # Where each block is exactly one batch of every learner, a cycle has nothing to decide.
        self._is_regular = code.width == 1 and all(
            own.dataset
            or (
                own.table.kind.on_policy
                and own.is_in_lockstep
                and (own.table.sample_size, own.data.length) == (num_envs, length)
            )
            for own in spec.learners.values()
        )
        self.is_due = False  # Whether the last call left a sample for the next.
        self._held = hold(code, self._run)

    @property
    def playing(self) -> Playing:
        return self._held.get("collecting")[0]

    @playing.setter
    def playing(self, playing: Playing) -> None:
        self._held.put("collecting", (playing, self._held.get("collecting")[1]))

    def start(self, seed: int, counts: Counts, roster: Roster) -> None:
        def fresh(*arguments: Any) -> Nest:
            tables = {name: table.empty() for name, table in self._tables.items()}
            return self._placed(
                () if self._is_offline else self._collector.start(*arguments), tables
            )

        start = self._code.compiled("loop/start", fresh, "once")
        context, roster = self.policy.context(counts), roster._replace(weights={})
        collecting, tables = start(seed, context, roster)
        self._held.put("collecting", collecting)
        self._held.put("tables", tables)
        shown = {name: each.demonstrations for name, each in self._learners.items()}
        self._held.put("demonstrations", jax.tree.map(jnp.copy, shown))  # A call uses its copy up.

    def fill(self, learner: str, table: RowTable) -> None:
        """Puts a window of the dataset in the place of the last one."""
        tables, own = self._held.get("tables"), self._tables[learner]
        assert isinstance(own, DatasetTable)
        filled = jax.device_put(own.filled(tables[learner], table), self._everywhere)
        self._held.put("tables", tables | {learner: filled})

    def close(self) -> None:
        """Frees the tables. Shared code may keep the loop itself for as long as the process lasts."""
        self._held.release()

    def export_environments(self) -> dict[str, np.ndarray]:
        return saved_play.as_arrays(self._held.get("collecting"))

    def restore_environments(self, saved: Mapping[str, np.ndarray]) -> None:
        self._held.put("collecting", saved_play.restored(self._held.get("collecting"), saved))

    def export_replay(self, learner: str) -> Iterator[Part]:
        return self._tables[learner].export(self._held.get("tables")[learner])

    def restore_replay(self, learner: str, parts: Iterator[Part]) -> None:
        tables = self._held.get("tables")
        restored = self._tables[learner].restored(tables[learner], parts)
        self._held.put("tables", tables | {learner: jax.device_put(restored, self._everywhere)})

    def run(self, cycles: int, counts: Counts, updates_left: float, roster: Roster) -> Cycle:
        """Runs up to a round's cycles, or fewer if another run of its stack wants that.

        After NaN, the learners' states stay as they were.
        """
        learners = self._learners.items()
        states, seeds = ({n: getattr(x, field) for n, x in learners} for field in ("state", "seed"))
        left = np.int32(min(np.ceil(updates_left), 2**30))
        if self._everywhere.mesh.size > 1:
            roster = jax.device_put(roster, self._everywhere)
        given = states, self.policy.context(counts), left, seeds, roster
        cycles, states, (log, self.is_due) = self._held.call(cycles, given)
        log = jax.tree.map(lambda x: x[:cycles], log)
        _require_sound(log)
        for name, learner in learners:
            learner.state = states[name]
        return log

    def cycle(self, seeds: Nest, roster: Roster, state: _State) -> tuple[_State, Cycle]:
        """One cycle, as a pure function."""
        totals = Totals(np.int32(0), self._scoring.no_episodes(), np.ones(1, bool))
        if not self._is_offline:
            state, totals = self._play(roster, state)
        slots = {}
        for index, (name, count) in enumerate(self.slots.items()):
            slot = functools.partial(self._slot, index, name, seeds[name])
            if count > 1:
                state, slots[name] = jax.lax.scan(slot, state, None, count)
            else:  # A loop of one turn would only lengthen the compilation.
                state, only = slot(state, None)
                slots[name] = jax.tree.map(lambda x: x[None], only)
        return state, Cycle(totals, slots)

    def _run(self, held: Nest, cycles: Array, given: Nest, is_active: Array = True) -> Any:
        learners, context, updates_left, seeds, roster = given
        playing = held["collecting"], held["tables"]
        state = _State(
            learners, *playing, context, updates_left * is_active, held["demonstrations"], is_active
        )
        cycle = jax.jit(self.cycle)  # So that finding its shapes costs no second trace.
        entry = jax.eval_shape(cycle, seeds, roster, state)[1]

        def logged(index: Array, now: tuple[_State, Cycle]) -> tuple[_State, Cycle]:
            state, entry = cycle(seeds, roster, now[0])
            return state, jax.tree.map(lambda log, x: log.at[index].set(x), now[1], entry)

        state, log = jax.lax.fori_loop(0, cycles, logged, (state, _zeros(entry, self.round_cycles)))
        learners = jax.lax.with_sharding_constraint(state.learners, self._everywhere)
        collecting, tables = self._placed(state.collecting, state.tables)
        outputs = log, self._is_any_due(tables)
        return held | {"collecting": collecting, "tables": tables}, learners, outputs

    def _play(self, roster: Roster, state: _State) -> tuple[_State, Totals]:
        is_played = self._is_regular or state.is_active & ~self._is_any_due(state.tables)
        systems = {name: as_mapped(x, state.context) for name, x in self.policy.systems.items()}
        params = JointPolicy(systems).params(self.policy.join(state.learners))
        arguments = *state.collecting, params, state.context, roster
        block = jax.jit(self._collector.block)
        rows, totals = _zeros(jax.eval_shape(block, *arguments)[2:])
        idle = *state.collecting, rows, totals._replace(is_finite=~totals.is_finite)
        *collecting, rows, totals = when(is_played, lambda: block(*arguments), idle)
        upcoming, tables = self._collector.upcoming(*collecting), {}
        for name, table in self._tables.items():
            held, new = state.tables[name], rows[name]
            if self._specs[name].table.kind.on_policy:
                add = functools.partial(table.add, held, new, upcoming[name])
                tables[name] = when(is_played, add, held)
            else:  # A branch would copy the whole of replay, so an idle block goes in unrecorded.
                keep = jnp.ones_like(new.record.valid) if new.keep is None else new.keep
                tables[name] = table.add(held, new._replace(keep=keep & is_played), upcoming[name])
        context = advanced(state.context, EXECUTOR_STEPS, totals.steps)
        placed, tables = self._placed(tuple(collecting), tables)
        return state._replace(collecting=placed, tables=tables, context=context), totals

    def _slot(self, index: int, name: str, seed: Array, state: _State, _: None) -> Any:
        own = state.learners[name], state.tables[name]
        given = state.context, state.demonstrations[name]
        is_due = self._is_regular or self._tables[name].is_due(own[1]) & (state.updates_left > 0)
        learn = jax.jit(functools.partial(self._learn, index, name))
        unused = _zeros(jax.eval_shape(learn, seed, *own, *given)[2])
        learned, contents, slot = when(is_due, lambda: learn(seed, *own, *given), (*own, unused))
        updates = slot.is_used * self._specs[name].data.updates_per_call
        context = advanced(state.context, FIRST_LEARNER + index, updates)
        return state._replace(
            learners=state.learners | {name: learned},
            tables=state.tables | {name: contents},
            context=advanced(context, EXECUTOR_STEPS, updates) if self._is_offline else context,
            updates_left=state.updates_left - updates,
        ), slot

    def _learn(
        self,
        index: int,
        name: str,
        seed: Array,
        state: Nest,
        contents: Nest,
        context: Array,
        shown: Nest,
    ) -> tuple[Nest, Nest, Slot]:
        table, learner, spec = self._tables[name], self._learners[name], self._specs[name]
        data, key = spec.data, update_key(seed, context, index) + _SAMPLE_KEY
        contents, batch, places = table.sample(contents, key)
        shape = data.updates_per_call, spec.replayed
        batches: Batch = jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), batch)
        batches = batches._replace(weight=importance_weights(batches.weight))
        if self._everywhere.mesh.size > 1:
            batches = jax.lax.with_sharding_constraint(batches, learner.split)
        state, (metrics, priorities) = learner.run_updates(
            state, batches, seed, context, shown, index
        )
        metrics = {field: x.astype(jnp.float32).ravel() for field, x in metrics.items()}
        lag = policy_lag(batch, spec.table.kind, unpack_context(context, False, index).version, jnp)
        is_bad = jnp.bool_(False)
        if priorities is not None and spec.table.kind.prioritized:
            is_bad = ~jnp.all(jnp.isfinite(priorities) & (priorities >= 0))
        contents = table.reprioritized(contents, places, priorities)
        return state, contents, Slot(jnp.bool_(True), metrics, lag, is_bad)

    def _is_any_due(self, tables: dict[str, Nest]) -> Array:
        return jnp.stack([self._tables[name].is_due(each) for name, each in tables.items()]).any()

    def _placed(self, collecting: Nest, tables: Nest) -> tuple[Nest, Nest]:
        """Splits over the devices whatever has a row for each environment."""
        mesh = self._everywhere.mesh

        def place(leaf: Array) -> NamedSharding:
            is_split = mesh.size > 1 and leaf.ndim and leaf.shape[0] % self._num_envs == 0
            return NamedSharding(mesh, PartitionSpec("batch")) if is_split else self._everywhere

        collecting = jax.lax.with_sharding_constraint(collecting, jax.tree.map(place, collecting))
        return collecting, jax.lax.with_sharding_constraint(tables, self._everywhere)


def _samples_due(spec: LearnerSpec, steps: int) -> float:
    """About so many samples fall due with a block of these steps. Only speed depends on the guess."""
    data, size = spec.data, spec.table.sample_size
    if spec.table.kind.on_policy:
        return steps / data.length / size
    ratio = spec.table.samples_per_insert
    return steps / data.stride * ratio / size if ratio else 1


def _samples_in_round(spec: LearnerSpec, state: Nest) -> int:
    weights = sum(leaf.size for leaf in jax.tree.leaves(state))
    rows = spec.table.sample_size * spec.data.length * len(spec.team.spec.agents)
    return int(min(max(_ROUND_WORK // max(weights * rows, 1), 1), _MAX_ROUND_SAMPLES))


def _zeros(shapes: Nest, *leading: int) -> Nest:
    return jax.tree.map(lambda x: jnp.zeros((*leading, *x.shape), x.dtype), shapes)


def _require_sound(log: Cycle) -> None:
    """Blames whichever went wrong first, since NaN passes both ways between play and updates."""
    is_broken = np.zeros(len(log.totals.steps), bool)
    for series in (x for slots in log.slots.values() for x in slots.metrics.values()):
        is_broken |= ~np.isfinite(series).all(axis=(1, 2))
    until = np.argmax(is_broken) + 1 if is_broken.any() else None
    require_finite_fields(log.totals.is_finite[:until])
    for slots in log.slots.values():
        require_finite({name: x[:until] for name, x in slots.metrics.items()}, "The update's")
        if slots.has_bad_priority.any():
            raise FatalError("A priority is NaN, infinite or negative.")
