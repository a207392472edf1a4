"""What a replay table is, and what a store must do to hold one."""

import dataclasses
import math
from typing import NamedTuple, Protocol

import numpy as np

from mava_like.errors import UsageError
from mava_like.replay.items import SharedSteps
from mava_like.replay.saved import Part
from mava_like.replay.windows import Windows

# Keeps every item reachable, and importance weights finite.
MIN_PRIORITY = 1e-6
# Up to this size a table spends memory to save time: its items are whole, and quicker to sample.
SMALL_TABLE_BYTES = 32 * 2**20


class TableKind(NamedTuple):
    """All that differs between a queue and the two kinds of replay."""

    reads_once: bool = False  # Items leave in order when sampled. Else the oldest leave when full.
    on_policy: bool = (
        False  # Executors collect, with the newest weights, only what the next batch lacks.
    )
    spans_episodes: bool = False  # Sequences follow each other, and run on over resets.
    prioritized: bool = False


# By the name in `DataSpec.kind`.
TABLE_KINDS = {
    "queue": TableKind(reads_once=True, on_policy=True, spans_episodes=True),
    "uniform": TableKind(),
    "prioritized": TableKind(prioritized=True),
}


@dataclasses.dataclass(frozen=True)
class TableSpec:
    """A table of items, each a row of `item_bytes` bytes.

    Attributes:
        sample_size: Items in one sample.
        min_size: Items held before the first sample.
        samples_per_insert: Inserts and samples wait for each other to hold this ratio.
        samples_ahead: Samples that executors may collect for a queue beyond the next one.
        windows: If given, the items share their steps.
    """

    kind: TableKind
    item_bytes: int
    capacity: int
    sample_size: int
    min_size: int = 1
    samples_per_insert: float | None = None
    priority_exponent: float = 1.0
    samples_ahead: int = 0
    windows: Windows | None = None

    def __post_init__(self) -> None:
        needed = self.sample_size if self.kind.reads_once else self.min_size
        if self.capacity < needed:
            raise UsageError(
                f"Replay holds {self.capacity:,} items, but training starts only at {needed:,}."
            )

    @property
    def held_item_bytes(self) -> int:
        """The memory that one more item takes."""
        return SharedSteps.bytes_per_item(self.windows) if self.windows else self.item_bytes

    def rollouts_wanted(self, inserted: int, trained: int) -> int:
        """The items that a queue lacks for its next updates. More would only go stale."""
        return (1 + self.samples_ahead) * self.sample_size - (inserted - trained)

    def room_under_ratio(self, earning: int, sampled: int) -> float:
        """The items that replay may take, after so many that earned samples."""
        if (ratio := self.samples_per_insert) is None:
            return math.inf
        # With two samples of slack, executors and the trainer can work at the same time.
        return math.ceil((2 * self.sample_size + sampled - earning * ratio) / ratio)

    def items_lacking(self, size: int, earning: int, sampled: int) -> int:
        """The items that must still come before a sample is due."""
        if self.kind.reads_once:
            return max(self.sample_size - size, 0)
        ratio = self.samples_per_insert
        unearned = math.ceil((sampled - earning * ratio) / ratio) if ratio else 0
        return max(self.min_size - size, unearned, 0)


class Block(NamedTuple):
    """Items on their way to a table."""

    items: np.ndarray  # [n, item_bytes] uint8
    streams: np.ndarray  # [n]; an item may overlap the last one of the same stream.

    def pick(self, which: slice | np.ndarray) -> "Block":
        return Block(self.items[which], self.streams[which])


class Sample(NamedTuple):
    """The items for one call of the learner."""

    items: np.ndarray  # [n, item_bytes] uint8
    keys: np.ndarray  # [n, ...]; only the store that gave them can read them.
    probabilities: np.ndarray  # [n]
    held_seconds: float = 0.0  # For how long the call was held open until the items were due.


class Store(Protocol):
    """Holds items and selects among them. It never waits: `Replay` decides when to call it."""

    def insert(self, items: np.ndarray, priorities: np.ndarray, streams: np.ndarray) -> None: ...

    def sample(self, count: int) -> Sample: ...

    def update_priorities(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        """Sets priorities. Keys of items that have been dropped are ignored."""

    def total_weight(self) -> float:
        """Under priorities, the sum of what items are drawn in proportion to."""

    def export(self, start: int, stop: int) -> Part:
        """Returns the items with these insertion numbers, and their priorities."""

    def close(self) -> None: ...
