"""Cuts the steps of many environments into sequences, with no loop over the environments.

Each environment makes a stream of rows. A row is an observation and the step taken from it. An
episode's last observation has a row too, whose step is not valid. Sequences are windows on that
stream, so a time limit always bootstraps from the true last observation.
"""

from typing import NamedTuple

import numpy as np

from mava_like.batch import Array, Nest
from mava_like.envs.step import TeamObservation
from mava_like.replay.table import Block
from mava_like.rollout.layout import SequenceLayout, StepRecord

_PADDING = 0  # The number of the padding row.


class _Streams(NamedTuple):
    """The recent rows of each environment as `[E, L]`, with the newest in the last column."""

    row: np.ndarray  # Its number among the stored rows.
    age: np.ndarray  # Rows before it in its episode.
    ends: np.ndarray  # It is an episode's last.
    due: np.ndarray  # A sequence starts here, and has not been written.


class SequenceWriter:
    """Collects steps with `add`, and gives the sequences that they complete with `flush`.

    Args:
        stride: With a stride, a sequence starts at every `stride`-th step of each episode, and is
            padded where it reaches outside the episode. With None, sequences follow each other
            and run on over resets, as if the stream were one episode.
        burn_in: Steps of `layout.steps` that lie before a sequence's start.
    """

    def __init__(
        self, layout: SequenceLayout, num_envs: int, stride: int | None, burn_in: int = 0
    ) -> None:
        self._layout = layout
        self._num_envs = num_envs
        self._cuts_episodes = stride is not None
        self._stride = stride or layout.steps
        self._burn_in = burn_in
        self._added: list[tuple[TeamObservation, StepRecord, Nest]] = []
        self._marks: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._age = np.zeros(num_envs, np.int64)
        self._everyone = np.ones(num_envs, bool)
        # Observations, steps and carries as bytes, for the rows that sequences still need.
        zeros = (np.zeros((1, packer.size), np.uint8) for packer in (layout.record, layout.carry))
        self._rows = [layout.observed_padding, *zeros]
        self._streams = _Streams(*(np.zeros((num_envs, 0), t) for t in (int, int, bool, bool)))

    def add(
        self, observed: TeamObservation, record: StepRecord, carry: Nest, keep: Array = None
    ) -> None:
        """Adds a row for each environment, or for those in `keep`. The arrays are not copied."""
        keep = self._everyone if keep is None else keep
        ends = keep & ~record.valid if self._cuts_episodes else ~self._everyone
        self._added.append((observed, record, carry))
        self._marks.append((keep, self._age, ends))
        self._age = np.where(ends, 0, self._age + keep)

    def flush(self, upcoming: TeamObservation) -> Block:
        """Returns the finished items. `upcoming` is what the environments will act on next."""
        streams, upcoming_rows = self._take_added(upcoming)
        width, length = streams.row.shape[1], self._layout.steps - self._burn_in
        columns = np.arange(width)
        # The last column that a sequence from each column may hold. `width` stands for `upcoming`.
        last = np.minimum.accumulate(np.where(streams.ends, columns, width)[:, ::-1], 1)[:, ::-1]
        env, start = np.nonzero(streams.due & ((last < width) | (columns + length <= width)))
        window = start[:, None] + np.arange(-self._burn_in, length + 1)
        first = np.maximum(start - self._burn_in, start - streams.age[env, start])
        inside = (window >= first[:, None]) & (window <= last[env, start][:, None])
        rows = np.concatenate([streams.row, upcoming_rows[:, None]], axis=1)
        windows = np.where(inside, rows[env[:, None], np.clip(window, 0, width)], _PADDING)
        items = self._gather(windows, rows[env, first])
        streams.due[env, start] = False
        self._keep_needed(streams)
        return Block(items, env)

    def _take_added(self, upcoming: TeamObservation) -> tuple[_Streams, np.ndarray]:
        """Stores the added rows. Returns the longer streams, and the numbers of `upcoming`."""
        layout, count = self._layout, self._num_envs
        observed, record, carry = map(list, zip(*self._added, strict=True))
        keep, age, ends = (np.stack(marks, axis=1) for marks in zip(*self._marks, strict=True))
        self._added, self._marks = [], []
        numbers = len(self._rows[0]) + np.arange((len(observed) + 1) * count).reshape(-1, count).T
        self._rows = [
            layout.observed.pack([*observed, upcoming], count, after=self._rows[0]),
            layout.record.pack(record, count, after=self._rows[1]),
            layout.carry.pack(carry, count, after=self._rows[2]),
        ]
        fresh = _Streams(numbers[:, :-1], age, ends, keep & ~ends & (age % self._stride == 0))
        joined = [np.concatenate(pair, axis=1) for pair in zip(self._streams, fresh, strict=True)]
        if not keep.all():  # The others move to the front, where no sequence reaches.
            kept = np.concatenate([np.ones_like(self._streams.due), keep], axis=1)
            order = np.argsort(kept, axis=1, kind="stable")
            joined = [np.take_along_axis(field, order, axis=1) for field in joined]
        return _Streams(*joined), numbers[:, -1]

    def _gather(self, windows: np.ndarray, first_rows: np.ndarray) -> np.ndarray:
        if not len(windows):
            return np.empty((0, self._layout.item_bytes), np.uint8)
        numbers = windows, windows[:, :-1], first_rows
        parts = [rows.take(each, axis=0) for rows, each in zip(self._rows, numbers, strict=True)]
        return np.concatenate([part.reshape(len(windows), -1) for part in parts], axis=1)

    def _keep_needed(self, streams: _Streams) -> None:
        oldest_due = np.argmax(np.append(streams.due.any(axis=0), True))
        streams = _Streams(*(field[:, max(oldest_due - self._burn_in, 0) :] for field in streams))
        used = np.append(_PADDING, streams.row)
        self._rows = [rows.take(used, axis=0) for rows in self._rows]
        self._streams = streams._replace(row=np.arange(1, len(used)).reshape(streams.row.shape))
