"""Cuts the steps of many environments into sequences.

Each environment makes a stream of rows. A row is an observation and the step taken from it. An
episode's last observation has a row too, whose step is not valid. Sequences are windows on that
stream, so a time limit always bootstraps from the true last observation.
"""

import numpy as np

from mava_like.batch import Nest
from mava_like.replay.layout import Happened, Seen, SequenceLayout

_PADDING = 0  # The number of the padding row.


class SequenceWriter:
    """Collects steps with `add`, and gives the sequences that they complete with `flush`.

    Args:
        stride: With a stride, a sequence starts at every `stride`-th step of each episode, and is
            padded where it reaches outside the episode. With None, sequences follow each other
            and run on over resets.
        burn_in: Steps of `layout.steps` that lie before a sequence's start.
    """

    def __init__(
        self, layout: SequenceLayout, num_envs: int, stride: int | None, burn_in: int = 0
    ) -> None:
        self._layout = layout
        self._num_envs = num_envs
        self._stride = stride
        self._burn_in = burn_in
        self._added: list[tuple[Seen, Happened, Nest]] = []
        self._kept: list[np.ndarray] = []
        # Observations, steps and carries as bytes, for the rows that sequences still need.
        self._rows = [
            layout.seen_padding,
            np.zeros((1, layout.happened.size), np.uint8),
            np.zeros((1, layout.carry.size), np.uint8),
        ]
        # For each environment, its rows' numbers from where its next sequence begins.
        self._streams = [[_PADDING] * burn_in for _ in range(num_envs)]

    def add(
        self, seen: Seen, happened: Happened, carry: Nest, keep: np.ndarray | None = None
    ) -> None:
        """Adds a row for each environment, or for those in `keep`. The arrays are not copied."""
        self._added.append((seen, happened, carry))
        self._kept.append(np.ones(self._num_envs, bool) if keep is None else keep)

    def flush(self, upcoming: Seen) -> np.ndarray:
        """Returns the finished items. `upcoming` is what the environments will act on next."""
        layout, count = self._layout, self._num_envs
        seen, happened, carry = map(list, zip(*self._added, strict=True))
        numbers = len(self._rows[0]) + np.arange((len(seen) + 1) * count).reshape(-1, count)
        fresh = (
            layout.seen.pack([*seen, upcoming], count),
            layout.happened.pack(happened, count),
            layout.carry.pack(carry, count),
        )
        self._rows = [np.concatenate(pair) for pair in zip(self._rows, fresh, strict=True)]
        kept = np.stack(self._kept)
        valid = np.stack([step.valid for step in happened])
        windows: list[list[int]] = []
        for env in range(count):
            rows = numbers[:-1, env][kept[:, env]].tolist()
            if self._stride is None:
                self._streams[env] += rows
            else:
                self._extend_episodes(env, rows, valid[kept[:, env], env].tolist(), windows)
            self._cut_whole_windows(env, int(numbers[-1, env]), windows)
        self._added, self._kept = [], []
        items = self._gather(np.array(windows, np.int64).reshape(-1, layout.steps + 1))
        self._drop_unused_rows()
        return items

    def _extend_episodes(
        self, env: int, rows: list[int], valid: list[bool], windows: list[list[int]]
    ) -> None:
        width = self._layout.steps + 1
        for row, is_step in zip(rows, valid, strict=True):
            stream = self._streams[env]
            stream.append(row)
            if not is_step:
                for begin in range(0, len(stream) - 1 - self._burn_in, self._stride or 1):
                    window = stream[begin : begin + width]
                    windows.append(window + [_PADDING] * (width - len(window)))
                self._streams[env] = [_PADDING] * self._burn_in

    def _cut_whole_windows(self, env: int, upcoming: int, windows: list[list[int]]) -> None:
        steps, stream = self._layout.steps, [*self._streams[env], upcoming]
        begin = 0
        while begin + steps < len(stream):
            windows.append(stream[begin : begin + steps + 1])
            begin += self._stride or steps
        self._streams[env] = stream[begin:-1]

    def _gather(self, windows: np.ndarray) -> np.ndarray:
        if not len(windows):
            return np.empty((0, self._layout.item_bytes), np.uint8)
        seen, happened, carry = self._rows
        first_real = windows[np.arange(len(windows)), np.argmax(windows != _PADDING, axis=1)]
        parts = seen[windows], happened[windows[:, :-1]], carry[first_real]
        return np.concatenate([part.reshape(len(windows), -1) for part in parts], axis=1)

    def _drop_unused_rows(self) -> None:
        used = sorted({_PADDING}.union(*self._streams))
        renumbered = {old: new for new, old in enumerate(used)}
        self._rows = [rows[used] for rows in self._rows]
        self._streams = [[renumbered[row] for row in stream] for stream in self._streams]
