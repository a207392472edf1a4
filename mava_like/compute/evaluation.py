"""Plays whole episodes without exploration, for the evaluator and for a saved policy."""

import dataclasses
import logging
import math

import numpy as np

from mava_like.batch import Nest
from mava_like.compute.acting import Actor
from mava_like.compute.compilation import to_device
from mava_like.envs.step import EnvBatch, ReturnTracker, check_finite
from mava_like.graph import runtime
from mava_like.rollout.query import Counts, pack_context
from mava_like.system import System

_LOG = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """Returns of whole episodes. A return is undiscounted and averaged over the agents."""

    episodes: int
    mean_return: float
    std_return: float
    agent_returns: dict[str, float]
    steps: int


class EvaluationLoop:
    """Shares a number of episodes among a batch of environments, and plays them."""

    MAX_ENVS = 32

    def __init__(self, system: System, envs: EnvBatch, max_episode_steps: float = math.inf) -> None:
        self._max_steps = max_episode_steps
        self._spec = system.spec
        self._envs = envs
        self._has_warned = False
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
        by_agent = np.concatenate(returns)
        team = by_agent.mean(axis=1)
        agent_returns = dict(zip(agents, by_agent.mean(axis=0).tolist(), strict=True))
        return Evaluation(episodes, float(team.mean()), float(team.std()), agent_returns, steps)

    def _warn_of_cut(self) -> None:
        if not self._has_warned:
            _LOG.warning("An episode was cut off at --eval_episode_steps=%d.", self._max_steps)
        self._has_warned = True
