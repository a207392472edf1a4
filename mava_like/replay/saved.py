"""Replay in a checkpoint: parts, each of which can be read alone and under any settings.

A part has `priorities`, and either whole `items`, which is all that formats 1 and 2 know, or the
steps and frames that its items share.
"""

from collections.abc import Iterator

import numpy as np

from mava_like.replay.windows import Stack, Steps, Windows

Part = dict[str, np.ndarray]

PART_BYTES = 32 * 2**20
NO_STREAM = -1  # For an item whose neighbours are not known.
_OF_EACH_ITEM = "items", "priorities", "slots", "carries", "streams"


def shared_part(
    windows: Windows, steps: Steps, slots: np.ndarray, carries: np.ndarray, streams: np.ndarray
) -> Part:
    used, slots = _renumbered(slots)
    part = {
        "sizes": np.array([windows.steps, windows.stride, windows.record_bytes]),
        "padding": np.frombuffer(windows.padding, np.uint8),
        "stacks": np.array(windows.stacks, np.int64).reshape(-1, len(Stack._fields)),
        "rows": steps.rows[used],
        "slots": slots,
        "carries": carries,
        "streams": streams,
    }
    for index, (frame_slots, frames) in enumerate(zip(*steps[1:], strict=True)):
        used_frames, part[f"frame_slots_{index}"] = _renumbered(frame_slots[used])
        part[f"frames_{index}"] = frames[used_frames]
    return part


def item_bytes_of(part: Part) -> int:
    return part["items"].shape[1] if "items" in part else _windows_of(part).item_bytes


def blocks_of(part: Part) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yields whole items, a few at a time, with their priorities and their streams."""
    if "items" in part:
        yield part["items"], part["priorities"], np.full(len(part["items"]), NO_STREAM)
        return
    windows = _windows_of(part)
    stacks = range(len(windows.stacks))
    frame_slots, frames = ([part[f"{x}_{i}"] for i in stacks] for x in ("frame_slots", "frames"))
    steps = Steps(part["rows"], frame_slots, frames)
    count = max(PART_BYTES // 8 // windows.item_bytes, 1)
    for some in (slice(start, start + count) for start in range(0, len(part["slots"]), count)):
        items = windows.assemble(steps, part["slots"][some], part["carries"][some])
        yield items, part["priorities"][some], part["streams"][some]


def dealt(part: Part, shares: int, first: int) -> list[Part]:
    """Splits a part evenly, and keeps each stream together as far as that allows.

    The shares from `first` on get the items that are left over.
    """
    count = len(part["priorities"])
    order = np.argsort(part.get("streams", np.zeros(count)), kind="stable")
    chosen = [np.sort(each) for each in np.array_split(order, shares)]
    return [
        part | {name: part[name][chosen[share - first]] for name in _OF_EACH_ITEM if name in part}
        for share in range(shares)
    ]


def _windows_of(part: Part) -> Windows:
    steps, stride, record_bytes = part["sizes"].tolist()
    stacks = tuple(Stack(*each) for each in part["stacks"].tolist())
    padding, carry_bytes = part["padding"].tobytes(), part["carries"].shape[1]
    return Windows(steps, stride, padding, record_bytes, carry_bytes, stacks)


def _renumbered(slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    used, numbers = np.unique(slots, return_inverse=True)
    return used, numbers.reshape(slots.shape).astype(np.int32)
