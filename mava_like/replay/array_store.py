"""A table in NumPy arrays."""

import numpy as np

from mava_like.replay.items import SharedSteps, WholeItems
from mava_like.replay.saved import Part
from mava_like.replay.table import Sample, TableSpec


class ArrayStore:
    """A ring of items. An item's key is its insertion number."""

    def __init__(self, spec: TableSpec, seed: int) -> None:
        self._spec = spec
        self._random = np.random.default_rng(seed)
        self.items = (
            SharedSteps(spec.windows, spec.capacity)
            if spec.windows
            else WholeItems(spec.item_bytes, spec.capacity)
        )
        self._priorities = np.ones(spec.capacity * spec.kind.prioritized)
        self._tree = _SumTree(spec.capacity) if spec.kind.prioritized else None
        self._oldest = 0
        self._next = 0

    def insert(self, items: np.ndarray, priorities: np.ndarray, streams: np.ndarray) -> None:
        capacity = self._spec.capacity
        keys = np.arange(self._next, self._next + len(items))[-capacity:]
        self._next += len(items)
        self._oldest = max(self._oldest, self._next - capacity)
        self.items.put(keys, items[-capacity:], streams[-capacity:])
        self.update_priorities(keys, priorities[-capacity:])

    def sample(self, count: int) -> Sample:
        capacity, size = self._spec.capacity, self._next - self._oldest
        if self._spec.kind.reads_once:
            keys, probabilities = np.arange(self._oldest, self._oldest + count), np.ones(count)
            self._oldest += count
        elif self._tree is None:
            keys = self._random.integers(self._oldest, self._next, count)
            probabilities = np.full(count, 1 / size)
        else:
            slots, probabilities = self._tree.draw(self._random.random(count))
            keys = self._oldest + (slots - self._oldest) % capacity
        return Sample(self.items.take(keys), keys, probabilities)

    def update_priorities(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        if self._tree is None:
            return
        held = keys >= self._oldest
        slots = keys[held] % self._spec.capacity
        self._priorities[slots] = priorities[held]
        self._tree.set(slots, self._priorities[slots] ** self._spec.priority_exponent)

    def total_weight(self) -> float:
        assert self._tree is not None
        return self._tree.total

    def export(self, start: int, stop: int) -> Part:
        keys = np.arange(start, stop)
        priorities = (
            self._priorities[keys % self._spec.capacity] if self._tree else np.ones(len(keys))
        )
        return self.items.export(keys) | {"priorities": priorities}

    def close(self) -> None:
        del self.items


class _SumTree:
    """Draws slots in proportion to their weights. Node i is the sum of nodes 2i and 2i + 1."""

    def __init__(self, capacity: int) -> None:
        self._depth = (capacity - 1).bit_length()
        self._first_leaf = 1 << self._depth
        self._sums = np.zeros(2 * self._first_leaf)

    @property
    def total(self) -> float:
        return float(self._sums[1])

    def set(self, slots: np.ndarray, weights: np.ndarray) -> None:
        nodes = slots + self._first_leaf
        self._sums[nodes] = weights
        for _ in range(self._depth):
            nodes = nodes // 2
            self._sums[nodes] = self._sums[2 * nodes] + self._sums[2 * nodes + 1]

    def draw(self, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mass = uniforms * self._sums[1]
        nodes = np.ones(len(uniforms), np.int64)
        for _ in range(self._depth):
            left = self._sums[2 * nodes]
            # Rounding must not lead into the empty part of the tree.
            go_right = (mass >= left) & (self._sums[2 * nodes + 1] > 0)
            mass -= left * go_right
            nodes = 2 * nodes + go_right
        return nodes - self._first_leaf, self._sums[nodes] / self._sums[1]
