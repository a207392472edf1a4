"""The replay node: one table, and the rules for when it may be written and read."""

import time
from collections.abc import Callable

import numpy as np

from mava_like.errors import FatalError
from mava_like.graph.runtime import hold_call, show_status
from mava_like.replay import saved
from mava_like.replay.array_store import ArrayStore
from mava_like.replay.table import MIN_PRIORITY, Sample, Store, TableSpec


def reverb_store(spec: TableSpec, seed: int) -> Store:
    """Imports Reverb, and with it TensorFlow, only in the process that holds the table."""
    from mava_like.replay.reverb_store import ReverbStore

    return ReverbStore(spec, seed)


def checked_priorities(priorities: np.ndarray) -> np.ndarray:
    # One NaN would end a Reverb table's worker for good.
    if not np.all(np.isfinite(priorities) & (priorities >= 0)):
        raise FatalError("A priority is NaN, infinite or negative.")
    return np.maximum(priorities.astype(np.float64), MIN_PRIORITY)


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
        self._restored = 0
        self._sampled = 0
        self._trained = 0
        self._max_priority = 1.0

    def insert(self, items: np.ndarray, streams: np.ndarray | None = None) -> int:
        """Takes as many of the first items as there is room for, and returns how many. See `Block`."""
        if items.dtype != np.uint8 or items.shape[1:] != (self._spec.item_bytes,):
            raise ValueError(
                f"Replay takes rows of {self._spec.item_bytes} bytes, "
                f"but got {items.dtype} of shape {items.shape}."
            )
        if not hold_call(lambda: self._room() >= 1):
            return 0
        count = int(min(len(items), self._room()))
        streams = np.full(count, saved.NO_STREAM) if streams is None else streams[:count]
        self._add(items[:count], np.full(count, self._max_priority), streams)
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
        priorities = checked_priorities(priorities)
        self._max_priority = max(self._max_priority, float(priorities.max()))
        self._store.update_priorities(keys, priorities)

    def wants_rollouts(self) -> bool:
        """Whether a queue lacks items for an update. While not, new rollouts would only go stale."""
        return hold_call(lambda: self._spec.rollouts_wanted(self._inserted, self._trained) > 0)

    def size(self) -> int:
        if self._spec.kind.reads_once:
            return self._inserted - self._sampled
        return min(self._inserted, self._spec.capacity)

    def held_range(self) -> tuple[int, int]:
        """Returns the insertion numbers of the oldest item and of the next one."""
        return self._inserted - self.size(), self._inserted

    def export(self, start: int, stop: int) -> saved.Part:
        """Returns the items with these insertion numbers, as far as they are still held."""
        oldest, end = self.held_range()
        return self._store.export(max(start, oldest), min(stop, end))

    def restore(self, **part: np.ndarray) -> None:
        """Puts exported items back. They have been trained on, so they earn no new samples."""
        for items, priorities, streams in saved.blocks_of(part):
            self._add(items, priorities, streams)
            self._max_priority = float(priorities.max(initial=self._max_priority))
        self._restored = self._inserted

    def close(self) -> None:
        self._store.close()

    def _add(self, items: np.ndarray, priorities: np.ndarray, streams: np.ndarray) -> None:
        if len(items):
            self._store.insert(items, priorities, streams)
        self._inserted += len(items)
        show_status(size=self.size())

    def _earning(self) -> int:
        """The items that fill the table to its minimum earn no samples under the ratio."""
        return self._inserted - max(self._spec.min_size, self._restored)

    def _room(self) -> float:
        if self._spec.kind.reads_once:
            return self._spec.capacity - self.size()
        return self._spec.room_under_ratio(self._earning(), self._sampled)

    def _can_sample(self) -> bool:
        return not self._spec.items_lacking(self.size(), self._earning(), self._sampled)
