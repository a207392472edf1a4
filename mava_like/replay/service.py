"""The replay node: one table, and the rules for when it may be written and read."""

import time
from collections.abc import Callable

import numpy as np

from mava_like.errors import FatalError
from mava_like.graph.runtime import hold_call, show_status
from mava_like.replay.array_store import ArrayQueue, ArrayReplay
from mava_like.replay.rows import Block
from mava_like.replay.saved import Part
from mava_like.replay.table import MIN_PRIORITY, Sample, Store, TableSpec

StoreMaker = Callable[[TableSpec, int], Store]


def array_store(spec: TableSpec, seed: int) -> Store:
    return ArrayQueue() if spec.kind.reads_once else ArrayReplay(spec, seed)


def reverb_store(spec: TableSpec, seed: int) -> Store:
    """Imports Reverb, and with it TensorFlow, only in the process that holds the table."""
    from mava_like.replay.reverb_store import ReverbQueue, ReverbReplay

    return ReverbQueue(spec) if spec.kind.reads_once else ReverbReplay(spec, seed)


def checked_priorities(priorities: np.ndarray) -> np.ndarray:
    # One NaN would end a Reverb table's worker for good.
    if not np.all(np.isfinite(priorities) & (priorities >= 0)):
        raise FatalError("A priority is NaN, infinite or negative.")
    return np.maximum(priorities.astype(np.float64), MIN_PRIORITY)


class Replay:
    """The node that takes the executors' experience and gives the trainer its batches.

    No call waits longer than a moment: it says what could be done, and the caller asks again.
    A block is accepted in part when there is room for only a part. So whatever the sizes of blocks
    and samples, either an insert or a sample can always go ahead.
    """

    def __init__(self, spec: TableSpec, seed: int = 0, store: StoreMaker = array_store) -> None:
        self._spec = spec
        self._store = store(spec, seed)
        self._inserted = 0
        self._restored = 0
        self._sampled = 0
        self._trained = 0
        self._max_priority = 1.0

    def write(self, block: Block) -> np.ndarray:
        """Takes rows for replay. Returns the sequences that found no room, for `insert`."""
        sequences = self._rows.write(block)
        return sequences[self._add(sequences) :]

    def insert(self, items: np.ndarray) -> int:
        """Takes as many of the first items as there is room for, and returns how many.

        The items are a queue's packed rollouts, or the sequences that `write` returned.
        """
        size = self._spec.rows.item_bytes
        if self._spec.kind.reads_once and (items.dtype, items.shape[1:]) != (np.uint8, (size,)):
            raise ValueError(
                f"The queue takes rollouts of {size} bytes, "
                f"but got {items.dtype} of shape {items.shape}."
            )
        return self._add(items) if hold_call(lambda: self._room() >= 1) else 0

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
        self._rows.update_priorities(keys, priorities)

    def wants_rollouts(self) -> bool:
        """Whether a queue lacks items for an update. While not, new rollouts would only go stale."""
        return hold_call(lambda: self._spec.rollouts_wanted(self._inserted, self._trained) > 0)

    def size(self) -> int:
        return self._filled() if self._spec.kind.reads_once else len(self._rows.held)

    def held_range(self) -> tuple[int, int]:
        """Returns the insertion numbers of the oldest sequence and of the next one."""
        return self._rows.held.start, self._rows.held.stop

    def export(self, start: int, stop: int) -> Part:
        """Returns the sequences with these insertion numbers, as far as they are still held."""
        return self._rows.export(start, stop)

    def restore(self, part: Part) -> None:
        """Puts exported sequences back. They have been trained on, so they earn no new samples."""
        self._rows.restore(part)
        self._max_priority = float(part["priorities"].max(initial=self._max_priority))
        self._restored = self._inserted = self._inserted + len(part["priorities"])
        show_status(size=self.size())

    def close(self) -> None:
        self._store.close()

    @property
    def _rows(self) -> ArrayReplay:
        if not isinstance(self._store, ArrayReplay):
            raise ValueError("A queue takes whole rollouts, has no priorities, and is not saved.")
        return self._store

    def _add(self, items: np.ndarray) -> int:
        count = int(max(min(len(items), self._room()), 0))
        if count:
            self._inserted += self._store.insert(items[:count], self._max_priority)
            show_status(size=self.size())
        return count

    def _filled(self) -> int:
        """The size by which samples fall due. Replay holds less if its rows have run out."""
        if self._spec.kind.reads_once:
            return self._inserted - self._sampled
        return min(self._inserted, self._spec.capacity)

    def _earning(self) -> int:
        """The items that fill the table to its minimum earn no samples under the ratio."""
        return self._inserted - max(self._spec.min_size, self._restored)

    def _room(self) -> float:
        if self._spec.kind.reads_once:
            return self._spec.capacity - self._filled()
        return self._spec.room_under_ratio(self._earning(), self._sampled)

    def _can_sample(self) -> bool:
        return not self._spec.items_lacking(self._filled(), self._earning(), self._sampled)
