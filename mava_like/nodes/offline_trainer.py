"""The trainer of a run that learns from a dataset alone."""

import dataclasses
import math
from collections.abc import Mapping

from mava_like.datasets.rows import RecordedRows
from mava_like.nodes.compiled_trainer import CompiledTrainer
from mava_like.rollout.query import trainer_steps

_PASSES = 8  # Over each window, for a system that sets no ratio of samples to inserts.


@dataclasses.dataclass(eq=False)
class OfflineTrainer(CompiledTrainer):
    """Its compiled loop plays nothing. Between calls, it fills the tables with windows of the data.

    The window follows from a learner's trainer steps, so a resumed run goes on where it was.
    """

    datasets: Mapping[str, RecordedRows]

    def __post_init__(self) -> None:
        self._held: dict[str, int] = {}  # Each learner's window.
        super().__post_init__()

    def _before_call(self) -> int:
        cycles = []
        for name, rows in self.datasets.items():
            spec, done = self.training.spec.learners[name], trainer_steps(self._counts, name)
            sequences = rows.sizes[:, 1].sum() / rows.windows
            calls = sequences * (spec.data.samples_per_insert or _PASSES) / spec.table.sample_size
            updates = math.ceil(calls) * spec.data.updates_per_call
            window = done // updates if rows.windows > 1 else 0
            if self._held.get(name) != window:
                self._loop.fill(name, self._recorded_table("dataset", name, rows, window))
                self._held[name] = window
            left = math.ceil((updates - done % updates) / spec.data.updates_per_call)
            cycles.append(left if rows.windows > 1 else self._loop.round_cycles)
        return min(cycles)
