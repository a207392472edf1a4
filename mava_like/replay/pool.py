"""Slots for the steps or the frames that items share."""

from typing import Any

import numpy as np

from mava_like.host import machine

_PAGE_SLOTS = 16


class Pool:
    """Arrays with one row for each slot. A page of slots is used again once no held item needs it.

    How many slots a table needs depends on its data, so the arrays are made large. The system gives
    them memory only as they are written, from the front. Slot 0 starts as zeros, and is never given.

    Args:
        slots: How many could be needed.
        columns: The shape and the type of each array's rows.
    """

    def __init__(self, slots: int, *columns: tuple[tuple[int, ...], Any]) -> None:
        slot_bytes = sum(np.dtype((dtype, shape)).itemsize for shape, dtype in columns)
        # Linux refuses to promise more than it has.
        pages = min(slots, machine.memory_bytes() * 3 // 4 // slot_bytes) // _PAGE_SLOTS + 2
        self.arrays = [np.empty((pages * _PAGE_SLOTS, *shape), dtype) for shape, dtype in columns]
        for array in self.arrays:
            array[0] = 0
        self._slot_bytes = slot_bytes
        self._needed_by = np.empty(pages, np.int64)  # The newest item that has a slot in each page.
        self._used_pages = 1
        self._spare_pages: list[int] = []
        self._open = range(0)

    @property
    def used_bytes(self) -> int:
        return self._used_pages * _PAGE_SLOTS * self._slot_bytes

    def allocate(self, count: int, held: range) -> list[int]:
        """Returns free slots for the newest of the `held` items. It may replace `arrays`."""
        slots: list[int] = []
        while missing := count - len(slots):
            self._open = self._open or self._free_page(held.start)
            self._needed_by[self._open.start // _PAGE_SLOTS] = held[-1]
            slots += self._open[:missing]
            self._open = self._open[missing:]
        return slots

    def keep(self, slots: np.ndarray, held: range) -> None:
        """Notes that the newest of the `held` items needs these slots too."""
        self._needed_by[slots // _PAGE_SLOTS] = held[-1]

    def _free_page(self, oldest_item: int) -> range:
        if not self._spare_pages:
            is_spare = self._needed_by[1 : self._used_pages] < oldest_item
            self._spare_pages = (1 + np.flatnonzero(is_spare)).tolist()
        if not self._spare_pages:
            if self._used_pages == len(self._needed_by):
                self._needed_by, *self.arrays = map(_longer, [self._needed_by, *self.arrays])
            self._spare_pages.append(self._used_pages)
            self._used_pages += 1
        first = self._spare_pages.pop() * _PAGE_SLOTS
        return range(first, first + _PAGE_SLOTS)


def _longer(array: np.ndarray) -> np.ndarray:
    longer = np.empty((2 * len(array), *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer
