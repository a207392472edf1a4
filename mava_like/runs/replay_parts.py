"""Names and reads the parts of saved replay. Those of formats 1 to 3 are turned into today's.

Those formats saved whole `items`, or items that shared their steps, or the compiled loop's own
arrays. An item is the bytes of T + 1 observations, then T steps, then a carry.
"""

import hashlib
import itertools
from collections.abc import Iterator

import numpy as np

from mava_like.replay import saved
from mava_like.replay.array_ops import ArrayOps
from mava_like.replay.row_table import Ring, RowTable, new_frames
from mava_like.replay.rows import RowSpec
from mava_like.replay.table import TableSpec
from mava_like.runs.checkpoints import DEVICE_REPLAY, REPLAY, Checkpoint

_Items = Iterator[tuple[np.ndarray, float]]  # Each with its priority.


class DoesNotFit(Exception):
    """The replay was saved under settings that give its sequences another shape."""


def part_name(learner: str, number: int, shard: int | None = None) -> str:
    return f"{_prefix(learner)}{number:05}" + ("" if shard is None else f"-{shard}")


def read_parts(checkpoint: Checkpoint, learner: str, table: TableSpec) -> Iterator[saved.Part]:
    """Yields a learner's parts, shard by shard."""
    names = checkpoint.parts(prefix := _prefix(learner))
    names.sort(key=lambda name: int(name.removeprefix(prefix).partition("-")[2] or 0))
    for part in map(checkpoint.read, names):
        if "last" not in part:
            yield from _from_items(_items_of(part), table)
        elif saved.fits(part, table.rows):
            yield part
        else:
            raise DoesNotFit
    if not learner and checkpoint.parts(DEVICE_REPLAY):
        yield from _from_device(_device_arrays(checkpoint), table)


def _prefix(learner: str) -> str:
    return f"{REPLAY}.{learner}." if learner else f"{REPLAY}-"


def _items_of(part: saved.Part) -> _Items:
    if "items" in part:
        yield from zip(part["items"], part["priorities"], strict=True)
        return
    # A shared row is an observation without its stacks, then the step that led to it.
    size, places = len(part["padding"]), []
    for begin, agents, agent_bytes, outer, frames, inner in part["stacks"]:
        within = np.arange(outer * frames * inner).reshape(outer, frames, inner).swapaxes(0, 1)
        places.append(begin + agent_bytes * np.arange(agents)[:, None, None] + within[:, None])
    others = np.setdiff1d(np.arange(size), np.concatenate([[], *places], axis=None))
    for slots, carry, priority in zip(
        part["slots"], part["carries"], part["priorities"], strict=True
    ):
        rows, observed = part["rows"][slots], np.empty((len(slots), size), np.uint8)
        observed[:, others] = rows[:, : len(others)]
        for index, own in enumerate(places):
            observed[:, own] = part[f"frames_{index}"][part[f"frame_slots_{index}"][slots]]
        yield np.concatenate([observed, rows[1:, len(others) :], carry], axis=None), priority


def _from_items(items: _Items, table: TableSpec) -> Iterator[saved.Part]:
    """An item goes on from an earlier one if their overlap is equal."""
    spec, stride = table.rows, table.rows.stride
    ends = np.cumsum([x.nbytes for x in spec.columns])
    observed_end, record_end = ends[len(spec.observed) - 1], ends[-1 - len(spec.carry)]
    item_ends = np.cumsum(
        [(spec.steps + 1) * observed_end, spec.steps * (record_end - observed_end)]
    )
    rows, previous, sequences = list[np.ndarray](), list[int](), []
    overlaps: dict[bytes, list[int]] = {}  # The rows that a next item can go on from.
    for item, priority in items:
        if len(item) != spec.item_bytes:
            raise DoesNotFit
        observed, records, carry = np.split(item, item_ends)
        observed, records = observed.reshape(spec.steps + 1, -1), records.reshape(spec.steps, -1)
        steps = np.flatnonzero(records.any(axis=1))  # Padding has zeros, and gets no rows.
        first, last = steps[0], steps[-1] + 1
        window = overlaps.pop(_digest(observed[:-stride], records[:-stride]), [-1] * first)
        for observation in observed[len(window) : last + 1]:
            previous.append(window[-1] if len(window) > first else len(rows))
            window.append(len(rows))
            rows.append(np.zeros(ends[-1], np.uint8))
            rows[-1][:observed_end] = observation
        for step in steps:
            rows[window[step]][observed_end:record_end] = records[step]
        rows[window[first]][record_end:] = carry
        overlaps[_digest(observed[stride:], records[stride:])] = window[stride:]
        sequences.append((window[last], spec.steps - last, priority))
    if sequences:
        spans = zip(np.split(np.array(rows), ends[:-1], axis=1), spec.columns, strict=True)
        columns = [span.view(x.dtype).reshape(len(rows), *x.shape) for span, x in spans]
        rings = _with_shared_frames(columns, np.array(previous), spec)
        yield from _parts(table, rings, *map(np.array, zip(*sequences, strict=True)))


def _device_arrays(checkpoint: Checkpoint) -> dict[str, np.ndarray]:
    """A large array was saved as its shape, and pieces named `NAME@ROW`."""
    first, *pieces = checkpoint.parts(DEVICE_REPLAY)
    arrays = checkpoint.read(first)
    for key, piece in itertools.chain.from_iterable(checkpoint.read(x).items() for x in pieces):
        name, _, start = key.rpartition("@")
        if name not in arrays:
            arrays[name] = np.empty(arrays[f"shape of {name}"], piece.dtype)
        arrays[name][int(start) : int(start) + len(piece)] = piece
    return arrays


def _from_device(arrays: dict[str, np.ndarray], table: TableSpec) -> Iterator[saved.Part]:
    """Each stream had a lane of rows, and in a large table also a lane of frames for each stack."""
    spec, ages, streams = table.rows, arrays["ages"], len(arrays["written"])
    stacks = [f"frames/{n}/" for n in reversed(range(sum(x.endswith("/ends") for x in arrays)))]
    columns = [arrays.get(f"rows/{name}", np.empty(0)) for name in spec.names]
    wanted = spec.blank_entries()[0] if stacks else spec.columns
    if [(x.shape[1:], x.dtype) for x in columns] != [(x.shape, x.dtype) for x in wanted]:
        raise DoesNotFit
    rows, depth = np.arange(len(ages)), len(ages) // streams
    previous = np.where(ages > 0, _moved(rows, -1, depth), rows)
    rings = [Ring(columns, previous)] if stacks else _with_shared_frames(columns, previous, spec)
    for name, stack in zip(stacks, spec.stacks, strict=False):
        frames = arrays[name + "frames"][:-1]
        size, frames = (
            len(frames) // streams,
            frames.reshape(len(frames), -1, stack.outer, stack.inner),
        )
        columns.append(rows // depth * size + (arrays[name + "ends"] - 1) % size)
        rings.append(Ring([frames], _moved(np.arange(len(frames)), -1, size)))
    places = (arrays["head"] + np.arange(-arrays["size"].item(), 0)) % len(arrays["starts"])
    starts, offsets = arrays["starts"][places, None], np.arange(1, spec.length + 1)
    # Ages count up within an episode, so a row of another cannot have the expected one.
    steps = (ages[_moved(starts, offsets, depth)] == ages[starts] + offsets).sum(axis=1)
    weights = arrays["weights"][places] if len(arrays["weights"]) else np.ones(len(places))
    priorities = weights.astype(np.float64) ** (1 / (table.priority_exponent or 1))
    return _parts(table, rings, _moved(starts[:, 0], steps, depth), spec.length - steps, priorities)


def _with_shared_frames(
    columns: list[np.ndarray], previous: np.ndarray, spec: RowSpec
) -> list[Ring]:
    """Takes whole rows and their links, and moves the stacks to rings of their own."""
    columns, stacks = spec.split(columns, ArrayOps())
    rings, is_first = [Ring(columns, previous)], previous == np.arange(len(previous))
    for frames in stacks:
        is_new, links_to_itself = new_frames(frames, previous, is_first, ArrayOps())
        slots = np.cumsum(is_new).reshape(is_new.shape) - 1
        links = np.where(is_new.sum(axis=1, keepdims=True) == 1, slots[previous, -1:], slots - 1)
        columns.append(slots[:, -1])
        rings.append(Ring([frames[is_new]], np.where(links_to_itself, slots, links)[is_new]))
    return rings


def _parts(
    table: TableSpec,
    rings: list[Ring],
    last: np.ndarray,
    padded: np.ndarray,
    priorities: np.ndarray,
) -> Iterator[saved.Part]:
    whole = RowTable(table.rows, ArrayOps(), rings, last, padded)
    return saved.in_parts(
        range(len(last)),
        table.held_item_bytes,
        lambda start, stop: saved.part_of(whole, np.arange(start, stop), priorities[start:stop]),
    )


def _moved(slots: np.ndarray, offsets: np.ndarray | int, lane_size: int) -> np.ndarray:
    return slots - slots % lane_size + (slots + offsets) % lane_size


def _digest(*arrays: np.ndarray) -> bytes:
    return hashlib.sha256(np.concatenate(arrays, axis=None).data).digest()
