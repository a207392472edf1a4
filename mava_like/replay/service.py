"""The replay node: one table, and the rules for when it may be written and read."""

import math
import time
from collections.abc import Callable

import numpy as np

from mava_like.errors import FatalError
from mava_like.graph.runtime import hold_call, show_status
from mava_like.replay.array_store import ArrayStore
from mava_like.replay.table import MIN_PRIORITY, Sample, Store, TableSpec


def reverb_store(spec: TableSpec, seed: int) -> Store:
    """Imports Reverb, and with it TensorFlow, only in the process that holds the table."""
    from mava_like.replay.reverb_store import ReverbStore

    return ReverbStore(spec, seed)


class Replay:
    """The node that takes the executors' sequences and gives the trainer its batches.

    No call waits longer than a moment: it says what could be done, and the caller asks again.
    A block is accepted in part when there is room for only a part. So whatever the sizes of blocks
    and samples, either an insert or a sample can always go ahead.
    """

    def __init__(
        self, spec: TableSpec, seed: int = 0, store: Callable[[TableSpec, int], Store] = ArrayStore
    ) -> None:
        self._spec = spec
        self._store = store(spec, seed)
        self._inserted = 0
        self._sampled = 0
        self._trained = 0
        self._free_items = spec.min_size  # These earn no samples under the ratio.
        self._max_priority = 1.0

    def insert(self, items: np.ndarray) -> int:
        """Takes as many of the first items as there is room for, and returns how many."""
        if items.dtype != np.uint8 or items.shape[1:] != (self._spec.item_bytes,):
            raise ValueError(
                f"Replay takes rows of {self._spec.item_bytes} bytes, "
                f"but got {items.dtype} of shape {items.shape}."
            )
        if not hold_call(lambda: self._room() >= 1):
            return 0
        count = int(min(len(items), self._room()))
        self._add(items[:count], np.full(count, self._max_priority))
        return count

    def sample(self) -> Sample | None:
        """Returns `sample_size` items, or None if they are not due yet."""
        asked = time.monotonic()
        if not hold_call(self._can_sample):
            return None
        held_seconds = time.monotonic() - asked
        self._sampled += self._spec.sample_size
        return self._store.sample(self._spec.sample_size)._replace(held_seconds=held_seconds)

    def finish_sample(self, keys: np.ndarray, priorities: np.ndarray | None = None) -> None:
        """Notes that a sample has been trained on, and sets its new priorities."""
        self._trained += len(keys)
        if priorities is None or not self._spec.kind.prioritized:
            return
        # One NaN would end a Reverb table's worker for good.
        if not np.all(np.isfinite(priorities) & (priorities >= 0)):
            raise FatalError("A priority is NaN, infinite or negative.")
        priorities = np.maximum(priorities.astype(np.float64), MIN_PRIORITY)
        self._max_priority = max(self._max_priority, float(priorities.max()))
        self._store.update_priorities(keys, priorities)

    def wants_rollouts(self) -> bool:
        """Whether a queue lacks items for an update. While not, new rollouts would only go stale."""
        wanted = (1 + self._spec.samples_ahead) * self._spec.sample_size
        return hold_call(lambda: self._inserted - self._trained < wanted)

    def size(self) -> int:
        if self._spec.kind.reads_once:
            return self._inserted - self._sampled
        return min(self._inserted, self._spec.capacity)

    def held_range(self) -> tuple[int, int]:
        """Returns the insertion numbers of the oldest item and of the next one."""
        return self._inserted - self.size(), self._inserted

    def export(self, start: int, stop: int) -> dict[str, np.ndarray]:
        """Returns the items with these insertion numbers, as far as they are still held."""
        oldest, end = self.held_range()
        items, priorities = self._store.export(max(start, oldest), min(stop, end))
        return {"items": items, "priorities": priorities}

    def restore(self, items: np.ndarray, priorities: np.ndarray) -> None:
        """Puts exported items back. They have been trained on, so they earn no new samples."""
        self._add(items, priorities)
        self._free_items = max(self._free_items, self._inserted)
        self._max_priority = float(priorities.max(initial=self._max_priority))

    def close(self) -> None:
        self._store.close()

    def _add(self, items: np.ndarray, priorities: np.ndarray) -> None:
        self._store.insert(items, priorities)
        self._inserted += len(items)
        show_status(size=self.size())

    def _samples_owed(self, ratio: float) -> float:
        return (self._inserted - self._free_items) * ratio - self._sampled

    def _room(self) -> float:
        spec = self._spec
        if spec.kind.reads_once:
            return spec.capacity - self.size()
        if (ratio := spec.samples_per_insert) is None:
            return math.inf
        # With two samples of slack, executors and the trainer can work at the same time.
        return math.ceil((2 * spec.sample_size - self._samples_owed(ratio)) / ratio)

    def _can_sample(self) -> bool:
        spec = self._spec
        if spec.kind.reads_once:
            return self.size() >= spec.sample_size
        ratio = spec.samples_per_insert
        return self.size() >= spec.min_size and (ratio is None or self._samples_owed(ratio) >= 0)
