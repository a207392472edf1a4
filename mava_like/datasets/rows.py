"""From a dataset's episodes to a table of the same rows that executors would have written."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import tree

from mava_like.batch import Array, Nest
from mava_like.datasets.episodes import Episode
from mava_like.datasets.reading import Dataset
from mava_like.envs.step import TeamObservation
from mava_like.envs.team import Team
from mava_like.errors import UsageError
from mava_like.graph import runtime
from mava_like.replay.array_ops import ArrayOps
from mava_like.replay.row_table import RowTable
from mava_like.replay.rows import Block
from mava_like.rollout.layout import StepRecord
from mava_like.rollout.spec import LearnerSpec, Recorded

_BLOCK_BYTES = 2**23


class Stream(NamedTuple):
    """One episode of one stream: T + 1 observations, and the fields of T steps."""

    observed: TeamObservation
    action: Nest
    reward: Nest
    discount: Nest
    acted: Nest


@dataclasses.dataclass(frozen=True, eq=False)
class RecordedRows:
    """A dataset as one learner sees it. The table holds a *window* of its episodes, which may be all."""

    dataset: Dataset
    everyone: Team
    sizes: np.ndarray  # [episodes, 2]; the rows and the sequences of each.
    windows: int = 1  # That one pass over the dataset takes.

    @classmethod
    def checked(cls, dataset: Dataset, everyone: Team, spec: LearnerSpec) -> "RecordedRows":
        """Reads every episode once, and refuses one that is unsound."""
        sizes, steps = np.zeros((dataset.num_episodes, 2), np.int64), 0
        numbers = range(dataset.num_episodes)
        for number, episode in enumerate(
            dataset.episodes(numbers, everyone, spec.team, spec.data.uses_state)
        ):
            steps += len(episode.observed.state) - 1
            for stream in streams_of(episode):
                rows = len(stream.observed.state)
                sizes[number] += rows, -(-(rows - 1) // spec.data.stride)
        if not sizes[:, 1].any():
            raise UsageError(f"{dataset.path.parent} is empty.")
        if steps != dataset.num_steps:
            raise UsageError(
                f"{dataset.path.parent} is cut off: its episodes have {steps:,} steps, and its "
                f"metadata says {dataset.num_steps:,}."
            )
        return cls(dataset, everyone, sizes)

    def within(self, capacity: int) -> "RecordedRows":
        """Returns it with windows of about so many sequences."""
        windows = min(-(-self.sizes[:, 1].sum() // capacity), np.count_nonzero(self.sizes[:, 1]))
        return dataclasses.replace(self, windows=int(windows))

    @property
    def recorded(self) -> Recorded:
        """The size of a table that holds any window."""
        sequences, rows = self.sizes[:, 1], self.sizes[:, 0]
        if self.windows == 1:
            return Recorded(int(rows.sum()), int(sequences.sum()))
        most = -(-rows.sum() // self.windows) + rows.max()
        return Recorded(int(most), int(most))

    def window(self, number: int, seed: int) -> np.ndarray:
        """Returns the episodes of a window. Each pass shuffles them, and cuts them into equal parts."""
        if self.windows == 1:
            return np.arange(len(self.sizes))
        completed, part = divmod(number, self.windows)
        order = np.random.default_rng([seed, completed]).permutation(
            np.flatnonzero(self.sizes[:, 1])
        )
        rows = self.sizes[order, 0]
        parts = (np.cumsum(rows) - rows) * self.windows // rows.sum()
        # An episode that is longer than a part also stands for the parts that it covers.
        return np.sort(order[parts == parts[parts <= part].max()])

    def table(self, spec: LearnerSpec, carry: Nest, episodes: Iterable[int]) -> RowTable:
        """`carry` is the recurrent state that every sequence starts from."""
        table = spec.table_for(self.recorded, ArrayOps())
        found = self.dataset.episodes(episodes, self.everyone, spec.team, spec.data.uses_state)
        pending, size = [], 0
        for stream in (stream for episode in found for stream in streams_of(episode)):
            pending.append(columns := _columns(stream, spec, carry))
            if (size := size + sum(x.nbytes for x in columns)) > _BLOCK_BYTES:
                _write(table, pending, spec)
                pending, size = [], 0
            runtime.current().heartbeat()
            runtime.current().check_stop()
        if pending:
            _write(table, pending, spec)
        return table


def streams_of(episode: Episode) -> Iterator[Stream]:
    """In a turn-based game, each agent has a stream of its own moves, as in `TurnRecorder`."""
    if episode.left is None:
        yield Stream(*episode[:5])
        return
    for name, acted in episode.acted.items():
        for slot in np.flatnonzero(acted.any(axis=0)):
            ends = {*np.flatnonzero(episode.left[name][:, slot]) + 1, len(acted)}
            for begin, end in zip(sorted({0, *ends}), sorted(ends), strict=False):
                if len(moves := begin + np.flatnonzero(acted[begin:end, slot])):
                    yield _own_moves(episode, name, slot, moves, end)


def _own_moves(episode: Episode, name: str, slot: int, moves: np.ndarray, end: int) -> Stream:
    """A move collects the agent's rewards until its next turn, or until its episode ends at `end`."""
    is_own = {g: (np.arange(x.shape[1]) == slot) & (g == name) for g, x in episode.acted.items()}
    observed = tree.map_structure(lambda x: x[np.append(moves, end)], episode.observed)
    for group, each in observed.observation.items():
        each.present[:] &= is_own[group]
        each.features[~each.present], each.legal[~each.present] = 0, True
    return Stream(
        observed,
        tree.map_structure(lambda x: x[moves], episode.action),
        {g: np.add.reduceat(x[:end], moves) * is_own[g] for g, x in episode.reward.items()},
        {g: x.present[1:].astype(np.float32) for g, x in observed.observation.items()},
        {g: x[moves] & is_own[g] for g, x in episode.acted.items()},
    )


def _columns(stream: Stream, spec: LearnerSpec, carry: Nest) -> list[Array]:
    """The last observation has a row too, whose step is not valid."""
    steps, past = len(stream.observed.state) - 1, {}
    if (discount := spec.data.return_discount) is not None:
        from scipy.signal import lfilter  # It takes most of a second to import.

        past = {g: lfilter([1], [1, -discount], x, axis=0) for g, x in stream.reward.items()}
    blank = spec.layout.record.zeros(steps)
    record = StepRecord(*stream[1:], past, blank.extras, np.ones(steps, bool), blank.version)
    taken = [np.concatenate([x, np.zeros_like(x[:1])]) for x in tree.flatten(record)]
    carried = [np.broadcast_to(x, (steps + 1, *x.shape)) for x in tree.flatten(carry)]
    return [*tree.flatten(stream.observed), *taken, *carried]


def _write(table: RowTable, streams: list[list[Array]], spec: LearnerSpec) -> None:
    """A block's columns end with an upcoming row. After a whole episode, nothing reads it."""
    columns = [
        np.concatenate([*parts, blank[None]], dtype=blank.dtype)[None]
        for blank, *parts in zip(table.spec.columns, *streams, strict=True)
    ]
    first = len(table.spec.observed)
    valid = spec.layout.record.nest(columns[first : first + len(table.spec.record)]).valid[:, :-1]
    _, sequences, is_complete = table.write(
        table.new_streams(1), Block(columns, np.ones_like(valid), valid)
    )
    table.insert(sequences[is_complete], np.ones(is_complete.sum(), bool))
