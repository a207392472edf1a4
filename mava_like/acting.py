"""Runs a system's policy on a batch of environments: one compiled call a step."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np

from mava_like.batch import Action, Array, Nest, Observation, TeamSpec
from mava_like.compilation import compiled, to_device
from mava_like.envs.team import EnvBatch
from mava_like.stepping import (
    ActorState,
    Decision,
    Query,
    ReturnTracker,
    check_finite,
    context_numbers,
)
from mava_like.system import Context, System

_LOG = logging.getLogger(__name__)


def as_floats(spec: TeamSpec, observation: dict[str, Observation]) -> dict[str, Observation]:
    """On the device: turns the bytes in which observations with images travel into features."""
    converted = dict(observation)
    for name, group in spec.groups.items():
        if (pixels := group.num_pixels) and observation[name].features.dtype == np.uint8:
            raw = observation[name].features
            others = raw[..., pixels:].reshape(*raw.shape[:-1], group.feature_size - pixels, 4)
            parts = [raw[..., :pixels] / 255, jax.lax.bitcast_convert_type(others, jnp.float32)]
            converted[name] = observation[name]._replace(features=jnp.concatenate(parts, axis=-1))
    return converted


def decide(system: System, evaluation: bool, params: Nest, query: Query) -> Decision:
    """One policy call, as a pure function."""

    def restart(initial: Array, current: Array) -> Array:
        return jnp.where(query.first.reshape(-1, *[1] * (current.ndim - 1)), initial, current)

    carry = of_all = jax.tree.map(restart, system.initial_carry(), query.carry)
    if system.spec.turn_based:  # Each agent has a carry, which rests while the others move.
        present = jnp.concatenate([seen.present for seen in query.observation.values()], axis=1)
        movers = jnp.arange(len(present)), jnp.argmax(present, axis=1)
        carry = jax.tree.map(lambda x: x[movers], of_all)
    context = Context(*query.numbers, evaluation)  # type: ignore[call-arg]
    observation = as_floats(system.spec, query.observation)
    actions, next_carry, extras = system.act(params, carry, observation, query.key_data, context)
    if system.spec.turn_based:
        next_carry = jax.tree.map(lambda x, new: x.at[movers].set(new), of_all, next_carry)
    return Decision(actions, carry, extras, next_carry)


def to_host(array: Array) -> np.ndarray:
    """Many arrays are empty, and fetching those would cost as much as any other."""
    return np.asarray(array) if array.size else np.empty(array.shape, array.dtype)


def blank_carry(system: System, num_envs: int) -> Nest:
    shapes = jax.eval_shape(system.initial_carry)
    leading = (num_envs, len(system.spec.agents)) if system.spec.turn_based else (num_envs,)
    return jax.tree.map(lambda x: np.zeros((*leading, *x.shape), x.dtype), shapes)


class Actor(ActorState):
    """Acts for `num_envs` environments in this process."""

    def __init__(self, system: System, num_envs: int, seed: int, evaluation: bool) -> None:
        super().__init__(blank_carry(system, num_envs), seed)
        self._decide = compiled(functools.partial(decide, system, evaluation), "act")

    def act(
        self, params: Nest, observation: dict[str, Observation], first: Array, numbers: Array
    ) -> dict[str, Action]:
        decision = self._decide(params, self.query(observation, first, numbers))
        self.carry = decision.next_carry
        return jax.tree.map(to_host, decision.actions)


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

    def __init__(self, system: System, envs: EnvBatch, max_episode_steps: float = math.inf) -> None:
        self._max_episode_steps = max_episode_steps
        self._spec = system.spec
        self._envs = envs
        self._has_warned = False
        self._actor = Actor(system, envs.num_envs, 0, evaluation=True)

    def play(
        self,
        params: Nest,
        counts: Mapping[str, float],
        episodes: int,
        seed: int,
        after_step: Callable[[], None] = lambda: None,
    ) -> Evaluation:
        count, agents = self._envs.num_envs, self._spec.agents
        # Each environment has a quota: taking the first to finish would favour short episodes.
        wanted = episodes // count + (np.arange(count) < episodes % count)
        params, numbers = to_device((params, context_numbers(counts)))
        self._actor.reseed(seed)
        tracker, returns, steps = ReturnTracker(count, len(agents)), [], 0
        seen, first = self._envs.reset(seed), np.ones(count, bool)
        lengths, past_cut = np.zeros(count, int), np.zeros(count, bool)
        while wanted.any():
            step = self._envs.step(self._actor.act(params, seen.observation, first, numbers))
            check_finite(step, self._spec)
            seen, first = step.seen, step.first
            counted = (wanted > 0) & ~past_cut
            steps += int(np.sum(step.valid & counted))
            returns.append(tracker.add(step)[counted[step.last]])
            wanted -= step.last & counted
            lengths = np.where(step.last, 0, lengths + step.valid)
            past_cut &= ~step.last
            if (cut_off := counted & (lengths >= self._max_episode_steps)).any():
                self._warn_of_cut()
                returns.append(tracker.take(cut_off))
                wanted -= cut_off
                past_cut |= cut_off
            # Environments cannot be reset one by one, so those that were cut wait for the others.
            if wanted.any() and not wanted[~past_cut].any():
                tracker.take(np.ones(count, bool))
                seen, first = self._envs.reset(seed + steps), np.ones(count, bool)
                lengths[:], past_cut[:] = 0, False
            after_step()
        by_agent = np.concatenate(returns)
        team = by_agent.mean(axis=1)
        agent_returns = dict(zip(agents, by_agent.mean(axis=0).tolist(), strict=True))
        return Evaluation(episodes, float(team.mean()), float(team.std()), agent_returns, steps)

    def _warn_of_cut(self) -> None:
        if not self._has_warned:
            _LOG.warning(
                "An episode was cut off at --eval_episode_steps=%d.", self._max_episode_steps
            )
        self._has_warned = True
