"""What a table is, and when it may be written and read."""

import dataclasses
import math
from typing import NamedTuple, Protocol

import numpy as np

from mava_like.errors import UsageError
from mava_like.replay.rows import RowSpec

# Keeps every item reachable, and importance weights finite.
MIN_PRIORITY = 1e-6


class TableKind(NamedTuple):
    """All that differs between a queue and the two kinds of replay."""

    reads_once: bool = False  # Items leave in order when sampled. Else the oldest leave when full.
    # Executors collect, with the newest weights, only what the next batch lacks.
    on_policy: bool = False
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
    """A table of items. An item is a sequence of replay, or a rollout in a queue.

    Attributes:
        sample_size: Items in one sample.
        min_size: Items held before the first sample.
        samples_per_insert: Inserts and samples wait for each other to hold this ratio.
        samples_ahead: Samples that executors may collect for a queue beyond the next one.
    """

    kind: TableKind
    rows: RowSpec
    capacity: int
    sample_size: int
    min_size: int = 1
    samples_per_insert: float | None = None
    priority_exponent: float = 1.0
    samples_ahead: int = 0

    def __post_init__(self) -> None:
        needed = self.sample_size if self.kind.reads_once else self.min_size
        if self.capacity < needed:
            raise UsageError(
                f"Replay holds {self.capacity:,} items, but training starts only at {needed:,}."
            )

    @property
    def held_item_bytes(self) -> int:
        """The memory of a full table, for each item."""
        if self.kind.reads_once:
            return self.rows.item_bytes
        return math.ceil(self.rows.table_bytes(self.capacity) / self.capacity)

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


class Sample(NamedTuple):
    """The items for one call of the learner."""

    # Each is `[n, ...]`: replay's as from `RowTable.take`, or a queue's one column of packed bytes.
    columns: list[np.ndarray]
    keys: np.ndarray  # [n, ...]; only the store that gave them can read them.
    probabilities: np.ndarray  # [n]
    held_seconds: float = 0.0  # For how long the call was held open until the items were due.


class Store(Protocol):
    """Holds items and selects among them. It never waits: `Replay` decides when to call it."""

    def insert(self, items: np.ndarray, priority: float) -> int: ...
    def sample(self, count: int) -> Sample: ...
    def close(self) -> None: ...
