"""The rules that cut rows into sequences, and hold each row and each frame once.

The same methods run on NumPy arrays in a replay node, and on traced arrays of fixed shapes in the
compiled loop. In JAX the counts wrap round, so only their differences are used.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mava_like.batch import Array
from mava_like.replay.array_ops import ArrayOps
from mava_like.replay.rows import Block, RowSpec


@dataclasses.dataclass
class Ring:
    """Rows or frames, each linked to the one before it in its stream. The last slot is padding."""

    columns: list[Array]  # [slots, ...]
    previous: Array  # [slots]; the first entry of an episode links to itself.
    needed_by: Array = None  # [slots]; once this entry is overwritten, so many sequences are lost.
    heads: Array = None  # [lanes]; where the next entries go.
    written: Array = None  # A count of all entries.

    @classmethod
    def empty(cls, padding: Sequence[np.ndarray], size: int, lanes: int, ops: ArrayOps) -> "Ring":
        xp, last = ops.xp, np.array([lanes * size], np.int32)
        values = [*(x[None] for x in padding), last]
        arrays = [xp.zeros((lanes * size + 1, *x.shape[1:]), x.dtype) for x in values]
        *columns, previous = ops.put(arrays, last, values, np.ones(1, bool))
        counts = xp.zeros(len(previous), np.int32), xp.zeros(lanes, int), xp.zeros((), int)
        return cls(columns, previous, *counts)

    @property
    def size(self) -> int:
        """The slots of one lane."""
        return (len(self.previous) - 1) // len(self.heads)


class Streams(NamedTuple):
    """Where the streams of one writer stand."""

    age: Array  # [streams]; the rows of the episode so far, less some whole strides.
    last: Array  # [rings, streams]; the slot of the newest entry.
    oldest: Array  # [rings, streams]; the number of the first entry that a next sequence can need.


@dataclasses.dataclass
class RowTable:
    """Holds a ring of sequences. Each is a last row, from which links lead back to its other rows.

    In replay all streams share one lane, so it does not matter which of them are fast. A sequence
    leaves when the table is full, or when one of its entries is overwritten, and all older sequences
    leave with it. To keep that loss small, a stream that pauses for a quarter of a ring starts afresh.
    A queue must lose nothing, so there each stream has a lane of its own.
    """

    spec: RowSpec
    ops: ArrayOps
    # The rows, then each stack's frames. A row's last columns are the slots of its newest frames.
    rings: list[Ring]
    last: Array  # [capacity]; the slot of each sequence's last row.
    padded: Array  # [capacity]; the steps of padding after that row.
    head: Array = 0  # The place of the next sequence.
    size: Array = 0
    inserted: Array = 0  # A count of all sequences.

    @classmethod
    def empty(cls, spec: RowSpec, capacity: int, ops: ArrayOps, lane_size: int = 0) -> "RowTable":
        """Only a queue needs `lane_size`."""
        sizes, lanes = ([lane_size], spec.streams) if lane_size else (spec.ring_sizes(capacity), 1)
        padding = spec.blank_entries()
        padding[0] += [np.array(size, np.int32) for size in sizes[1:]]
        rings = [Ring.empty(*each, lanes, ops) for each in zip(padding, sizes, strict=True)]
        sequences = ops.xp.zeros(capacity, np.int32), ops.xp.zeros(capacity, np.uint16)
        return cls(spec, ops, rings, *sequences, *(ops.xp.zeros((), int) for _ in range(3)))

    def new_streams(self, count: int) -> Streams:
        xp, shape = self.ops.xp, (len(self.rings), count)
        return Streams(xp.zeros(count, int), xp.zeros(shape, int), xp.zeros(shape, int))

    def write(self, streams: Streams, block: Block) -> tuple[Streams, Array, Array]:
        """Stores rows. Also returns candidate sequences, and the mask of those now complete.

        A sequence is its last slot, its padding, and for each ring the number of the first entry
        that it may need. The block's upcoming observation is stored as a row, so that a sequence can
        end on it. The stream's next row then overwrites that one.
        """
        xp, spec, age = self.ops.xp, self.spec, streams.age
        written = xp.array([ring.written for ring in self.rings])[:, None]
        if not spec.spans_episodes:
            reach = np.array([ring.size // 4 for ring in self.rings])[:, None]
            age = xp.where((written - streams.oldest <= reach).all(axis=0), age, 0)
        oldest = xp.where(age > 0, streams.oldest, written)

        # `before` counts the block's earlier rows, and `position` the episode's.
        ends = block.keep & ~block.valid & (not spec.spans_episodes)
        kept, start = xp.cumsum(block.keep, axis=1), -age[:, None]
        before = xp.concatenate([0 * start, kept], axis=1)
        starts = xp.concatenate([start, xp.where(ends, kept, start)], axis=1)
        position = before - self.ops.running_max(starts)
        ends = xp.concatenate([ends, xp.zeros_like(ends[:, :1])], axis=1)
        goes_on = (before[:, -1:] > 0) & (position[:, -1:] > 0)
        is_stored = xp.concatenate([block.keep, goes_on], axis=1) & ~(ends & (position == 0))
        is_new = is_stored & ((before > 0) | (position == 0))
        slots = self._store(block.columns, is_stored, is_new, position == 0, streams.last)

        # A row completes the sequence that starts `length` rows back. An episode's last row also
        # completes those that start later.
        strides = spec.stride * np.arange(spec.length // spec.stride, -1, -1)
        back = (position % spec.stride)[..., None] + strides
        is_cut_short = ends[..., None] & (back > 0) & (back < spec.length)
        is_complete = is_cut_short | (is_new[..., None] & (back == spec.length))
        is_complete &= back <= position[..., None]
        fields = slots[0][..., None], spec.length - back, *oldest[..., None, None]
        sequences = xp.array([x + 0 * back for x in fields]).reshape(len(fields), -1).T

        age, last = position[:, -1], xp.array([each[:, -1] for each in slots])
        age = xp.minimum(age, spec.length + (age - spec.length) % spec.stride)
        oldest = oldest if spec.spans_episodes else self._oldest_needed(last[0])
        return Streams(age, last, oldest), sequences, is_complete.ravel()

    def insert(self, sequences: Array, mask: Array) -> tuple[Array, Array]:
        """Adds the sequences in the mask. Returns their places, and which of them are still held."""
        xp, put, capacity, count = self.ops.xp, self.ops.put, len(self.last), mask.sum()
        ranks = xp.cumsum(mask) - 1
        places, is_held = (self.head + ranks) % capacity, mask & (ranks >= count - capacity)
        self.last, self.padded = put([self.last, self.padded], places, sequences.T[:2], is_held)
        self.head, self.inserted = (self.head + count) % capacity, self.inserted + count
        self.size = xp.minimum(self.size + count, capacity)
        for ring, oldest in zip(self.rings, sequences.T[2:], strict=True):
            distance = xp.where(mask, ring.written - oldest, 0).max(keepdims=True)
            slot = (ring.heads[0] - distance) % ring.size
            (ring.needed_by,) = put([ring.needed_by], slot, [self.inserted], distance > 0)
        return places, is_held

    def places(self, ranks: Array) -> Array:
        """Returns the places of held sequences, where rank 0 is the oldest."""
        return (self.head - self.size + ranks) % len(self.last)

    def take(self, last: Array, padded: Array) -> list[Array]:
        """Returns the columns of sequences: `[n, steps + 1]` observed, `[n, steps]` records, `[n]`."""
        ops, spec, (rows, *frames) = self.ops, self.spec, self.rings
        window, is_inside = self.window(last, padded)
        slots = ops.xp.where(is_inside, window, len(rows.previous) - 1).astype(int)
        wanted = [slots] * len(spec.observed) + [slots[:, :-1]] * len(spec.record)
        wanted += [window[:, 0]] * len(spec.carry)
        columns = [ops.take(x, at) for x, at in zip(rows.columns, wanted, strict=False)]
        pairs = zip(frames, self.frame_slots(slots), strict=True)
        return spec.join(columns, [ops.stacked(ring.columns[0], at) for ring, at in pairs], ops)

    def window(self, last: Array, padded: Array) -> tuple[Array, Array]:
        """Returns each sequence's `[n, steps + 1]` slots, and which are inside its episode.

        Outside the episode, the slots are those of its first or its last row.
        """
        xp, steps = self.ops.xp, self.spec.steps
        chain = self.ops.chain(self.rings[0].previous, last, steps + 1)
        at = xp.arange(steps + 2)[:, None] + padded  # With time first, NumPy's loops are long.
        slots = chain.T.ravel()[xp.minimum(at, steps) * len(last) + xp.arange(len(last))]
        return slots[:-1].T, ((slots[:-1] != slots[1:]) | (at[:-1] == steps)).T

    def frame_slots(self, row_slots: Array) -> list[Array]:
        """Returns the `[..., frames]` slots of each stack of these rows."""
        newest = self.rings[0].columns[len(self.spec.columns) :]
        return [
            self.ops.chain(ring.previous, column[row_slots], stack.frames)
            for ring, column, stack in zip(self.rings[1:], newest, self.spec.stacks, strict=True)
        ]

    def allocate(self, ring: Ring, is_new: Array, is_first: Array, last: Array) -> Array:
        """Links slots for the new entries of `[streams, ...]` to each stream's `last` slot.

        Returns the slot of the stream's newest entry at each of those places.
        """
        xp, shape, lanes = self.ops.xp, is_new.shape, len(ring.heads)
        is_new, is_first = is_new.reshape(len(last), -1), is_first.reshape(len(last), -1)
        in_stream = xp.cumsum(is_new, axis=1)
        ends = ring.heads[:, None] + xp.cumsum(is_new.reshape(lanes, -1), axis=1)
        lane = ring.size * xp.arange(lanes)[:, None]
        own, before = ((lane + (ends - n) % ring.size).reshape(is_new.shape) for n in (1, 2))
        slots = xp.where(in_stream > 0, own, last[:, None])
        links = xp.where(is_first, slots, xp.where(in_stream > 1, before, last[:, None]))
        if not self.spec.spans_episodes:
            intact = xp.where(
                is_new, (self.inserted - ring.needed_by[slots]).astype(np.int32), self.size
            )
            self.size = xp.minimum(self.size, intact.min())
        # This depends on the reading above, so XLA writes it in place and does not copy the array.
        dropped = self.inserted - self.size
        ring.previous, ring.needed_by = self.ops.put(
            [ring.previous, ring.needed_by], slots, [links, dropped], is_new
        )
        ring.heads, ring.written = ends[:, -1] % ring.size, ring.written + is_new.sum()
        return slots.reshape(shape)

    def _store(
        self, columns: list[Array], is_stored: Array, is_new: Array, is_first: Array, last: Array
    ) -> list[Array]:
        """Returns the `[streams, n + 1]` slots of the rows, then of each stack's newest frames."""
        columns, stacks = self.spec.split(columns, self.ops)
        rows, xp = self.rings[0], self.ops.xp
        slots = [self.allocate(rows, is_new, is_first, last[0])]
        for ring, frames, last_frame in zip(self.rings[1:], stacks, last[1:], strict=True):
            latest = self.ops.running_max(xp.where(is_stored, xp.arange(is_stored.shape[1]), 0))
            before = xp.arange(len(frames))[:, None], xp.roll(latest, 1, axis=1)
            is_brought, links_to_itself = new_frames(frames, before, is_first, self.ops)
            is_brought &= is_new[..., None]
            own = self.allocate(ring, is_brought, links_to_itself, last_frame)
            ring.columns = self.ops.put(ring.columns, own, [frames], is_brought)
            slots.append(own[..., -1])
        rows.columns = self.ops.put(rows.columns, slots[0], columns + slots[1:], is_stored)
        return slots

    def _oldest_needed(self, last: Array) -> Array:
        first = self.ops.chain(self.rings[0].previous, last, self.spec.steps + 1)[:, 0]
        each = zip(self.rings, [first, *(x[:, 0] for x in self.frame_slots(first))], strict=True)
        return self.ops.xp.array([x.written - 1 - (x.heads - 1 - at) % x.size for x, at in each])


def new_frames(frames: Array, before: Array, is_first: Array, ops: ArrayOps) -> tuple[Array, Array]:
    """Returns which of the rows' `[..., frames]` must be stored, and which link to themselves.

    A row brings one frame if its other frames equal those of the row at the index `before`.
    Otherwise it brings all its frames, except repeats of the first.
    """
    xp, count = ops.xp, frames.shape[-4]
    bits = frames.view(f"u{frames.dtype.itemsize}")  # As floats, -0 would pass for 0.
    older, newer = bits[..., :-1, :, :, :], bits[..., 1:, :, :, :]
    has_moved_on = (older == newer[before]).all(axis=(-4, -3, -2, -1)) & ~is_first
    repeats = xp.cumprod((older == newer).all(axis=(-3, -2, -1)), axis=-1).sum(axis=-1)
    order = xp.arange(count) - xp.where(has_moved_on, count - 1, repeats)[..., None]
    return order >= 0, ~has_moved_on[..., None] & (order == 0)
