"""Runs a system's policy on a batch of environments: one compiled call a step."""

import dataclasses
import functools
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np

from mava_like.batch import Action, Array, Nest, Observation
from mava_like.compilation import compiled
from mava_like.envs.team import EnvBatch, Step
from mava_like.errors import FatalError
from mava_like.system import Context, System


def context_numbers(counts: Mapping[str, float], index: int = 0, executors: int = 1) -> np.ndarray:
    """Returns the numeric fields of a `Context` as one array."""
    steps = counts.get("executor_steps", 0), counts.get("trainer_steps", 0)
    return np.array([*steps, index, executors], np.float32)


class Actor:
    """Holds the recurrent state and the random stream of `num_envs` environments."""

    def __init__(self, system: System, num_envs: int, seed: int, evaluation: bool) -> None:
        shapes = jax.eval_shape(system.initial_carry)
        self._carry = jax.tree.map(lambda x: np.zeros((num_envs, *x.shape), x.dtype), shapes)
        self._act = compiled(functools.partial(_act, system, evaluation))
        self.reseed(seed)

    def reseed(self, seed: int) -> None:
        self._seed, self._calls = seed, 0

    def act(
        self, params: Nest, observation: dict[str, Observation], first: Array, numbers: Array
    ) -> tuple[dict[str, Action], Nest, Nest]:
        """Returns the actions, the carry that they were chosen with, and the extras."""
        self._calls += 1
        key_data = np.array([self._seed, self._calls % 2**32], np.uint32)
        *outputs, self._carry = self._act(
            params, self._carry, observation, first, key_data, numbers
        )
        actions, carry, extras = jax.tree.map(np.asarray, outputs)
        return actions, carry, extras


def _act(
    system: System,
    evaluation: bool,
    params: Nest,
    carry: Nest,
    observation: dict[str, Observation],
    first: Array,
    key_data: Array,
    numbers: Array,
) -> tuple[Nest, ...]:
    def restart(initial: Array, current: Array) -> Array:
        return jnp.where(first.reshape(-1, *[1] * (current.ndim - 1)), initial, current)

    carry = jax.tree.map(restart, system.initial_carry(), carry)
    context = Context(*numbers, evaluation)  # type: ignore[call-arg]
    actions, next_carry, extras = system.act(params, carry, observation, key_data, context)
    return actions, carry, extras, next_carry


def check_finite(step: Step) -> None:
    """Ends the run on NaN or infinity from an environment, before anything is learned from it."""
    fields = {"reward": list(step.reward.values())}
    for seen in (step.seen, step.final) if step.final else (step.seen,):
        fields.setdefault("observation", []).extend(o.features for o in seen.observation.values())
        fields.setdefault("global state", []).append(seen.state)
    for name, arrays in fields.items():
        if not all(np.isfinite(array).all() for array in arrays if array.size):
            raise FatalError(f"The environment's {name} holds NaN or infinity.")


class ReturnTracker:
    """Adds up each agent's reward over the running episodes."""

    def __init__(self, num_envs: int, num_agents: int) -> None:
        self._sums = np.zeros((num_envs, num_agents))

    def add(self, step: Step) -> np.ndarray:
        """Returns `[episodes, agents]` returns of the episodes that this step ended."""
        self._sums += np.concatenate(list(step.reward.values()), axis=1)
        finished = self._sums[step.last]
        self._sums[step.last] = 0
        return finished


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """Returns of whole episodes. A return is undiscounted and averaged over the agents."""

    episodes: int
    mean_return: float
    std_return: float
    agent_returns: dict[str, float]
    steps: int


class Player:
    """Plays evaluation episodes."""

    MAX_ENVS = 32

    def __init__(self, system: System, envs: EnvBatch) -> None:
        self._agents = system.spec.agents
        self._envs = envs
        self._actor = Actor(system, envs.num_envs, 0, evaluation=True)

    def play(
        self,
        params: Nest,
        counts: Mapping[str, float],
        episodes: int,
        seed: int,
        after_step: Callable[[], None] = lambda: None,
    ) -> Evaluation:
        count = self._envs.num_envs
        # Each environment has a quota: taking the first to finish would favour short episodes.
        wanted = episodes // count + (np.arange(count) < episodes % count)
        params, numbers = jax.device_put((params, context_numbers(counts)))
        self._actor.reseed(seed)
        tracker, returns, steps = ReturnTracker(count, len(self._agents)), [], 0
        seen, first = self._envs.reset(seed), np.ones(count, bool)
        while wanted.any():
            step = self._envs.step(self._actor.act(params, seen.observation, first, numbers)[0])
            check_finite(step)
            seen, first = step.seen, step.first
            counted = wanted > 0
            steps += int(np.sum(step.valid & counted))
            returns.append(tracker.add(step)[counted[step.last]])
            wanted -= step.last & counted
            after_step()
        by_agent = np.concatenate(returns)
        team = by_agent.mean(axis=1)
        agent_returns = dict(zip(self._agents, by_agent.mean(axis=0).tolist(), strict=True))
        return Evaluation(episodes, float(team.mean()), float(team.std()), agent_returns, steps)
