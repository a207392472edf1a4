"""The two ways to hold a table's items: each whole, or as windows that share their steps."""

import numpy as np

from mava_like.replay import saved
from mava_like.replay.pool import Pool
from mava_like.replay.windows import Steps, Windows, copy_frames


class WholeItems:
    """A ring of items, by their insertion numbers."""

    def __init__(self, item_bytes: int, capacity: int) -> None:
        self._items = np.empty((capacity, item_bytes), np.uint8)

    def put(self, numbers: np.ndarray, items: np.ndarray, streams: np.ndarray) -> None:
        self._items[numbers % len(self._items)] = items

    def take(self, numbers: np.ndarray) -> np.ndarray:
        return self._items[numbers % len(self._items)]

    def export(self, numbers: np.ndarray) -> saved.Part:
        return {"items": self.take(numbers)}


class SharedSteps:
    """A ring of items that holds each step once, and each frame of a stack once.

    An item is the slot of its last step, and each step names the one before. An item goes on from
    the last of its stream only if their overlap is equal byte for byte, and a frame is shared only
    with an equal one. So any items come back as they were put, and only the memory depends on how
    well they fit `windows`. Slot 0 is the padding, which comes before itself.
    """

    def __init__(self, windows: Windows, capacity: int) -> None:
        self._windows, self._capacity = windows, capacity
        most, stacks = capacity * (windows.steps + 1), windows.stacks
        frame_slots = (((stack.frames,), np.int32) for stack in stacks)
        self._steps = Pool(most, ((), np.int32), ((windows.row_bytes,), np.uint8), *frame_slots)
        self._frames = [Pool(most * x.frames, (x.frame_shape, np.uint8)) for x in stacks]
        self._padding = np.frombuffer(windows.padding, np.uint8)
        no_record = np.zeros((1, windows.record_bytes), np.uint8)
        self._steps.arrays[1][0] = windows.rows(self._padding[None], no_record)
        self._lasts = np.empty(capacity, np.int32)
        self._padded = np.empty(
            capacity, np.min_scalar_type(windows.steps)
        )  # Steps after the last.
        self._streams = np.empty(capacity, np.int32)
        self._carries = np.empty((capacity, windows.carry_bytes), np.uint8)
        self._newest: dict[int, int] = {}  # The last item of each stream.
        self._oldest = 0

    @staticmethod
    def bytes_per_item(windows: Windows) -> int:
        """The memory of an item in a long episode."""
        slots = 1 + sum(stack.frames for stack in windows.stacks)
        return windows.stride * (windows.step_bytes + 4 * slots) + windows.carry_bytes + 10

    @property
    def used_bytes(self) -> int:
        """Once the ring is full."""
        rings = self._lasts, self._padded, self._streams, self._carries
        pools = self._steps, *self._frames
        return sum(ring.nbytes for ring in rings) + sum(pool.used_bytes for pool in pools)

    def put(self, numbers: np.ndarray, items: np.ndarray, streams: np.ndarray) -> None:
        """`numbers` count up, and are at most as many as the capacity."""
        windows, held = self._windows, range(self._oldest, int(numbers[-1]) + 1)
        observed, records, carries = windows.split(items)
        is_padding = (observed == self._padding).all(axis=2)
        is_padding[:, 1:] &= ~records.any(axis=2)
        padded = _leading(is_padding[:, :0:-1])
        earlier = self._continued(numbers, items, streams, padded)
        width = windows.steps + 1
        begin = np.where(earlier < 0, _leading(is_padding), width - windows.stride)
        columns = np.arange(width)
        item, column = np.nonzero((columns >= begin[:, None]) & (columns < width - padded[:, None]))
        slots = self._steps.allocate(len(item), held)
        lasts, before = self._link(numbers, earlier, np.bincount(item, None, len(items)), slots)
        links, rows = self._steps.arrays[:2]
        links[slots] = before
        # No item shows the record that led to its first observation, so any will do there.
        rows[slots] = windows.rows(new := observed[item, column], records[item, column - 1])
        for index in range(len(self._frames)):
            self._put_frames(index, new, slots, before, held)
        places = numbers % self._capacity
        self._lasts[places], self._padded[places] = lasts, padded
        self._streams[places], self._carries[places] = streams, carries
        self._steps.keep(used := self._slots(places), held)
        for pool, frame_slots in zip(self._frames, self._steps.arrays[2:], strict=True):
            pool.keep(frame_slots[used], held)
        self._oldest = max(held.stop - self._capacity, 0)

    def take(self, numbers: np.ndarray) -> np.ndarray:
        places = numbers % self._capacity
        return self._windows.assemble(self._held(), self._slots(places), self._carries[places])

    def export(self, numbers: np.ndarray) -> saved.Part:
        places = numbers % self._capacity
        each = self._slots(places), self._carries[places], self._streams[places]
        return saved.shared_part(self._windows, self._held(), *each)

    def _held(self) -> Steps:
        _, rows, *frame_slots = self._steps.arrays
        return Steps(rows, frame_slots, [pool.arrays[0] for pool in self._frames])

    def _slots(self, places: np.ndarray) -> np.ndarray:
        """Returns those of each item's observations, as `[n, steps + 1]`."""
        steps, links = self._windows.steps, self._steps.arrays[0]
        chain = np.zeros((2 * steps + 1, len(places)), np.intp)  # Padding follows the last step.
        chain[steps] = self._lasts[places]
        for column in range(steps, 0, -1):
            chain[column - 1] = links.take(chain[column])
        columns = self._padded[places][:, None] + np.arange(steps + 1)
        return chain[columns, np.arange(len(places))[:, None]]

    def _continued(
        self, numbers: np.ndarray, items: np.ndarray, streams: np.ndarray, padded: np.ndarray
    ) -> np.ndarray:
        """For each item, the number of the one that it goes on from, or -1."""
        found = []
        for number, stream in zip(numbers.tolist(), streams.tolist(), strict=True):
            found.append(-1 if stream == saved.NO_STREAM else self._newest.get(stream, -1))
            self._newest[stream] = number
        earlier, stride = np.array(found), self._windows.stride
        is_held, here = earlier >= self._oldest, np.maximum(earlier - numbers[0], 0)
        theirs, their_padded = items[here], padded[here]
        stored = np.flatnonzero(is_held & (earlier < numbers[0]))
        theirs[stored] = self.take(earlier[stored])
        their_padded[stored] = self._padded[earlier[stored] % self._capacity]
        fits = is_held & (their_padded == np.maximum(padded - stride, 0))
        for own, other in zip(*(self._windows.split(x)[:2] for x in (items, theirs)), strict=True):
            fits &= (own[:, :-stride] == other[:, stride:]).all(axis=(1, 2))
        return np.where(fits, earlier, -1)

    def _link(
        self, numbers: np.ndarray, earlier: np.ndarray, counts: np.ndarray, slots: list[int]
    ) -> tuple[list[int], list[int]]:
        """Given each item's count of new steps, returns its last slot, and the one before each new."""
        first, lasts, before = int(numbers[0]), list[int](), list[int]()
        stored = np.where(earlier < 0, 0, self._lasts[earlier % self._capacity]).tolist()
        for number, last, count in zip(earlier.tolist(), stored, counts.tolist(), strict=True):
            chain = [lasts[number - first] if number >= first else last]
            chain += slots[len(before) : len(before) + count]
            lasts.append(chain.pop())
            before += chain
        return lasts, before

    def _put_frames(
        self, index: int, observed: np.ndarray, slots: list[int], before: list[int], held: range
    ) -> None:
        """Stores those frames of one stack that are not blank, repeated, or in the step before."""
        pool, frame_slots = self._frames[index], self._steps.arrays[2 + index]
        stacks = self._windows.stacks[index].view(observed)
        for stack, slot, earlier in zip(stacks, slots, before, strict=True):
            known_slots = [0, *frame_slots[earlier].tolist()]
            known = [pool.arrays[0][each].tobytes() for each in known_slots]
            for place, frame in enumerate(_contiguous(stack)):
                if (content := frame.tobytes()) not in known:
                    known_slots += pool.allocate(1, held)
                    known.append(content)
                    pool.arrays[0][known_slots[-1]] = frame
                frame_slots[slot, place] = known_slots[known.index(content)]


def _leading(flags: np.ndarray) -> np.ndarray:
    """Counts the flags that hold at the beginning of each row."""
    return np.logical_and.accumulate(flags, axis=1).sum(axis=1)


def _contiguous(stack: np.ndarray) -> np.ndarray:
    copy_frames(frames := np.empty(stack.shape, np.uint8), stack)
    return frames
