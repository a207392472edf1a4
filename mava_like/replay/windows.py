"""How an item is a window on a stream of steps, and how it is put together from them."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

# Items are put together a few at a time, so that their parts are still in the processor's cache.
_ASSEMBLY_BYTES = 2**19
_LARGE_FRAME_BYTES = 2**12


class Stack(NamedTuple):
    """Where a stack of frames lies in an observation: as `[outer, frames, inner]` bytes an agent."""

    begin: int
    agents: int
    agent_bytes: int  # From one agent's stack to the next one's.
    outer: int
    frames: int
    inner: int

    @property
    def frame_shape(self) -> tuple[int, int, int]:
        return self.agents, self.outer, self.inner

    def spans(self) -> list[tuple[int, int]]:
        begins = (self.begin + agent * self.agent_bytes for agent in range(self.agents))
        return [(begin, begin + self.outer * self.frames * self.inner) for begin in begins]

    def view(self, observed: np.ndarray) -> np.ndarray:
        """Shows the stack in `[..., bytes]` observations as `[..., frames, *frame_shape]`."""
        shape = *observed.shape[:-1], self.frames, *self.frame_shape
        strides = *observed.strides[:-1], self.inner, self.agent_bytes, self.frames * self.inner, 1
        return as_strided(observed[..., self.begin :], shape, strides)


class Steps(NamedTuple):
    """Steps by their slots."""

    rows: np.ndarray  # An observation without its stacks, then the record that led to it.
    frame_slots: Sequence[np.ndarray]  # For each stack, `[slots, frames]`: where its frames are.
    frames: Sequence[np.ndarray]


@dataclasses.dataclass(frozen=True)
class Windows:
    """An item is `steps` + 1 observations, then `steps` records, then a carry.

    Attributes:
        stride: The steps between one item of a stream and the next.
        padding: The observation that stands outside an episode. The record there is zeros.
    """

    steps: int
    stride: int
    padding: bytes
    record_bytes: int
    carry_bytes: int
    stacks: tuple[Stack, ...] = ()

    @property
    def item_bytes(self) -> int:
        observed = (self.steps + 1) * len(self.padding)
        return observed + self.steps * self.record_bytes + self.carry_bytes

    @property
    def row_bytes(self) -> int:
        return sum(end - begin for begin, end in self._unstacked) + self.record_bytes

    @property
    def step_bytes(self) -> int:
        """What is new in one step, if each stack has one new frame."""
        return self.row_bytes + sum(x.agents * x.outer * x.inner for x in self.stacks)

    def split(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns views of the observations, the records and the carries."""
        observed_end = (self.steps + 1) * len(self.padding)
        records_end = self.item_bytes - self.carry_bytes
        return (
            items[:, :observed_end].reshape(len(items), self.steps + 1, len(self.padding)),
            items[:, observed_end:records_end].reshape(len(items), self.steps, self.record_bytes),
            items[:, records_end:],
        )

    def rows(self, observed: np.ndarray, records: np.ndarray) -> np.ndarray:
        parts = [observed[:, begin:end] for begin, end in self._unstacked]
        return np.concatenate([*parts, records], axis=1)

    def assemble(self, steps: Steps, slots: np.ndarray, carries: np.ndarray) -> np.ndarray:
        """Returns the items whose observations are in the `[n, steps + 1]` slots."""
        items = np.empty((len(slots), self.item_bytes), np.uint8)
        observed, records, their_carries = self.split(items)
        their_carries[:] = carries
        stacks = []
        for stack, frame_slots, frames in zip(self.stacks, *steps[1:], strict=True):
            if stack.outer == 1 and stack.inner >= _LARGE_FRAME_BYTES:
                self._copy_singly(items, stack, frame_slots.take(slots, axis=0), frames)
            else:
                stacks.append((stack.view(observed), frame_slots.take(slots, axis=0), frames))
        staged_bytes = self.item_bytes if stacks else (self.steps + 1) * self.row_bytes
        count = max(_ASSEMBLY_BYTES // staged_bytes, 1)
        for some in (slice(start, start + count) for start in range(0, len(slots), count)):
            rows, at = steps.rows.take(slots[some], axis=0), 0
            for begin, end in self._unstacked:
                observed[some, :, begin:end] = rows[..., at : at + end - begin]
                at += end - begin
            records[some] = rows[:, 1:, at:]
            for view, frame_slots, frames in stacks:
                copy_frames(view[some], frames.take(frame_slots[some], axis=0))
        return items

    def _copy_singly(
        self, items: np.ndarray, stack: Stack, slots: np.ndarray, frames: np.ndarray
    ) -> None:
        """NumPy would gather the frames first, and so copy each twice."""
        size, agent = stack.inner, np.arange(stack.agents)
        item, step, frame = (x[..., None] for x in np.indices(slots.shape, sparse=True))
        targets = item * self.item_bytes + step * len(self.padding) + stack.begin
        targets = targets + agent * stack.agent_bytes + frame * size
        sources = (slots[..., None].astype(np.int64) * stack.agents + agent) * size
        into, out_of = items.reshape(-1).data, frames.reshape(-1).data
        for target, source in zip(targets.ravel().tolist(), sources.ravel().tolist(), strict=True):
            into[target : target + size] = out_of[source : source + size]

    @functools.cached_property
    def _unstacked(self) -> list[tuple[int, int]]:
        edges = sorted(edge for stack in self.stacks for span in stack.spans() for edge in span)
        spans = zip([0, *edges[1::2]], [*edges[::2], len(self.padding)], strict=True)
        return [(begin, end) for begin, end in spans if end > begin]


def copy_frames(target: np.ndarray, frames: np.ndarray) -> None:
    """NumPy copies along the last axis, which is slow if that is short, as where frames are channels."""
    count, _, outer, inner = frames.shape[-4:]
    if outer <= inner:
        target[...] = frames
        return
    for frame, byte in np.ndindex(count, inner):
        target[..., frame, :, :, byte] = frames[..., frame, :, :, byte]
