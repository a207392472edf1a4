"""Replay in a checkpoint: parts, from the oldest sequences to the newest, each whole in itself.

A part has each sequence's `last`, `padded` and `priorities`, and the entries that they need. For
ring R those are `R/0`, `R/1`, ... and the links `R/previous`. `R/slots` says where the entries lay,
so that a part that `continues` the one before shares entries with it again when it is restored.
"""

from collections.abc import Callable, Iterator

import numpy as np

from mava_like.replay.array_ops import ArrayOps
from mava_like.replay.row_table import Ring, RowTable
from mava_like.replay.rows import RowSpec

Part = dict[str, np.ndarray]

PART_BYTES = 32 * 2**20
_NOT_PLACED = -1


def part_of(table: RowTable, places: np.ndarray, priorities: np.ndarray) -> Part:
    """Returns the sequences in these places of a NumPy table."""
    used, own = _used(table, places), len(table.spec.columns)
    part = {"shape": _shape_of(table.spec)}
    for index, (ring, slots) in enumerate(zip(table.rings, used, strict=True)):
        columns = [column[slots] for column in ring.columns]
        columns[own:] = map(_indices, used[1:], columns[own:])
        part |= {f"{index}/{number}": column for number, column in enumerate(columns)}
        # No sequence of this part follows a link that leaves the part, so any value does for those.
        part[f"{index}/previous"] = _indices(slots, ring.previous[slots]) % len(slots)
        part[f"{index}/slots"] = slots.astype(np.int32)
    last = _indices(used[0], table.last[places])
    return part | {"last": last, "padded": table.padded[places], "priorities": priorities}


def in_parts(held: range, item_bytes: int, export: Callable[[int, int], Part]) -> Iterator[Part]:
    """Calls `export(start, stop)` for each part of the `held` sequences."""
    count, continues = max(PART_BYTES // item_bytes, 1), False
    for start in held[::count]:
        if len((part := export(start, min(start + count, held.stop)))["last"]):
            yield part | {"continues": np.array([continues])}
            continues = True


def table_of(part: Part, spec: RowSpec) -> RowTable:
    """Returns the part as a table with no padding and no room for more."""
    counts = len(spec.columns) + len(spec.stacks), *[1] * len(spec.stacks)
    rings = [
        Ring([part[f"{index}/{number}"] for number in range(count)], part[f"{index}/previous"])
        for index, count in enumerate(counts)
    ]
    return RowTable(spec, ArrayOps(), rings, part["last"], part["padded"])


def sliced(part: Part, start: int, stop: int) -> Part:
    """Returns a part with only some of the sequences."""
    return part | {name: part[name][start:stop] for name in ("last", "padded", "priorities")}


def fits(part: Part, spec: RowSpec) -> bool:
    return np.array_equal(part["shape"], _shape_of(spec))


class Restorer:
    """Puts parts into one NumPy table, which may have any capacity."""

    def __init__(self, table: RowTable) -> None:
        self._table = table
        # For each ring: the saved slots of the latest part's entries, and their numbers in the table.
        self._slots: list[np.ndarray] = []
        self._numbers: list[np.ndarray] = []

    def insert(self, part: Part) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields the places and the priorities of each few sequences, once they are in the table."""
        table, source = self._table, table_of(part, self._table.spec)
        self._note_shared(part)
        # A few at a time, so that their entries fill no more than an eighth of a ring.
        per_row = 1, *(stack.frames for stack in table.spec.stacks)
        rows = min(ring.size // most for ring, most in zip(table.rings, per_row, strict=True))
        count = min(max(rows // (8 * (table.spec.steps + 1)), 1), len(table.last))
        for start in range(0, len(source.last), count):
            some = slice(start, start + count)
            used = _used(source, some)
            self._forget_if_distant(used)
            for index in reversed(range(len(used))):  # Frames come first, since rows name them.
                self._copy(index, source.rings[index], used[index])
            last = self._slots_of(0, source.last[some])
            oldest = (numbers[own].min() for numbers, own in zip(self._numbers, used, strict=True))
            sequences = np.column_stack(np.broadcast_arrays(last, source.padded[some], *oldest))
            yield table.insert(sequences, np.ones(len(last), bool))[0], part["priorities"][some]

    def _note_shared(self, part: Part) -> None:
        """Numbers those of the part's entries that came with the part before."""
        slots = [part[f"{index}/slots"] for index in range(len(self._table.rings))]
        numbers = [np.full(len(each), _NOT_PLACED) for each in slots]
        for index, earlier in enumerate(self._slots if part.get("continues") else []):
            _, here, there = np.intersect1d(slots[index], earlier, return_indices=True)
            numbers[index][here] = self._numbers[index][there]
        self._slots, self._numbers = slots, numbers

    def _forget_if_distant(self, used: list[np.ndarray]) -> None:
        """As in `RowTable.write`, no sequence may reach back over more than a quarter of a ring."""
        for ring, numbers, own in zip(self._table.rings, self._numbers, used, strict=True):
            is_distant = ring.written - numbers[own] > ring.size // 4
            if (is_distant & (numbers[own] != _NOT_PLACED)).any():
                self._numbers = [np.full_like(each, _NOT_PLACED) for each in self._numbers]

    def _copy(self, index: int, source: Ring, used: np.ndarray) -> None:
        """Stores those of the `used` entries that have no number yet, and numbers them."""
        ring, numbers = self._table.rings[index], self._numbers[index]
        if not len(new := used[numbers[used] == _NOT_PLACED]):
            return
        numbers[new] = ring.written + np.arange(len(new))
        every = np.ones((1, len(new)), bool)
        (slots,) = self._table.allocate(ring, every, every, np.zeros(1, int))
        ring.previous[slots] = self._slots_of(index, source.previous[new])
        values, own = [column[new] for column in source.columns], len(self._table.spec.columns)
        values[own:] = [self._slots_of(*each) for each in enumerate(values[own:], 1)]
        for column, value in zip(ring.columns, values, strict=True):
            column[slots] = value

    def _slots_of(self, index: int, entries: np.ndarray) -> np.ndarray:
        return self._numbers[index][entries] % self._table.rings[index].size


def _used(table: RowTable, places: np.ndarray | slice) -> list[np.ndarray]:
    """Returns the slots that these sequences need in each ring, in ascending order."""
    rows = np.unique(table.window(table.last[places], table.padded[places])[0])
    return [rows, *map(np.unique, table.frame_slots(rows))]


def _indices(ascending: np.ndarray, slots: np.ndarray) -> np.ndarray:
    return np.searchsorted(ascending, slots).astype(np.int32)


def _shape_of(spec: RowSpec) -> np.ndarray:
    """All that must be equal for a part to fit, as text in bytes."""
    columns = [(x.dtype.name, x.shape) for x in spec.columns]
    text = repr((spec.steps, columns, [tuple(map(int, stack)) for stack in spec.stacks]))
    return np.frombuffer(text.encode(), np.uint8)
