"""Tables on the trainer's device, as pure functions of their state.

A table takes blocks of `[n, streams]` rows, and gives `[sample_size, ...]` batches whose `weight` is
the probability of the draw. Only replay is saved, so a queue exports nothing.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import tree

from mava_like.batch import Array, Batch, Nest
from mava_like.compute.device_ops import DeviceColumn, DeviceOps
from mava_like.envs.step import TeamObservation
from mava_like.replay import saved, sum_tree
from mava_like.replay.array_ops import ArrayOps
from mava_like.replay.row_table import RowTable, Streams
from mava_like.replay.rows import Block
from mava_like.replay.table import MIN_PRIORITY
from mava_like.rollout.recorders import Row
from mava_like.rollout.spec import LearnerSpec


def make_table(
    spec: LearnerSpec, num_envs: int, block_length: int
) -> "RolloutQueue | SequenceTable":
    """`block_length` is the number of steps that each environment takes between two `add`s."""
    if spec.dataset:
        return DatasetTable(spec, num_envs, block_length)
    if spec.table.kind.on_policy and block_length == spec.data.length and spec.is_in_lockstep:
        return RolloutQueue(spec, num_envs)
    return SequenceTable(spec, num_envs, block_length)


class RolloutQueue:
    """On-policy, when each block is one rollout of each environment. The unread ones are its last."""

    def __init__(self, spec: LearnerSpec, num_envs: int) -> None:
        self._layout, self._new, self._size = spec.layout, num_envs, spec.table.sample_size
        self._capacity = self._size + num_envs - math.gcd(self._size, num_envs)

    def empty(self) -> Nest:
        return self._layout.sequences.zeros(self._capacity, jnp), jnp.int32(0)

    def add(self, state: Nest, rows: Row, upcoming: TeamObservation) -> Nest:
        new = self._layout.whole_rollouts(_block(rows, upcoming))
        held = jax.tree.map(lambda old, x: jnp.concatenate([old[self._new :], x]), state[0], new)
        return held, state[1] + self._new

    def is_due(self, state: Nest) -> Array:
        return state[1] >= self._size

    def sample(self, state: Nest, key: Array) -> tuple[Nest, Batch, Array]:
        held, unread = state
        oldest = self._capacity - unread
        columns = [jax.lax.dynamic_slice_in_dim(x, oldest, self._size) for x in held]
        batch = self._layout.batch(columns, jnp.ones(self._size))
        return (held, unread - self._size), batch, oldest

    def reprioritized(self, state: Nest, places: Array, priorities: Array | None) -> Nest:
        return state

    def export(self, state: Nest) -> Iterator[saved.Part]:
        return iter(())

    def restored(self, state: Nest, parts: Iterable[saved.Part]) -> Nest:
        return state


class Sequences(NamedTuple):
    """A `SequenceTable`'s state."""

    table: RowTable
    streams: Streams
    weights: Array  # [capacity], if prioritised; priorities raised to their exponent.
    max_weight: Array
    free_items: Array  # So many more earn no samples, since replay is still filling.
    owed_samples: Array


class SequenceTable:
    """A `RowTable` of any kind, with its priorities and its ratio of samples to inserts."""

    def __init__(self, spec: LearnerSpec, num_envs: int, block_length: int) -> None:
        self._spec, self._layout = spec.table, spec.layout
        streams, capacity, lane_size = num_envs * spec.streams_per_env, spec.table.capacity, 0
        # In a turn-based game, one step can give an agent a move and its episode's last row.
        per_step = 1 if spec.is_in_lockstep else 2
        rows = dataclasses.replace(
            spec.table.rows, streams=streams, block_rows=block_length * per_step
        )
        if spec.table.kind.reads_once:
            capacity = spec.table.sample_size + streams * math.ceil(rows.block_rows / rows.length)
            # Each environment has played as many steps as the others since the oldest unread rollout.
            unread = math.ceil((capacity + streams) * rows.length * per_step / num_envs)
            lane_size = unread + 2 * (rows.length + 1 + rows.block_rows)
        self._empty_table = functools.partial(
            RowTable.empty, rows, capacity, DeviceOps(), lane_size
        )

    def empty(self) -> Sequences:
        table = self._empty_table()
        weights = jnp.zeros(len(table.last) * self._spec.kind.prioritized, jnp.float32)
        counts = jnp.float32(1), jnp.int32(self._spec.min_size), jnp.float32(0)
        return Sequences(table, table.new_streams(table.spec.streams), weights, *counts)

    def add(self, state: Sequences, rows: Row, upcoming: TeamObservation) -> Sequences:
        """A block in which no row is kept changes nothing."""
        block = _block(rows, upcoming)
        table = jax.tree.map(lambda x: x, state.table)  # A copy, whose fields may be set.
        streams, sequences, mask = table.write(state.streams, block)
        places, is_held = table.insert(sequences, mask)
        (weights,) = table.ops.put([state.weights], places, [state.max_weight], is_held)
        count = mask.sum(dtype=jnp.int32)
        if ratio := self._spec.samples_per_insert:
            owed = state.owed_samples + jnp.maximum(count - state.free_items, 0) * ratio
        else:  # With no ratio to hold, each block earns one sample.
            owed = jnp.where(block.keep.any(), 0, state.owed_samples)
        free_items = jnp.maximum(state.free_items - count, 0)
        return Sequences(table, streams, weights, state.max_weight, free_items, owed)

    def is_due(self, state: Sequences) -> Array:
        """Whether the trainer should sample now. If not, the environments should play."""
        if self._spec.kind.reads_once:
            return state.table.size >= self._spec.sample_size
        return (state.free_items == 0) & (state.table.size > 0) & (state.owed_samples >= 0)

    def sample(self, state: Sequences, key: Array) -> tuple[Sequences, Batch, Array]:
        """Also returns the places of the sequences, for `reprioritized`."""
        table, count = state.table, self._spec.sample_size
        probabilities = jnp.ones(count)
        if self._spec.kind.reads_once:
            places = table.places(jnp.arange(count))
            table = dataclasses.replace(table, size=table.size - count)
        elif self._spec.kind.prioritized:
            ranks = (jnp.arange(len(table.last)) - table.places(0)) % len(table.last)
            levels = sum_tree.levels_of(jnp.where(ranks < table.size, state.weights, 0), jnp)
            places = sum_tree.draw(levels, jax.random.uniform(key, (count,)), jnp)
            probabilities = state.weights[places] / levels[-1][0]
        else:
            places = table.places(jax.random.randint(key, (count,), 0, table.size))
        batch = self._layout.batch(
            table.take(table.last[places], table.padded[places]), probabilities
        )
        owed = state.owed_samples - count if self._spec.samples_per_insert else jnp.float32(-1)
        return state._replace(table=table, owed_samples=owed), batch, places

    def reprioritized(self, state: Sequences, places: Array, priorities: Array | None) -> Sequences:
        if priorities is None or not self._spec.kind.prioritized:
            return state
        weights = jnp.maximum(priorities.ravel(), MIN_PRIORITY) ** self._spec.priority_exponent
        most = jnp.maximum(state.max_weight, weights.max())
        return state._replace(weights=state.weights.at[places].set(weights), max_weight=most)

    def export(self, state: Sequences) -> Iterator[saved.Part]:
        if self._spec.kind.reads_once:
            return iter(())
        table, priorities = _on_host(state.table), np.ones(self._spec.capacity)
        if self._spec.kind.prioritized and self._spec.priority_exponent:
            priorities = np.array(state.weights, np.float64) ** (1 / self._spec.priority_exponent)

        def part(start: int, stop: int) -> saved.Part:
            places = table.places(np.arange(start, stop))
            return saved.part_of(table, places, priorities[places])

        return saved.in_parts(range(table.size), self._spec.held_item_bytes, part)

    def restored(self, state: Sequences, parts: Iterable[saved.Part]) -> Sequences:
        """Fills an empty table, which it uses up. Restored sequences earn no new samples."""
        table, weights = _on_host(state.table), np.zeros(self._spec.capacity, np.float32)
        restorer = saved.Restorer(table)
        for places, priorities in itertools.chain.from_iterable(map(restorer.insert, parts)):
            weights[places] = priorities**self._spec.priority_exponent

        def on_device(new: Any, old: Array) -> Array:
            if isinstance(new, DeviceColumn):
                return new.array
            # Each array gets memory of its own, since the loop's next call overwrites them.
            return jax.device_put(jnp.array(np.asarray(new).astype(old.dtype)), old.sharding)

        filled = state._replace(
            table=dataclasses.replace(table, ops=state.table.ops),
            weights=weights[: len(state.weights)],
            max_weight=weights.max(initial=1),
            free_items=max(self._spec.min_size - table.inserted, 0),
        )
        return jax.tree.map(on_device, filled, state)


class DatasetTable(SequenceTable):
    """Holds recorded sequences, which the host fills in. A sample is always due."""

    def __init__(self, spec: LearnerSpec, num_envs: int, block_length: int) -> None:
        assert spec.dataset
        self._spec, self._layout = spec.table, spec.layout
        self._empty_table = functools.partial(spec.table_for, spec.dataset, DeviceOps())

    def is_due(self, state: Sequences) -> Array:
        return jnp.bool_(True)

    def filled(self, state: Sequences, table: RowTable) -> Sequences:
        """All priorities start alike."""
        weights = jnp.full_like(state.weights, state.max_weight)
        return state._replace(table=like_device_table(table, state.table), weights=weights)


def like_device_table(table: RowTable, like: RowTable) -> RowTable:
    """Returns a copy of a NumPy table in the form of `like`, which may hold only shapes."""
    pairs = zip(jax.tree.leaves(table), jax.tree.leaves(like), strict=True)
    return jax.tree.unflatten(jax.tree.structure(like), [jnp.array(x, y.dtype) for x, y in pairs])


def with_demonstrations(spec: LearnerSpec, batches: Batch, table: RowTable, key: Array) -> Batch:
    """Fills up `[updates_per_call, replayed, ...]` batches with sequences drawn evenly from `table`."""
    shape = spec.data.updates_per_call, spec.data.batch_size - spec.replayed
    places = jax.random.randint(key, (math.prod(shape),), 0, table.size)
    shown = spec.layout.batch(
        table.take(table.last[places], table.padded[places]), jnp.ones(len(places))
    )
    return jax.tree.map(
        lambda own, x: jnp.concatenate([own, x.reshape(*shape, *x.shape[1:])], axis=1),
        batches,
        shown,
    )


def _on_host(table: RowTable) -> RowTable:
    """Returns the table for NumPy code. Its large columns stay on the device."""
    large = {id(x) for ring in table.rings for x in ring.columns if x.nbytes > saved.PART_BYTES}
    table = jax.tree.map(lambda x: DeviceColumn(x) if id(x) in large else np.array(x), table)
    return dataclasses.replace(table, ops=ArrayOps())


def _block(rows: Row, upcoming: TeamObservation) -> Block:
    blanks = [jnp.zeros_like(x[0]) for x in tree.flatten((rows.record, rows.carry))]
    pairs = zip(tree.flatten(rows[:3]), [*tree.flatten(upcoming), *blanks], strict=True)
    columns = [jnp.concatenate([x, last[None]]).swapaxes(0, 1) for x, last in pairs]
    valid = rows.record.valid.T
    return Block(columns, jnp.ones_like(valid) if rows.keep is None else rows.keep.T, valid)
