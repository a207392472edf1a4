"""The few array operations that NumPy and JAX spell differently. These are NumPy's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mava_like.batch import Array


class ArrayOps:
    """`compute/device_ops.py` has the same operations for JAX."""

    xp: Any = np

    def put(
        self, arrays: Sequence[Array], slots: Array, values: Sequence[Array], mask: Array
    ) -> list[Array]:
        """Sets `array[slots] = value` where the mask holds, for each array and its value."""
        slots = slots[mask]
        for array, value in zip(arrays, values, strict=True):
            if array.size:
                array[slots] = value[mask] if value.ndim else value.astype(array.dtype)
        return list(arrays)

    def take(self, array: Array, slots: Array) -> Array:
        if not array.size:  # NumPy would still visit every slot.
            return np.empty((*slots.shape, *array.shape[1:]), array.dtype)
        return array.take(slots, axis=0)

    def running_max(self, array: Array) -> Array:
        return np.maximum.accumulate(array, axis=1)

    def chain(self, previous: Array, last: Array, count: int) -> Array:
        """Follows links back from `last`. Returns `[..., count]` slots, the oldest first."""
        slots = [last]
        for _ in range(count - 1):
            slots.append(previous.take(slots[-1]))
        return np.array(slots[::-1]).transpose(*range(1, last.ndim + 1), 0)

    def frames_first(self, stacks: Array) -> Array:
        """Turns `[..., agents, outer, frames, inner]` into `[..., frames, agents, outer, inner]`."""
        view = np.moveaxis(stacks, -2, -4)
        if view.shape[-2] == 1:
            return view
        _copy_frames(frames := np.empty(view.shape, view.dtype), view)
        return frames

    def stacked(self, frames: Array, slots: Array) -> Array:
        """Gathers `[..., frames]` slots into `[..., agents, outer, frames, inner]` stacks."""
        (_, agents, outer, inner), count = frames.shape, slots.shape[-1]
        shape = *slots.shape[:-1], agents, outer, count, inner
        if outer == 1:  # One gather puts each frame in its place.
            places = slots[..., None, :] * agents + np.arange(agents)[:, None]
            return frames.reshape(-1, inner).take(places, axis=0).reshape(shape)
        stacks = np.empty(shape, frames.dtype)
        # One sequence at a time stays in the processor's cache while its frames are interleaved.
        for target, own in zip(np.moveaxis(stacks, -2, -4), slots, strict=True):
            _copy_frames(target, frames.take(own, axis=0))
        return stacks


def _copy_frames(target: np.ndarray, frames: np.ndarray) -> None:
    """NumPy copies along the last axis, which is slow if that axis is short, as channels are."""
    count, _, outer, inner = frames.shape[-4:]
    if outer <= inner:
        target[...] = frames
        return
    for frame, channel in np.ndindex(count, inner):
        target[..., frame, :, :, channel] = frames[..., frame, :, :, channel]
