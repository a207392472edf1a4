"""Where executors' policy calls run: in each executor, or batched in one inference node."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from mava_like.compute.acting import JointPolicy, to_host
from mava_like.compute.compilation import compiled, node_devices
from mava_like.graph import runtime
from mava_like.nodes.executor import Answer
from mava_like.nodes.variables import VariableClient
from mava_like.rollout.query import Decisions, Query

# A call waits this long for others to join its batch.
_GATHER_SECONDS = 0.0005

MakeWeights = Callable[[], VariableClient]


class LocalPolicy:
    """An executor's own copy of the policy."""

    def __init__(self, policy: JointPolicy, make_weights: MakeWeights) -> None:
        self.joint, self._weights, self._learners = policy, make_weights(), list(policy.systems)
        self._decide = compiled(functools.partial(policy.decide, False), "act")

    def catch_up(self) -> None:
        self._weights.update(wait=True)

    def weights_for(self, calls: int) -> tuple[Any, dict[str, int]]:
        """Returns the weights and their versions, for so many calls that are made at once."""
        for _ in range(min(calls, max(self._weights.update_period, 1))):
            self._weights.update()
        return self._weights.value, self._weights.trainer_steps(self._learners)

    def ask(self, query: Query) -> Answer:
        self._weights.update()
        decisions = jax.tree.map(to_host, self._decide(self._weights.value, query))
        versions = self._weights.trainer_steps(self._learners)
        return lambda: (decisions, versions)


@dataclasses.dataclass
class _Waiting:
    query: Query
    answer: tuple[Decisions, dict[str, int]] | None = None


class Inference:
    """Answers the queries that wait at the same time with one call on its device.

    A query brings its own recurrent state, random key and context. So its answer is the one that
    the executor would have computed, and a restart of this node loses nothing.
    """

    def __init__(self, policy: JointPolicy, make_weights: MakeWeights, num_splits: int) -> None:
        self._weights, self._learners = make_weights(), list(policy.systems)
        self._weights.update(wait=True)
        runtime.show_status(device=node_devices()[0].device_kind)
        for_each = jax.vmap(functools.partial(policy.decide, False), in_axes=(None, 0))
        self._decide = {2**n: compiled(for_each, "act") for n in range(num_splits.bit_length())}
        self._enough = max(num_splits // 2, 1)  # The other splits are being stepped.
        self._waiting: list[_Waiting] = []
        self._queries = self._batches = 0

    def catch_up(self) -> None:
        self._weights.update(wait=True)

    def decide(self, query: Query) -> tuple[Decisions, dict[str, int]]:
        self._weights.update()
        mine = _Waiting(query)
        self._waiting.append(mine)
        runtime.hold_call(
            lambda: mine.answer is not None or len(self._waiting) >= self._enough, _GATHER_SECONDS
        )
        try:
            while mine.answer is None:
                self._answer_oldest()
        finally:
            self._waiting = [each for each in self._waiting if each is not mine]
        return mine.answer

    def _answer_oldest(self) -> None:
        # Each size is compiled for itself, so the sizes are powers of two.
        size = max(size for size in self._decide if size <= len(self._waiting))
        batch = self._waiting[:size]
        queries = jax.tree.map(lambda *each: np.stack(each), *(each.query for each in batch))
        decisions = jax.device_get(self._decide[size](self._weights.value, queries))
        leaves, structure = jax.tree.flatten(decisions)
        for index, each in enumerate(batch):
            decision = jax.tree.unflatten(structure, [x[index] for x in leaves])
            each.answer = decision, self._weights.trainer_steps(self._learners)
        del self._waiting[:size]
        self._queries, self._batches = self._queries + size, self._batches + 1
        runtime.show_status(queries_per_batch=self._queries / self._batches)
