"""Plays whole episodes without exploration, for the evaluator and for a saved policy."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mava_like.batch import Nest
from mava_like.compute.acting import Actor
from mava_like.compute.compilation import compiled, to_device
from mava_like.compute.scan import Player, Playing, Totals, traced
from mava_like.envs.step import EnvBatch, ReturnTracker, check_finite
from mava_like.envs.traced import TracedEnvs
from mava_like.graph import runtime
from mava_like.rollout.query import Counts, pack_context
from mava_like.system import System

_LOG = logging.getLogger(__name__)

_MAX_ENVS, _MAX_TRACED_ENVS = 32, 1024
_STEPS_PER_CALL = 64  # Between two looks for a stop.


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """Returns of whole episodes. A return is undiscounted and averaged over the agents."""

    episodes: int
    mean_return: float
    std_return: float
    agent_returns: dict[str, float]
    steps: int

    @classmethod
    def of(cls, by_agent: np.ndarray, agents: tuple[str, ...], steps: int) -> "Evaluation":
        """Takes `[episodes, agents]` returns."""
        team = by_agent.mean(axis=1)
        agent_returns = dict(zip(agents, by_agent.mean(axis=0).tolist(), strict=True))
        return cls(len(team), float(team.mean()), float(team.std()), agent_returns, steps)


class EvaluationLoop:
    """Shares a number of episodes among a batch of environments, and plays them."""

    def __init__(self, system: System, envs: EnvBatch, max_episode_steps: float = math.inf) -> None:
        self._max_steps = max_episode_steps
        self._spec = system.spec
        self._envs = envs
        self._warn_of_cut = _warning_of_cut(max_episode_steps)
        self._actor = Actor(system, envs.num_envs, 0, evaluation=True)

    def play(self, params: Nest, counts: Counts, episodes: int, seed: int) -> Evaluation:
        count, agents = self._envs.num_envs, self._spec.agents
        # Each environment has a quota: taking the first to finish would favour short episodes.
        wanted = episodes // count + (np.arange(count) < episodes % count)
        params, context = to_device((params, pack_context(counts)))
        self._actor.reseed(seed)
        tracker, returns, steps = ReturnTracker(count, len(agents)), [], 0
        observed, first = self._envs.reset(seed), np.ones(count, bool)
        lengths, past_cut = np.zeros(count, int), np.zeros(count, bool)
        while wanted.any():
            step = self._envs.step(self._actor.act(params, observed.observation, first, context))
            check_finite(step, self._spec)
            observed, first = step.observed, step.first
            counted = (wanted > 0) & ~past_cut
            steps += int(np.sum(step.valid & counted))
            returns.append(tracker.add(step)[counted[step.last]])
            wanted -= step.last & counted
            lengths = np.where(step.last, 0, lengths + step.valid)
            past_cut &= ~step.last
            if (cut_off := counted & (lengths >= self._max_steps)).any():
                self._warn_of_cut()
                returns.append(tracker.take(cut_off))
                wanted -= cut_off
                past_cut |= cut_off
            # Environments cannot be reset one by one, so those that were cut wait for the others.
            if wanted.any() and not wanted[~past_cut].any():
                tracker.take(np.ones(count, bool))
                observed, first = self._envs.reset(seed + steps), np.ones(count, bool)
                lengths[:], past_cut[:] = 0, False
            runtime.current().heartbeat()
            runtime.current().check_stop()
        return Evaluation.of(np.concatenate(returns), agents, steps)

    def close(self) -> None:
        self._envs.close()


class CompiledEvaluationLoop:
    """The same for an environment in JAX, whose episodes are played on the device."""

    def __init__(self, system: System, envs: TracedEnvs, max_episode_steps: float) -> None:
        self._agents, self._num_envs = system.spec.agents, envs.num_envs
        self._max_steps = int(min(max_episode_steps, 2**31 - 1))
        self._warn_of_cut = _warning_of_cut(max_episode_steps)
        self._player = Player(system, envs, evaluation=True)
        self._start, self._advance = compiled(self._player.start, "once"), compiled(self._steps)

    def play(self, params: Nest, counts: Counts, episodes: int, seed: int) -> Evaluation:
        params, context = to_device((params, pack_context(counts)))
        returns, steps = [], 0
        # The copies play one episode each, so that a short one is no more likely than a long one.
        for begin in range(0, episodes, self._num_envs):
            playing = self._start(np.uint32((seed + begin) % 2**30))
            running, by_agent = np.arange(self._num_envs) < episodes - begin, playing.returns
            while running.any():
                playing, by_agent, *outputs = self._advance(
                    params, context, playing, running, by_agent
                )
                running, totals, was_cut = jax.device_get(outputs)
                totals.require_finite()
                steps += int(totals.steps)
                if was_cut:
                    self._warn_of_cut()
                runtime.current().heartbeat()
                runtime.current().check_stop()
            returns.append(np.asarray(by_agent, float)[: episodes - begin])
        return Evaluation.of(np.concatenate(returns), self._agents, steps)

    def close(self) -> None:
        """It holds nothing."""

    def _steps(
        self, params: Nest, context: Any, playing: Playing, running: Any, returns: Any
    ) -> Any:
        def step(now: Nest) -> Nest:
            count, playing, returns, running, totals, was_cut = now
            playing, _, step = self._player.step(params, playing, context)
            totals = totals.plus(self._player.totals(step._replace(valid=running), returns))
            returns = jnp.where(running[:, None], playing.returns, returns)
            is_cut = running & ~step.last & (playing.envs.steps >= self._max_steps)
            running &= ~step.last & ~is_cut
            return count + 1, playing, returns, running, totals, was_cut | is_cut.any()

        start = 0, playing, returns, running, Totals.zero(len(self._agents)), False
        return jax.lax.while_loop(lambda x: x[3].any() & (x[0] < _STEPS_PER_CALL), step, start)[1:]


def open_evaluation(
    system: System, environment: Any, episodes: int, max_episode_steps: float
) -> EvaluationLoop | CompiledEvaluationLoop:
    """Returns the loop that suits the environment, with as many copies as the episodes can use."""
    if environment.is_traceable:
        envs = traced(environment, min(episodes, _MAX_TRACED_ENVS))
        return CompiledEvaluationLoop(system, envs, max_episode_steps)
    return EvaluationLoop(
        system, environment.make_batch(min(episodes, _MAX_ENVS)), max_episode_steps
    )


def _warning_of_cut(max_episode_steps: float) -> Callable[[], None]:
    """Returns a function that warns only once."""
    text = "An episode was cut off at --eval_episode_steps=%d."
    return functools.cache(lambda: _LOG.warning(text, max_episode_steps))
