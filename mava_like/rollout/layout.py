"""Packs sequences into rows of bytes, so that a block travels as one array and is stored as one."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import tree

from mava_like.batch import Action, Array, Batch, Nest
from mava_like.envs.stacks import FrameStack
from mava_like.envs.step import TeamObservation
from mava_like.replay.windows import Stack, Windows


class StepRecord(NamedTuple):
    """What came of a step. The fields are those of `Batch`."""

    action: dict[str, Action]
    reward: dict[str, Array]
    discount: dict[str, Array]
    acted: dict[str, Array]
    past_return: dict[str, Array]
    extras: Nest
    valid: Array
    version: Array


class Packer:
    """Converts between a nest of arrays and bytes. The example has no leading dimensions."""

    def __init__(self, example: Nest) -> None:
        self._structure = tree.map_structure(lambda leaf: None, example)
        self._fields: list[tuple[slice, tuple[int, ...], np.dtype]] = []
        self.size = 0
        for leaf in tree.flatten(example):
            end = self.size + math.prod(leaf.shape) * np.dtype(leaf.dtype).itemsize
            self._fields.append((slice(self.size, end), tuple(leaf.shape), np.dtype(leaf.dtype)))
            self.size = end

    def offsets(self) -> Nest:
        """Returns the nest with the first byte of each array in its place."""
        return tree.unflatten_as(self._structure, [span.start for span, _, _ in self._fields])

    def zeros(self, count: int) -> Nest:
        return self.unpack(np.zeros((count, self.size), np.uint8))

    def pack(self, nests: list[Nest], count: int, after: np.ndarray | None = None) -> np.ndarray:
        """Takes nests of `[count, ...]` arrays. Returns the rows of `after`, then `count` a nest."""
        held = 0 if after is None else len(after)
        packed = np.empty((held + len(nests) * count, self.size), np.uint8)
        if held:
            packed[:held] = after
        columns = zip(*map(tree.flatten, nests), strict=True)
        for (span, shape, dtype), column in zip(self._fields, columns, strict=True):
            if span.stop > span.start:
                np.concatenate(column, out=packed[held:, span].view(dtype).reshape(-1, *shape))
        return packed

    def unpack(self, packed: np.ndarray) -> Nest:
        leaves = [
            np.ascontiguousarray(packed[..., span]).view(dtype).reshape(packed.shape[:-1] + shape)
            for span, shape, dtype in self._fields
        ]
        return tree.unflatten_as(self._structure, leaves)


class SequenceLayout:
    """An item is T + 1 observations, then T steps, then the carry before the first step."""

    def __init__(
        self, observed: TeamObservation, record: StepRecord, carry: Nest, steps: int
    ) -> None:
        self.observed, self.record, self.carry = Packer(observed), Packer(record), Packer(carry)
        self.steps = steps
        self._observed_end = (steps + 1) * self.observed.size
        self._records_end = self._observed_end + steps * self.record.size
        self.item_bytes = self._records_end + self.carry.size
        # Padding is all zeros, but with every action legal, so that no softmax turns NaN.
        blank = self.observed.zeros(1)
        for observation in blank.observation.values():
            observation.legal[:] = True
        self.observed_padding = self.observed.pack([blank], 1)

    def windows(self, stride: int, stacks: Iterable[FrameStack] = ()) -> Windows:
        """Describes the items to a table that shares their steps."""
        blank, offsets, placed = self.observed.zeros(1), self.observed.offsets(), []
        for stack in stacks:
            features = stack.features_in(blank)
            width, size = features.shape[-1], features.itemsize
            begin, agents = stack.features_in(offsets) + stack.begin * size, features.size // width
            shape = stack.outer, stack.frames, stack.inner * size
            placed.append(Stack(begin, agents, width * size, *shape))
        sizes = self.record.size, self.carry.size
        return Windows(self.steps, stride, self.observed_padding.tobytes(), *sizes, tuple(placed))

    def unpack(self, items: np.ndarray, weight: np.ndarray) -> Batch:
        """Turns `[..., item_bytes]` items into a batch with the same leading dimensions."""
        leading = items.shape[:-1]
        observed = items[..., : self._observed_end].reshape(*leading, self.steps + 1, -1)
        record = items[..., self._observed_end : self._records_end].reshape(
            *leading, self.steps, -1
        )
        carry = self.carry.unpack(items[..., self._records_end :])
        fields = self.observed.unpack(observed)._asdict() | self.record.unpack(record)._asdict()
        return Batch(**fields, carry=carry, weight=weight)
