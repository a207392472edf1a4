"""A replay node's table in NumPy arrays."""

import collections

import numpy as np

from mava_like.replay import saved, sum_tree
from mava_like.replay.array_ops import ArrayOps
from mava_like.replay.row_table import RowTable, Streams
from mava_like.replay.rows import Block
from mava_like.replay.table import Sample, TableSpec


class ArrayQueue:
    """Gives each packed rollout once, in order."""

    def __init__(self) -> None:
        self._items = collections.deque[np.ndarray]()

    def insert(self, items: np.ndarray, priority: float) -> int:
        self._items.extend(items)
        return len(items)

    def sample(self, count: int) -> Sample:
        items = np.array([self._items.popleft() for _ in range(count)])
        return Sample([items], np.arange(count), np.ones(count))

    def close(self) -> None:
        self._items.clear()


class ArrayReplay:
    """A `RowTable` with its priorities. A sequence's key is its insertion number."""

    def __init__(self, spec: TableSpec, seed: int) -> None:
        self._spec, self._random = spec, np.random.default_rng(seed)
        self._table = RowTable.empty(spec.rows, spec.capacity, ArrayOps())
        self._restorer = saved.Restorer(self._table)
        self._streams: dict[tuple[int, int], Streams] = {}  # By the block that may continue them.
        self._priorities = np.ones(spec.capacity * spec.kind.prioritized)
        self._tree = sum_tree.levels_of(0 * self._priorities) if spec.kind.prioritized else None
        self.held = range(0)  # The sequences' insertion numbers.

    def write(self, block: Block) -> np.ndarray:
        """Stores rows, and returns the sequences that they complete."""
        if block.keep.size > self._table.rings[0].size // 4:
            raise ValueError(
                f"A block of {block.keep.shape} rows is more than replay was planned for."
            )
        streams = self._streams.pop((block.source, block.number), None)
        streams = streams or self._table.new_streams(len(block.keep))
        streams, sequences, is_complete = self._table.write(streams, block)
        self._streams[block.source, block.number + 1] = streams
        self._note_dropped()
        return sequences[is_complete]

    def insert(self, sequences: np.ndarray, priority: float) -> int:
        """Returns how many it took: all, unless they waited while half of a ring was written."""
        earliest = [ring.written - ring.size // 2 for ring in self._table.rings]
        is_recent = (sequences[:, 2:] >= earliest).all(axis=1)
        _, is_held = self._table.insert(sequences, is_recent)
        self._note_inserted(np.full(is_held.sum(), priority))
        return int(is_recent.sum())

    def sample(self, count: int) -> Sample:
        oldest = self.held.start
        if self._tree is None:
            return self._sample_of(self._random.integers(oldest, self.held.stop, count))
        places = sum_tree.draw(self._tree, self._random.random(count))
        return self._sample_of(oldest + (places - oldest) % self._spec.capacity)

    def update_priorities(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        """Ignores the keys of sequences that have been dropped."""
        self._set_priorities(keys, priorities)

    def total_weight(self) -> float:
        """The sum of what sequences are drawn in proportion to."""
        return float(self._tree[-1][0]) if self._tree else len(self.held)

    def export(self, start: int, stop: int) -> saved.Part:
        numbers = np.arange(max(start, self.held.start), min(stop, self.held.stop))
        places = numbers % self._spec.capacity
        priorities = self._priorities[places] if self._tree else np.ones(len(places))
        return saved.part_of(self._table, places, priorities)

    def restore(self, part: saved.Part) -> None:
        for _, priorities in self._restorer.insert(part):
            self._note_inserted(priorities)

    def close(self) -> None:
        self._table.rings.clear()

    def _sample_of(self, keys: np.ndarray) -> Sample:
        table, places = self._table, keys % self._spec.capacity
        columns = table.take(table.last[places], table.padded[places])
        weights = self._tree[0][places] if self._tree else np.ones(len(keys))
        return Sample(columns, keys, weights / self.total_weight())

    def _note_inserted(self, priorities: np.ndarray) -> None:
        """Takes the priorities of the newest sequences."""
        self._note_dropped()
        self._set_priorities(self.held.stop + np.arange(-len(priorities), 0), priorities)

    def _note_dropped(self) -> None:
        before, end = self.held, int(self._table.inserted)
        self.held = range(end - int(self._table.size), end)
        # The places of those that left because the table was full have new sequences.
        lost = np.arange(max(before.start, end - self._spec.capacity), self.held.start)
        if self._tree and len(lost):
            sum_tree.set_weights(self._tree, lost % self._spec.capacity, 0.0)

    def _set_priorities(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        if self._tree:
            is_held = keys >= self.held.start
            places = keys[is_held] % self._spec.capacity
            self._priorities[places] = priorities[is_held]
            weights = self._priorities[places] ** self._spec.priority_exponent
            sum_tree.set_weights(self._tree, places, weights)
