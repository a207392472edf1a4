"""The executor of an environment in JAX, which plays a whole block in one compiled call."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from mava_like.compute.compilation import compiled
from mava_like.compute.scan import Collector
from mava_like.envs.episodes import ScoreSums
from mava_like.graph import runtime
from mava_like.nodes.executor import Executor
from mava_like.nodes.inference import LocalPolicy
from mava_like.rollout.query import pack_context
from mava_like.rollout.spec import RolloutSpec
from mava_like.rollout.writer import Written
from mava_like.system import System, as_version


class _ScannedLoop:
    """Takes the place of an `EnvLoop`. The same writer cuts its rows into sequences."""

    def __init__(self, system: System, spec: RolloutSpec, num_envs: int) -> None:
        self.num_envs, self._curriculum = num_envs, spec.environment.curriculum
        collector = Collector(system, spec, num_envs, spec.block_length(num_envs))
        self._start, self._block = (
            compiled(collector.start, "once"),
            compiled(collector.block, "act"),
        )
        self._writer = spec.make_writer(collector.num_streams)

    def reset(self, seed: int) -> None:
        run_steps = self._curriculum.steps if self._curriculum else 0
        self._state = self._start(np.uint32(seed), np.float32(run_steps))

    def play(self, params: Any, context: np.ndarray, version: int) -> None:
        self._state, *outputs = self._block(self._state, params, context, as_version(version))
        rows, self._upcoming, self._totals = jax.device_get(outputs)
        self._totals.require_finite()
        leaves, structure = jax.tree.flatten(rows)
        for row in zip(*leaves, strict=True):
            self._writer.add(*jax.tree.unflatten(structure, row))

    def flush(self) -> tuple[dict[str, Written], int, ScoreSums]:
        return (
            {"": self._writer.flush(self._upcoming)},
            int(self._totals.steps),
            self._totals.scores,
        )

    def close(self) -> None:
        """It holds nothing."""


@dataclasses.dataclass(eq=False)
class ScanningExecutor(Executor):
    """An executor whose weights change only between blocks."""

    make_policy: Callable[[], LocalPolicy]
    system: System

    def _make_loops(self) -> list[Any]:
        return [_ScannedLoop(self.system, self.spec, self.num_envs)]

    def _play(self, calls: int, is_recorded: bool = True) -> None:
        if not is_recorded:  # A block has one length, so these executors do not start out of step.
            return
        runtime.current().check_stop()
        assert isinstance(self._policy, LocalPolicy)
        params, version = self._policy.weights_for(calls)
        context = pack_context(self._counts, self.index, self.num_executors)
        self._loops[0].play(params, context, version)
        self._version = version
