"""PettingZoo turn-based environments. A step is one move, and only the mover is present."""

import collections
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from pettingzoo import AECEnv

from mava_like.batch import Action
from mava_like.envs import conform
from mava_like.envs.adapters.base import Adapter
from mava_like.envs.adapters.global_state import state_of
from mava_like.envs.adapters.parallel import ParallelAdapter, PettingZooBatch
from mava_like.envs.spaces import MASK_KEY
from mava_like.envs.step import Step, TeamObservation


class TurnAdapter(ParallelAdapter):
    """A team in a `pettingzoo.AECEnv`."""

    api = "PettingZoo turn-based"

    @staticmethod
    def recognises(env: Any) -> bool:
        return hasattr(env, "agent_iter")

    @staticmethod
    def is_turn_based(env: Any) -> bool:
        return True

    def make_batch(self, num_envs: int, with_state: bool = False) -> "TurnBatch":
        return TurnBatch(self, num_envs, with_state)


class TurnBatch(PettingZooBatch):
    """Rewards come when the environment gives them. `final` shows agents that a time limit cut off."""

    def __init__(self, adapter: Adapter, num_envs: int, with_state: bool) -> None:
        super().__init__(adapter, num_envs, with_state)
        self._ledger = _Ledger(num_envs)

    def step(self, actions: dict[str, Action]) -> Step:
        step = self._blank_step(valid=np.ones(self.num_envs, bool))._replace(
            final=self._team.blank(self.num_envs, self._with_state),
            left=self._team.per_agent(self.num_envs, bool),
        )
        decoded = self._team.decode(actions)
        for index, env in enumerate(self._envs):
            mover = env.agent_selection
            env.step(self._team.pick(decoded, index, mover))
            self._set(step.acted, index, mover, True)
            rewards = conform.mapping(env.rewards, "reward, by agent,")
            self._pay(step, index, rewards)
            self._ledger.note(index, rewards)
            self._dismiss_the_ended(index, step)
            if not env.agents:
                self._begin_anew(index, step)
        self._see_movers(step.observed)
        return step

    def _begin_anew(self, index: int, step: Step) -> None:
        assert step.left is not None
        step.last[index] = step.first[index] = True
        for left in step.left.values():  # Also those that the game dropped without a last turn.
            left[index] = True
        conform.seeded_reset(self._envs[index], None)
        self._ledger.clear(index)

    def _reset(self, index: int, observed: TeamObservation, seed: int | None) -> None:
        conform.seeded_reset(self._envs[index], seed)
        self._ledger.clear(index)
        self._see_mover(index, observed)

    def _see_mover(self, index: int, observed: TeamObservation) -> None:
        env = self._envs[index]
        observation, *_, info = _last(env, observe=True)
        self._see(index, observed, {env.agent_selection: observation}, {env.agent_selection: info})

    def _see_movers(self, observed: TeamObservation) -> None:
        """As `_see_mover` for every copy. One conversion for each agent halves a cheap game's cost."""
        by_mover = collections.defaultdict[Any, list[Any]](list)
        for index, env in enumerate(self._envs):
            (observation, *_, info), mover = _last(env, observe=True), env.agent_selection
            self._raw[index] = {mover: observation}, {mover: info}
            by_mover[mover].append(
                (index, observation, conform.mapping(info, "info").get(MASK_KEY))
            )
            if self._with_state and self._team.state:
                observed.state[index] = self._team.state.encode(state_of(env), 1)
        for mover, seen in by_mover.items():
            indices, observations, masks = map(conform.Rows, zip(*seen, strict=True))
            info = {MASK_KEY: masks} if any(mask is not None for mask in masks) else None
            self._team.write(observed, np.array(indices), mover, observations, info)

    def _dismiss_the_ended(self, index: int, step: Step) -> None:
        """PettingZoo gives each agent that has ended one more turn, in which it must pass."""
        assert step.final is not None and step.left is not None
        env = self._envs[index]
        while env.agents:
            agent, (_, reward, terminated, truncated, info) = env.agent_selection, _last(env, False)
            group, slot = self._team.slot(agent)
            step.reward[group][index, slot] += self._ledger.unpaid(index, agent, reward)
            self._log(step, index, {agent: info})
            terminated = conform.flag(terminated, "flag `terminated`")
            if not (terminated or conform.flag(truncated, "flag `truncated`")):
                return
            self._set(step.left, index, agent, True)
            if not terminated:
                self._see_mover(index, step.final)
            env.step(None)


class _Ledger:
    """An agent's reward is what `last()` gives at its turn. `rewards` may have shown it sooner.

    Some environments fill in only `rewards`, or never clear the sum that `last()` reads. For as long
    as all turns fit one of those two patterns, `rewards` stands.
    """

    def __init__(self, num_envs: int) -> None:
        self._paid = [collections.defaultdict[Any, float](float) for _ in range(num_envs)]
        self._shown = [collections.defaultdict[Any, float](float) for _ in range(num_envs)]
        self._is_always_zero = self._only_grows = True

    def clear(self, index: int) -> None:
        self._paid[index].clear()
        self._shown[index].clear()

    def note(self, index: int, rewards: Mapping[Any, Any]) -> None:
        for agent, reward in rewards.items():
            self._paid[index][agent] += conform.number(reward, "reward")

    def unpaid(self, index: int, agent: Any, reward: Any) -> float:
        """Returns the part of the reward in `last()` that the steps since the agent's turn lack."""
        reward, paid = conform.number(reward, "reward"), self._paid[index].pop(agent, 0.0)
        self._is_always_zero &= reward == 0
        self._only_grows &= math.isclose(reward, self._shown[index][agent] + paid, rel_tol=1e-5)
        self._shown[index][agent] = reward
        return 0.0 if self._is_always_zero or self._only_grows else reward - paid


def _last(env: Any, observe: bool) -> Any:
    own = getattr(type(env), "last", None)
    if own and (own is not AECEnv.last or hasattr(env, "_cumulative_rewards")):
        return env.last(observe)
    agent = env.agent_selection  # PettingZoo's own `last()` would fail without those sums.
    flags = (each.get(agent) for each in (env.terminations, env.truncations, env.infos))
    return env.observe(agent) if observe else None, 0.0, *flags
