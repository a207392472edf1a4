"""The executor of a game in JAX, which plays a whole block in one compiled call."""

from typing import Any

import jax
import numpy as np

from mava_like.compute.acting import JointPolicy
from mava_like.compute.compilation import compiled
from mava_like.compute.scan import Collector, require_finite_fields
from mava_like.envs.episodes import ScoreSums
from mava_like.graph import runtime
from mava_like.nodes.executor import Executor
from mava_like.nodes.inference import LocalPolicy
from mava_like.rollout.game import Roster
from mava_like.rollout.spec import RunSpec, block_length
from mava_like.rollout.writer import Written
from mava_like.system import as_version


class _ScannedLoop:
    """Takes the place of an `EnvLoop`. The same writers cut its rows into sequences."""

    def __init__(self, policy: JointPolicy, spec: RunSpec, num_envs: int) -> None:
        collector = Collector(policy, spec, num_envs, block_length(spec.pace, num_envs))

        def block(*arguments: Any) -> Any:
            playing, recording, rows, totals = collector.block(*arguments)
            return playing, recording, (rows, collector.upcoming(playing, recording), totals)

        self._start, self._block = compiled(collector.start, "once"), compiled(block, "act")
        self.num_envs, self._writers = num_envs, collector.recorders.make_writers()

    def reset(self, seed: int, context: np.ndarray, roster: Roster) -> None:
        self.playing, self._recording = self._start(seed, context, roster)

    def play(self, *arguments: Any) -> None:
        self.playing, self._recording, outputs = self._block(
            self.playing, self._recording, *arguments
        )
        by_learner, self._upcoming, self._totals = jax.device_get(outputs)
        require_finite_fields(self._totals.is_finite)
        for name, rows in by_learner.items():
            leaves, structure = jax.tree.flatten(rows)
            for row in zip(*leaves, strict=True):
                self._writers[name].add(*jax.tree.unflatten(structure, row))

    def flush(self) -> tuple[dict[str, Written], int, ScoreSums]:
        blocks = {name: each.flush(self._upcoming[name]) for name, each in self._writers.items()}
        return blocks, int(self._totals.steps), self._totals.scores

    def close(self) -> None:
        """It holds nothing."""


class ScanningExecutor(Executor):
    """An executor whose weights change only between blocks."""

    _policy: LocalPolicy

    def _make_loops(self) -> list[Any]:
        return [_ScannedLoop(self._policy.joint, self.spec, self.num_envs)]

    def _play(self, calls: int, is_recorded: bool = True) -> None:
        if not is_recorded:  # A block has one length, so these executors do not start out of step.
            return
        runtime.current().check_stop()
        params, self._versions = self._policy.weights_for(calls)
        versions = {name: as_version(steps) for name, steps in self._versions.items()}
        self._loops[0].play(params, self._context(), self._roster, versions)
