"""PettingZoo turn-based environments. A step is one move, and only the mover is present."""

from typing import Any

import numpy as np

from mava_like.batch import Action
from mava_like.envs import conform
from mava_like.envs.adapters.parallel import ParallelAdapter, PettingZooBatch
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
            self._pay(step, index, conform.mapping(env.rewards, "reward, by agent,"))
            self._dismiss_the_ended(index, step)
            if env.agents:
                self._see_mover(index, step.observed)
            else:
                self._begin_anew(index, step)
        return step

    def _begin_anew(self, index: int, step: Step) -> None:
        assert step.left is not None
        step.last[index] = step.first[index] = True
        for left in step.left.values():  # Also those that the game dropped without a last turn.
            left[index] = True
        self._reset(index, step.observed, None)

    def _reset(self, index: int, observed: TeamObservation, seed: int | None) -> None:
        conform.seeded_reset(self._envs[index], seed)
        self._see_mover(index, observed)

    def _see_mover(self, index: int, observed: TeamObservation) -> None:
        self._see_one(index, observed, self._envs[index].agent_selection)

    def _see_one(self, index: int, observed: TeamObservation, agent: Any) -> None:
        env = self._envs[index]
        self._see(index, observed, {agent: env.observe(agent)}, env.infos)

    def _dismiss_the_ended(self, index: int, step: Step) -> None:
        """PettingZoo gives each agent that has ended one more turn, in which it must pass."""
        assert step.final is not None and step.left is not None
        env = self._envs[index]
        while env.agents:
            agent = env.agent_selection
            terminated = conform.flag(env.terminations.get(agent), "flag `terminated`")
            self._log(step, index, {agent: env.infos.get(agent)})  # As `last()` would give it.
            if not (terminated or conform.flag(env.truncations.get(agent), "flag `truncated`")):
                return
            self._set(step.left, index, agent, True)
            if not terminated:
                self._see_one(index, step.final, agent)
            env.step(None)
