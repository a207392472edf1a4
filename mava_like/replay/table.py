"""What a replay table is, and what a store must do to hold one."""

import dataclasses
from typing import NamedTuple, Protocol

import numpy as np

from mava_like.errors import UsageError

# Keeps every item reachable, and importance weights finite.
MIN_PRIORITY = 1e-6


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
        exportable: Whether the table's content may be read out for a checkpoint.
        samples_ahead: Samples that executors may collect for a queue beyond the next one.
    """

    kind: TableKind
    item_bytes: int
    capacity: int
    sample_size: int
    min_size: int = 1
    samples_per_insert: float | None = None
    priority_exponent: float = 1.0
    exportable: bool = False
    samples_ahead: int = 0

    def __post_init__(self) -> None:
        needed = self.sample_size if self.kind.reads_once else self.min_size
        if self.capacity < needed:
            raise UsageError(
                f"Replay holds {self.capacity:,} items, but training starts only at {needed:,}."
            )


class Sample(NamedTuple):
    """The items for one call of the learner."""

    items: np.ndarray  # [n, item_bytes] uint8
    keys: np.ndarray  # [n, ...]; only the store that gave them can read them.
    probabilities: np.ndarray  # [n]
    held_seconds: float = 0.0  # For how long the call was held open until the items were due.


class Store(Protocol):
    """Holds items and selects among them. It never waits: `Replay` decides when to call it."""

    def insert(self, items: np.ndarray, priorities: np.ndarray) -> None: ...

    def sample(self, count: int) -> Sample: ...

    def update_priorities(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        """Sets priorities. Keys of items that have been dropped are ignored."""

    def export(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the items with these insertion numbers, and their priorities."""

    def close(self) -> None: ...
