"""What executors send, and what shape it has.

Each environment, or each agent of a turn-based game, makes a stream of rows. A row is an observation,
the step taken from it, and the carry before that step. An episode's last observation has a row too,
whose step is not valid, so a time limit bootstraps from the true last observation.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mava_like.batch import Array
from mava_like.replay.array_ops import ArrayOps

# Up to this size, a table has rows for all its sequences however short the episodes are.
SMALL_TABLE_BYTES = 32 * 2**20
# A larger table has at least this share of rows to spare, for the episodes' last observations.
_SPARE = 0.02
_LINK_BYTES = 8  # An entry's `previous` and `needed_by`.


class Block(NamedTuple):
    """The next rows of some streams."""

    # [streams, n + 1, ...]. The last row has only the observation that the stream will act on next.
    columns: list[Array]
    keep: Array  # [streams, n]; whether the stream has this row.
    valid: Array  # [streams, n]
    source: int = 0  # Names the writer. Its streams go on only in the block with the next `number`.
    number: int = 0

    def pick(self, streams: np.ndarray) -> "Block":
        columns = [column[streams] for column in self.columns]
        return self._replace(columns=columns, keep=self.keep[streams], valid=self.valid[streams])


class Stack(NamedTuple):
    """Features of one column, from `begin` on, that are `[outer, frames, inner]` for each agent."""

    column: int
    begin: int
    outer: int
    frames: int
    inner: int


@dataclasses.dataclass(frozen=True, eq=False)
class RowSpec:
    """The rows of one table, and the sequences that are cut from them.

    Attributes:
        observed: The arrays of an observation, with the values that stand outside an episode.
        record: Zeros like the arrays of a step.
        carry: Zeros like the arrays of the recurrent state.
        stride: A sequence starts at every `stride`-th step of an episode.
        spans_episodes: Whether sequences run on over resets, as if a stream were one episode.
        streams: How many streams write to the table.
        block_rows: The most rows that a stream has in one block.
        stacks: The stacks whose frames are held once, in ascending order.
        names: Each column's path in the nest of a row.
    """

    observed: Sequence[np.ndarray]
    record: Sequence[np.ndarray]
    carry: Sequence[np.ndarray]
    length: int
    stride: int
    burn_in: int = 0
    spans_episodes: bool = False
    streams: int = 1
    block_rows: int = 1
    time_limit: int | None = None
    stacks: Sequence[Stack] = ()
    names: Sequence[str] = ()

    @property
    def steps(self) -> int:
        return self.burn_in + self.length

    @property
    def columns(self) -> list[np.ndarray]:
        return [*self.observed, *self.record, *self.carry]

    @property
    def item_bytes(self) -> int:
        """The size of one whole sequence."""
        parts = self.observed, self.record, self.carry
        sizes = [sum(x.nbytes for x in part) for part in parts]
        return (self.steps + 1) * sizes[0] + self.steps * sizes[1] + sizes[2]

    def blank_entries(self) -> list[list[np.ndarray]]:
        """Returns the columns of a row without its stacks, then those of a frame of each stack."""
        row, frames = self.split([x[None] for x in self.columns], ArrayOps())
        return [[x[0] for x in row], *([x[0, 0]] for x in frames)]

    def ring_sizes(self, capacity: int) -> list[int]:
        """Returns the slots for the rows of so many sequences, then for each stack's frames."""
        unfinished = self.streams * (self.steps + 1 + self.block_rows)
        spare = max(_SPARE, 2 / (self.time_limit or math.inf))
        usual = math.ceil(capacity * self.stride * (1 + spare)) + unfinished
        small, sizes = SMALL_TABLE_BYTES // sum(self._entry_bytes()), []
        for most_per_row in 1, *(stack.frames for stack in self.stacks):
            # A sequence may reach back over a quarter of a ring. See `RowTable`.
            least = 4 * most_per_row * unfinished
            ample = least + most_per_row * capacity * (self.stride + 1)
            sizes.append(max(least, usual, min(ample, small)))
        return sizes

    def table_bytes(self, capacity: int) -> int:
        return int(np.dot(self.ring_sizes(capacity), self._entry_bytes())) + 6 * capacity

    def split(self, columns: Sequence[Array], ops: ArrayOps) -> tuple[list[Array], list[Array]]:
        """Takes the stacks out of the columns, each as `[..., frames, agents, outer, inner]`."""
        rest, frames = list(columns), list[Array]()
        for column, begin, *shape in reversed(self.stacks):
            features, end = rest[column], begin + math.prod(shape)
            leading = features.shape[: features.ndim - self.observed[column].ndim]
            stacks = features[..., begin:end].reshape(*leading, -1, *shape)
            frames.insert(0, ops.frames_first(stacks))
            rest[column] = ops.xp.concatenate([features[..., :begin], features[..., end:]], -1)
        return rest, frames

    def join(self, rest: Sequence[Array], stacks: Sequence[Array], ops: ArrayOps) -> list[Array]:
        """Puts `[..., agents, outer, frames, inner]` stacks back among the other features."""
        columns = list(rest)
        for (column, begin, *_), stack in zip(self.stacks, stacks, strict=True):
            others = columns[column]
            features = stack.reshape(*others.shape[:-1], -1)
            parts = others[..., :begin], features, others[..., begin:]
            columns[column] = ops.xp.concatenate(parts, -1) if others.size else features
        return columns

    def _entry_bytes(self) -> list[int]:
        sizes = [sum(x.nbytes for x in each) + _LINK_BYTES for each in self.blank_entries()]
        return [sizes[0] + 4 * len(self.stacks), *sizes[1:]]
