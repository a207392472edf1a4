"""A table in NumPy arrays."""

import numpy as np

from mava_like.replay.table import Sample, TableSpec


class ArrayStore:
    """A ring of items. An item's key is its insertion number."""

    def __init__(self, spec: TableSpec, seed: int) -> None:
        self._spec = spec
        self._random = np.random.default_rng(seed)
        self._items = np.empty((spec.capacity, spec.item_bytes), np.uint8)
        self._priorities = np.ones(spec.capacity)
        self._tree = _SumTree(spec.capacity) if spec.kind.prioritized else None
        self._oldest = 0
        self._next = 0

    def insert(self, items: np.ndarray, priorities: np.ndarray) -> None:
        capacity = self._spec.capacity
        keys = np.arange(self._next, self._next + len(items))[-capacity:]
        self._next += len(items)
        self._oldest = max(self._oldest, self._next - capacity)
        self._items[keys % capacity] = items[-capacity:]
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
        return Sample(self._items[keys % capacity], keys, probabilities)

    def update_priorities(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        if self._tree is None:
            return
        held = keys >= self._oldest
        slots = keys[held] % self._spec.capacity
        self._priorities[slots] = priorities[held]
        self._tree.set(slots, self._priorities[slots] ** self._spec.priority_exponent)

    def export(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        slots = np.arange(start, stop) % self._spec.capacity
        return self._items[slots], self._priorities[slots]

    def close(self) -> None:
        del self._items


class _SumTree:
    """Draws slots in proportion to their weights. Node i is the sum of nodes 2i and 2i + 1."""

    def __init__(self, capacity: int) -> None:
        self._depth = (capacity - 1).bit_length()
        self._first_leaf = 1 << self._depth
        self._sums = np.zeros(2 * self._first_leaf)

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
