"""A trainer's way to its learner's table in the replay nodes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mava_like.batch import Batch
from mava_like.compute.learner import importance_weights
from mava_like.replay.shards import ShardedReplay
from mava_like.replay.table import Sample
from mava_like.rollout.spec import LearnerSpec


class Drawn(NamedTuple):
    """The batches of one call of the learner."""

    batches: Batch  # [updates_per_call, B, ...]
    keys: np.ndarray  # For `finish_sample`.
    held_seconds: float  # For how long replay held the call open until the batches were due.


class ReplayReader:
    """Make it once the checkpointer has answered, which it does after restoring the shards."""

    def __init__(self, spec: LearnerSpec, shards: Sequence[Any], seed: int) -> None:
        self._spec = spec
        self._replay = shards[0] if len(shards) == 1 else ShardedReplay(spec.table, shards, seed)

    def sample(self) -> Drawn | None:
        """Returns None if no sample is due yet."""
        sample = self._replay.sample()
        return sample and Drawn(self._unpack(sample), sample.keys, sample.held_seconds)

    def finish_sample(self, keys: np.ndarray, priorities: np.ndarray | None) -> None:
        self._replay.finish_sample(keys, None if priorities is None else priorities.ravel())

    def blank_batches(self) -> Batch:
        """Returns zeros in the shapes of a sample, to compile the update with."""
        layout, count = self._spec.layout, self._spec.table.sample_size
        columns = layout.sequences.zeros(count)
        columns = [layout.pack(columns)] if self._spec.table.kind.reads_once else columns
        return self._unpack(Sample(columns, np.zeros(count), np.ones(count)))

    def _unpack(self, sample: Sample) -> Batch:
        data, layout = self._spec.data, self._spec.layout
        shape = data.updates_per_call, self._spec.replayed
        weight = importance_weights(sample.probabilities.reshape(shape))
        columns = [x.reshape(*shape, *x.shape[1:]) for x in sample.columns]
        if self._spec.table.kind.reads_once:
            return layout.unpack(columns[0], weight)
        return layout.batch(columns, weight)
