"""The environments' side of acting. It needs no JAX, so neither does an executor without a policy."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from mava_like.batch import Action, Array, Nest, Observation, TeamSpec
from mava_like.envs.team import Step
from mava_like.errors import FatalError


class Query(NamedTuple):
    """All that one policy call needs, besides the weights."""

    carry: Nest
    observation: dict[str, Observation]
    first: Array  # [E]; these environments begin an episode, and their carry starts afresh.
    key_data: Array
    numbers: Array  # See `context_numbers`.


class Decision(NamedTuple):
    actions: dict[str, Action]
    carry: Nest  # The one that the actions were chosen with.
    extras: Nest
    next_carry: Nest


def context_numbers(counts: Mapping[str, float], index: int = 0, executors: int = 1) -> np.ndarray:
    """Returns the numeric fields of a `Context` as one array."""
    steps = counts.get("executor_steps", 0), counts.get("trainer_steps", 0)
    return np.array([*steps, index, executors], np.float32)


class ActorState:
    """The recurrent state and the random stream of some environments."""

    def __init__(self, carry: Nest, seed: int = 0) -> None:
        self.carry = carry
        self.reseed(seed)

    def reseed(self, seed: int) -> None:
        self._seed, self._calls = seed, 0

    def query(self, observation: dict[str, Observation], first: Array, numbers: Array) -> Query:
        self._calls += 1
        key_data = np.array([self._seed, self._calls % 2**32], np.uint32)
        return Query(self.carry, observation, first, key_data, numbers)


def check_finite(step: Step, spec: TeamSpec) -> None:
    """Ends the run on NaN or infinity from an environment, before anything is learned from it."""
    fields = {"reward": list(step.reward.values())}
    for seen in (step.seen, step.final) if step.final else (step.seen,):
        fields.setdefault("observation", []).extend(
            each.features[..., spec.groups[name].num_pixels :].view(np.float32)
            for name, each in seen.observation.items()
        )
        fields.setdefault("global state", []).append(seen.state)
    for name, arrays in fields.items():
        if not all(np.isfinite(array).all() for array in arrays if array.size):
            raise FatalError(f"The environment's {name} holds NaN or infinity.")


def return_fields(agent_returns: Iterable[tuple[str, float]]) -> dict[str, float]:
    """The fields that a record has for each agent of a team."""
    fields = {f"return/{agent}": float(value) for agent, value in agent_returns}
    return fields if len(fields) > 1 else {}


class ReturnTracker:
    """Adds up each agent's reward over the running episodes."""

    def __init__(self, num_envs: int, num_agents: int) -> None:
        self._sums = np.zeros((num_envs, num_agents))

    def add(self, step: Step) -> np.ndarray:
        """Returns `[episodes, agents]` returns of the episodes that this step ended."""
        self._sums += np.concatenate(list(step.reward.values()), axis=1)
        return self.take(step.last)

    def take(self, ended: np.ndarray) -> np.ndarray:
        finished = self._sums[ended]
        self._sums[ended] = 0
        return finished
