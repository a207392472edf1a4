"""Replay on the trainer's device, as pure functions. It gives the batches that the replay node would."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from mava_like.batch import Array, Batch, Nest
from mava_like.compute.device_frames import FrameRing
from mava_like.compute.pieces import filled_from, pieces_of
from mava_like.compute.ring_counts import cycle_of, surplus
from mava_like.envs.step import TeamObservation, select_rows
from mava_like.replay.saved import Part
from mava_like.replay.table import MIN_PRIORITY
from mava_like.rollout.recorders import Row
from mava_like.rollout.spec import LearnerSpec

_BRANCHES = 32  # Of the tree of sums that prioritised samples descend.
# A large table's rings have so many rows for each step. An episode needs one more row than it has steps.
_ROWS_PER_STEP = 1.1


class DeviceTable(Protocol):
    """Takes blocks of rows, and gives `[sample_size, ...]` batches whose `weight` is a probability."""

    def empty(self) -> Nest: ...

    def add(self, state: Nest, rows: Row, upcoming: TeamObservation) -> Nest: ...

    def is_due(self, state: Nest) -> Array:
        """Whether the trainer should sample now. If not, the environments should play."""

    def sample(self, state: Nest, key: Array) -> tuple[Nest, Batch, Array]:
        """Also returns the places of the items, for `reprioritized`."""

    def reprioritized(self, state: Nest, places: Array, priorities: Array | None) -> Nest: ...

    def export(self, state: Nest) -> Iterator[Part]:
        """Yields the parts of a checkpoint. A queue has none."""

    def restored(self, state: Nest, parts: Iterator[Part]) -> Nest:
        """Fills an empty table from what `export` gave. Raises `UsageError` if that does not fit."""


def make_table(spec: LearnerSpec, num_envs: int, block_length: int) -> DeviceTable:
    """`block_length` is the number of steps that each environment takes between two `add`s."""
    if spec.table.kind.on_policy and block_length == spec.data.length and spec.is_in_lockstep:
        return RolloutQueue(spec, num_envs)
    return SequenceTable(spec, num_envs, block_length)


class RolloutQueue:
    """On-policy, when each block is one rollout of each environment. The unread ones are its last."""

    def __init__(self, spec: LearnerSpec, num_envs: int) -> None:
        self._layout, self._new, self._size = spec.layout, num_envs, spec.table.sample_size
        self._capacity = self._size + num_envs - math.gcd(self._size, num_envs)

    def empty(self) -> Nest:
        layout, count = self._layout, self._capacity
        observed = _zeros(layout.observed, count, layout.steps + 1)
        rollouts = observed, _zeros(layout.record, count, layout.steps), _zeros(layout.carry, count)
        return rollouts, jnp.int32(0)

    def add(self, state: Nest, rows: Row, upcoming: TeamObservation) -> Nest:
        observed = jax.tree.map(lambda x, y: jnp.concatenate([x, y[None]]), rows.observed, upcoming)
        new = jax.tree.map(lambda x: x.swapaxes(0, 1), (observed, rows.record))
        new = *new, jax.tree.map(lambda x: x[0], rows.carry)
        held = jax.tree.map(lambda old, x: jnp.concatenate([old[self._new :], x]), state[0], new)
        return held, state[1] + self._new

    def is_due(self, state: Nest) -> Array:
        return state[1] >= self._size

    def sample(self, state: Nest, key: Array) -> tuple[Nest, Batch, Array]:
        held, unread = state
        oldest = self._capacity - unread
        observed, record, carry = jax.tree.map(
            lambda x: jax.lax.dynamic_slice_in_dim(x, oldest, self._size), held
        )
        return (
            (held, unread - self._size),
            _batch(observed, record, carry, jnp.ones(self._size)),
            oldest,
        )

    def reprioritized(self, state: Nest, places: Array, priorities: Array | None) -> Nest:
        return state

    def export(self, state: Nest) -> Iterator[Part]:
        return iter(())

    def restored(self, state: Nest, parts: Iterator[Part]) -> Nest:
        return state


class Sequences(NamedTuple):
    """A `SequenceTable`'s state. An item is a window on a stream, so each row is held once."""

    rows: Nest  # [streams * depth, ...]; each stream's ring of observations, records and carries.
    ages: Array  # [streams * depth]; the rows before each in its episode.
    written: Array  # [streams]
    next_age: Array  # [streams]
    examined: Array  # [streams]; rows before this have had their turn to begin an item.
    starts: Array  # [capacity]; a ring of items, each the place of its first row.
    weights: Array  # [capacity], if prioritised; priorities raised to their exponent.
    head: Array  # Where the next item goes.
    size: Array
    free_items: Array  # So many more earn no samples, since replay is still filling.
    owed_samples: Array
    max_weight: Array
    # Only a large table has the rest.
    frames: Nest = ()  # For each stack, its `Frames`. The rows are without these.
    inserted: Any = None  # Items, over all time. It may wrap round.
    inserted_by: Any = None  # [streams * depth]; `inserted` once each row had had its turn.


class SequenceTable:
    """Any kind of table, for streams that may grow at different rates.

    A small one has rows for all its items even if every episode has only one step. A large one has
    few to spare, and holds each frame of a stack once. If episodes are so short that its rows or its
    frames run out, its oldest items leave before it is at its capacity.
    """

    def __init__(self, spec: LearnerSpec, num_envs: int, block_length: int) -> None:
        self._layout, self._table, self._burn_in = spec.layout, spec.table, spec.data.burn_in
        team, kind = spec.team.spec, spec.table.kind
        self._length = spec.data.length
        self._stride = self._length if kind.spans_episodes else spec.data.stride
        self._streams = num_envs * spec.streams_per_env
        # In a turn-based game, one step can give an agent a move and its episode's last row.
        self._block_rows = block_length * (2 if team.turn_based else 1)
        self.capacity = spec.table.capacity
        if kind.reads_once:
            self.capacity = spec.table.sample_size + self._streams * -(
                -self._block_rows // self._stride
            )
        rows_per_item = 2 * self._stride if team.turn_based else self._stride + 1
        in_use = math.ceil((self.capacity + self._streams) * rows_per_item / num_envs)
        margin = 2 * (self._layout.steps + 1 + self._block_rows)
        self._is_large = spec.table.windows is not None
        if self._is_large:
            in_use = math.ceil(self.capacity * self._stride * _ROWS_PER_STEP / self._streams)
        self._depth = in_use + margin
        self._rings = [
            FrameRing(
                stack, self._streams, max(self._depth, stack.frames * (margin + stack.frames))
            )
            for stack in spec.stacks
        ]
        # Later stacks first, so that taking one out of the features moves none that is still to come.
        self._rings.sort(key=lambda ring: -ring.stack.begin)

    def empty(self) -> Sequences:
        layout, rows = self._layout, self._streams * self._depth
        one = _zeros(layout.observed, 1)
        frames = tuple(ring.empty(one, rows) for ring in self._rings)
        observed = jax.tree.map(
            lambda x: jnp.zeros((rows, *x.shape[1:]), x.dtype), self._without_stacks(one)
        )
        return Sequences(
            (observed, _zeros(layout.record, rows), _zeros(layout.carry, rows)),
            jnp.zeros(rows, jnp.int32),
            written=jnp.zeros(self._streams, jnp.int32),
            next_age=jnp.zeros(self._streams, jnp.int32),
            examined=jnp.zeros(self._streams, jnp.int32),
            starts=jnp.zeros(self.capacity, jnp.int32),
            weights=jnp.zeros(self.capacity * self._table.kind.prioritized),
            head=jnp.int32(0),
            size=jnp.int32(0),
            free_items=jnp.int32(self._table.min_size),
            owed_samples=jnp.float32(0),
            max_weight=jnp.float32(1),
            frames=frames,
            inserted=jnp.int32(0) if self._is_large else None,
            inserted_by=jnp.zeros(rows, jnp.int32) if self._is_large else None,
        )

    def export(self, state: Sequences) -> Iterator[Part]:
        return iter(()) if self._table.kind.reads_once else pieces_of(state)

    def restored(self, state: Sequences, parts: Iterator[Part]) -> Sequences:
        if not (first := next(parts, None)):
            return state
        state = filled_from(state, first, parts)
        # The environments begin anew, so no unfinished sequence can be finished.
        return state._replace(
            examined=jnp.copy(state.written), next_age=jnp.zeros_like(state.next_age)
        )

    def add(self, state: Sequences, rows: Row, upcoming: TeamObservation) -> Sequences:
        state = self._with_lower_counts(state)
        added = self._with_new_items(self._with_rows(state, rows))
        return self._without_overwritten(added, state.examined) if self._is_large else added

    def is_due(self, state: Sequences) -> Array:
        if self._table.kind.reads_once:
            return state.size >= self._table.sample_size
        has_enough = state.size >= self._table.min_size
        if self._is_large:  # It may never hold that many at once.
            has_enough |= (state.free_items == 0) & (state.size > 0)
        return has_enough & (state.owed_samples >= 0)

    def sample(self, state: Sequences, key: Array) -> tuple[Sequences, Batch, Array]:
        count, kind = self._table.sample_size, self._table.kind
        probabilities = jnp.ones(count)
        if kind.reads_once:
            places = (state.head - state.size + jnp.arange(count)) % self.capacity
            state = state._replace(size=state.size - count)
        elif kind.prioritized:
            weights = state.weights
            if self._is_large:
                newer_items = (state.head - 1 - jnp.arange(self.capacity)) % self.capacity
                weights = jnp.where(newer_items < state.size, weights, 0)
            places = _draw(weights, jax.random.uniform(key, (count,)))
            probabilities = state.weights[places]
        else:
            places = jax.random.randint(key, (count,), 0, state.size)
            if self._is_large:
                places = (state.head - 1 - places) % self.capacity
        # With no ratio to hold, each block earns one sample.
        owed = state.owed_samples - count if self._table.samples_per_insert else jnp.float32(-1)
        batch = self._gather(state, state.starts[places], probabilities)
        return state._replace(owed_samples=owed), batch, places

    def reprioritized(self, state: Sequences, places: Array, priorities: Array | None) -> Sequences:
        if priorities is None or not self._table.kind.prioritized:
            return state
        weights = jnp.maximum(priorities.ravel(), MIN_PRIORITY) ** self._table.priority_exponent
        most = jnp.maximum(state.max_weight, weights.max())
        return state._replace(weights=state.weights.at[places].set(weights), max_weight=most)

    def _with_lower_counts(self, state: Sequences) -> Sequences:
        rows = surplus(state.written, self._depth)
        return state._replace(
            written=state.written - rows,
            examined=state.examined - rows,
            next_age=state.next_age - surplus(state.next_age, self._stride),
        )

    def _with_rows(self, state: Sequences, rows: Row) -> Sequences:
        keep = jnp.ones_like(rows.record.valid) if rows.keep is None else rows.keep
        ends = keep & ~rows.record.valid & (not self._table.kind.spans_episodes)

        def count(before: tuple[Array, Array], row: tuple[Array, Array]) -> Any:
            return (before[0] + row[0], jnp.where(row[1], 0, before[1] + row[0])), before

        (written, next_age), (numbers, ages) = jax.lax.scan(
            count, (state.written, state.next_age), (keep, ends)
        )
        places = self._place(jnp.arange(self._streams), numbers)
        places = jnp.where(keep, places, len(state.ages)).ravel()

        def put(ring: Array, new: Array) -> Array:
            return (
                ring.at[places].set(jax.lax.collapse(new, 0, 2), mode="drop") if ring.size else ring
            )

        frames = tuple(
            ring.add(own, rows.observed, keep, numbers, places)
            for ring, own in zip(self._rings, state.frames, strict=True)
        )
        new = self._without_stacks(rows.observed), rows.record, rows.carry
        stored, all_ages = jax.tree.map(put, (state.rows, state.ages), (new, ages))
        return state._replace(
            rows=stored, ages=all_ages, written=written, next_age=next_age, frames=frames
        )

    def _without_stacks(self, observed: TeamObservation) -> TeamObservation:
        for ring in self._rings:
            observed = ring.taken_out(observed)
        return observed

    def _with_new_items(self, state: Sequences) -> Sequences:
        """A sequence is complete once its stream has the row after its last."""
        numbers = state.examined + jnp.arange(self._block_rows)[:, None]
        places = self._place(jnp.arange(self._streams), numbers)
        is_complete = numbers + self._length < state.written
        is_start = state.ages[places] % self._stride == 0
        if not self._table.kind.spans_episodes:
            is_start &= state.rows[1].valid[places]
        is_new = (is_complete & is_start).ravel()
        count, ranks = is_new.sum(), jnp.cumsum(is_new) - 1
        is_kept = is_new & (ranks >= count - self.capacity)
        slots = jnp.where(is_kept, (state.head + ranks) % self.capacity, self.capacity)
        earning, ratio = jnp.maximum(count - state.free_items, 0), self._table.samples_per_insert
        if self._table.kind.prioritized:
            state = state._replace(
                weights=state.weights.at[slots].set(state.max_weight, mode="drop")
            )
        return state._replace(
            examined=state.examined + is_complete.sum(axis=0),
            starts=state.starts.at[slots].set(places.ravel(), mode="drop"),
            head=(state.head + count) % self.capacity,
            size=jnp.minimum(state.size + count, self.capacity),
            free_items=jnp.maximum(state.free_items - count, 0),
            owed_samples=state.owed_samples + earning * ratio if ratio else jnp.float32(0),
            inserted=state.inserted + count if self._is_large else None,
        )

    def _without_overwritten(self, state: Sequences, examined_before: Array) -> Sequences:
        """Drops the oldest items, up to the last one that may have lost a row or a frame."""
        streams = jnp.arange(self._streams)
        numbers = examined_before + jnp.arange(self._length + self._block_rows)[:, None]
        places = jnp.where(numbers < state.written, self._place(streams, numbers), len(state.ages))
        inserted_by = state.inserted_by.at[places.ravel()].set(state.inserted, mode="drop")
        first_whole = state.written - self._depth
        for ring, frames in zip(self._rings, state.frames, strict=True):
            whole = ring.first_whole_row(frames, state.written, cycle_of(self._depth))
            first_whole = jnp.maximum(first_whole, whole)
        since = state.inserted - inserted_by[self._place(streams, first_whole + self._burn_in)]
        size = jnp.where(first_whole > 0, since, self.capacity).min()
        return state._replace(inserted_by=inserted_by, size=jnp.minimum(state.size, size))

    def _gather(self, state: Sequences, starts: Array, probabilities: Array) -> Batch:
        offsets = jnp.arange(-self._burn_in, self._length + 1)
        streams, numbers, age = starts // self._depth, starts % self._depth, state.ages[starts]
        window = self._place(streams[:, None], numbers[:, None] + offsets)
        # Ages count up within an episode, so a row of another cannot have the expected one.
        inside = (state.ages[window] - age[:, None] - offsets) % cycle_of(self._stride) == 0
        first = self._place(streams, numbers - jnp.minimum(age, self._burn_in))
        places = window, window[:, :-1], first
        observed, record, carry = (
            jax.tree.map(lambda x, at=at: x[at], part)
            for part, at in zip(state.rows, places, strict=True)
        )
        padding = self._layout.observed.unpack(self._layout.observed_padding[None])
        observed = select_rows(inside, observed, self._without_stacks(padding), jnp)
        for ring, frames in reversed(list(zip(self._rings, state.frames, strict=True))):
            observed = ring.put_back(observed, frames, streams, window, inside)
        record = select_rows(inside[:, :-1], record, _zeros(self._layout.record, 1, 1), jnp)
        return _batch(observed, record, carry, probabilities)

    def _place(self, streams: Array, numbers: Array) -> Array:
        return streams * self._depth + numbers % self._depth


def _draw(weights: Array, uniforms: Array) -> Array:
    """Returns places in proportion to their weights."""
    levels: list[Array] = []
    while len(weights) > 1 or not levels:
        levels.append(jnp.pad(weights, (0, -len(weights) % _BRANCHES)).reshape(-1, _BRANCHES))
        weights = levels[-1].sum(axis=1)
    places, mass = jnp.zeros(len(uniforms), jnp.int32), uniforms * weights[0]
    for level in reversed(levels):
        branches = level[places]
        before = jnp.cumsum(branches, axis=1) - branches
        # Rounding must not lead into an empty branch, so this takes the last one that has weight.
        is_reached = (before <= jnp.maximum(mass, 0)[:, None]) & (branches > 0)
        chosen = jnp.max(jnp.where(is_reached, jnp.arange(_BRANCHES), 0), axis=1)
        mass -= jnp.take_along_axis(before, chosen[:, None], axis=1)[:, 0]
        places = places * _BRANCHES + chosen
    return places


def _zeros(packer: Any, *leading: int) -> Nest:
    return jax.tree.map(lambda x: jnp.zeros((*leading, *x.shape[1:]), x.dtype), packer.zeros(1))


def _batch(observed: TeamObservation, record: Any, carry: Nest, weight: Array) -> Batch:
    return Batch(**observed._asdict(), **record._asdict(), carry=carry, weight=weight)
