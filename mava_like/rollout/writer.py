"""Gathers an executor's rows into what it sends: rows for replay, or whole rollouts for a queue."""

import dataclasses
import uuid
from typing import NamedTuple

import numpy as np
import tree

from mava_like.batch import Array, Nest
from mava_like.envs.step import TeamObservation
from mava_like.replay.array_ops import ArrayOps
from mava_like.replay.row_table import RowTable
from mava_like.replay.rows import Block
from mava_like.rollout.layout import StepRecord
from mava_like.rollout.spec import LearnerSpec


class Rollouts(NamedTuple):
    """Items on their way to a queue."""

    items: np.ndarray  # [n, item_bytes] uint8
    streams: np.ndarray  # [n]

    def pick(self, streams: np.ndarray) -> np.ndarray:
        return self.items[streams[self.streams]]


Written = Block | Rollouts


class Writer:
    """Collects rows with `add`, and gives what is to be sent with `flush`."""

    def __init__(self, spec: LearnerSpec, num_streams: int) -> None:
        self._blanks = [np.zeros((num_streams, *x.shape), x.dtype) for x in spec.table.rows.columns]
        self._rollouts = _RolloutCutter(spec, num_streams) if spec.table.kind.reads_once else None
        self._everyone = np.ones(num_streams, bool)
        self._rows: list[list[np.ndarray]] = []
        self._flags: list[tuple[np.ndarray, np.ndarray]] = []
        # A restarted executor is another source, so replay does not continue the old streams.
        self._source, self._blocks = uuid.uuid4().int, 0

    def add(
        self, observed: TeamObservation, record: StepRecord, carry: Nest, keep: Array = None
    ) -> None:
        """Adds a row for each stream, or for those in `keep`. The arrays are not copied."""
        self._rows.append(tree.flatten((observed, record, carry)))
        self._flags.append((self._everyone if keep is None else keep, record.valid))

    def flush(self, upcoming: TeamObservation) -> Written:
        """`upcoming` is what the streams will act on next."""
        observed = tree.flatten(upcoming)
        rows = [*self._rows, observed + self._blanks[len(observed) :]]
        columns = [
            _by_stream(each, blank) for blank, *each in zip(self._blanks, *rows, strict=True)
        ]
        keep, valid = np.array(self._flags, bool).transpose(1, 2, 0)
        block = Block(columns, keep, valid, self._source, self._blocks)
        self._rows, self._flags, self._blocks = [], [], self._blocks + 1
        return self._rollouts.cut(block) if self._rollouts else block


def _by_stream(rows: list[np.ndarray], blank: np.ndarray) -> np.ndarray:
    """Like `np.stack(rows, axis=1)`, which is several times slower for small arrays."""
    if blank.ndim == 1:
        return np.array(rows, blank.dtype).T.copy()
    joined = np.concatenate(rows, axis=1, dtype=blank.dtype)
    return joined.reshape(len(blank), len(rows), *blank.shape[1:])


class _RolloutCutter:
    """Holds each stream's rows until they make a rollout."""

    def __init__(self, spec: LearnerSpec, num_streams: int) -> None:
        rows = dataclasses.replace(spec.table.rows, streams=num_streams)
        lane_size = rows.length + 1 + max(rows.block_rows, 2 * rows.length)
        self._layout, self._table = spec.layout, RowTable.empty(rows, 1, ArrayOps(), lane_size)
        self._streams = self._table.new_streams(num_streams)

    def cut(self, block: Block) -> Rollouts:
        layout, (count, length) = self._layout, block.keep.shape
        if length == layout.steps and block.keep.all() and not (self._streams.age % length).any():
            return Rollouts(layout.pack(layout.whole_rollouts(block)), np.arange(count))
        self._streams, sequences, is_complete = self._table.write(self._streams, block)
        columns = self._table.take(*sequences[is_complete].T[:2])
        return Rollouts(layout.pack(columns), np.nonzero(is_complete.reshape(count, -1))[0])
