"""Gymnasium environments with a tuple entry for each agent, as PettingZoo parallel ones."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tree
from gymnasium import spaces

from mava_like.envs import conform
from mava_like.envs.adapters.global_state import state_of
from mava_like.envs.adapters.parallel import ParallelAdapter
from mava_like.envs.spaces import MASK_KEY, ActionCodec
from mava_like.errors import EnvironmentFault


class _FromTuples:
    def __init__(self, env: Any) -> None:
        self._env = env
        self.metadata = getattr(env, "metadata", {})
        self.possible_agents = [f"agent_{index}" for index in range(len(env.action_space))]
        self.agents: list[str] = []

    def observation_space(self, agent: str) -> Any:
        return self._env.observation_space[self.possible_agents.index(agent)]

    def action_space(self, agent: str) -> Any:
        return self._env.action_space[self.possible_agents.index(agent)]

    def state(self) -> Any:
        return state_of(self._env)

    def reset(self, seed: int | None = None) -> tuple[Any, Any]:
        self.agents = self.possible_agents
        observation, info = conform.checked_reset(self._env, seed)
        return self._observations(observation), _split_info(self.agents, info)

    def step(self, actions: dict[str, Any]) -> tuple[Any, ...]:
        joint = (actions[a] if a in actions else self._allowed(a) for a in self.possible_agents)
        answer = conform.answer(self._env.step(tuple(joint)), "step")
        observation, reward, terminated, truncated, info = self._answer = answer
        count = len(self.possible_agents)
        reward = self._by_agent(conform.each(reward, count, "reward").tolist())
        terminated = self._by_agent(conform.flags(terminated, count, "flag `terminated`").tolist())
        truncated = self._by_agent(conform.flags(truncated, count, "flag `truncated`").tolist())
        observation = self._observations(observation)
        infos = _split_info(self.possible_agents, info)
        infos |= {k: x for k, x in conform.mapping(info, "info").items() if k not in self.agents}
        self.agents = [a for a in self.agents if not terminated[a] and not truncated[a]]
        return observation, reward, terminated, truncated, infos

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        conform.close(self._env)

    def _allowed(self, agent: str) -> Any:
        """The tuple has no gaps, so an agent that has ended still sends an action."""
        (observation, *_, info), codec = self._answer, ActionCodec(self.action_space(agent))
        seen = conform.entry(observation, self.possible_agents.index(agent), "observation")
        holder = seen if isinstance(seen, Mapping) and MASK_KEY in seen else None
        mask = (holder or _split_info(self.possible_agents, info).get(agent, {})).get(MASK_KEY)
        return tree.map_structure(lambda x: x[0], codec.first_legal(conform.Rows([mask]), 1))

    def _observations(self, observation: Any) -> dict[str, Any]:
        places = range(len(self.possible_agents))
        return self._by_agent([conform.entry(observation, i, "observation") for i in places])

    def _by_agent(self, values: Any) -> dict[str, Any]:
        pairs = zip(self.possible_agents, values, strict=True)
        return {agent: value for agent, value in pairs if agent in self.agents}


class TupleAdapter(ParallelAdapter):
    """A team in a `gymnasium.Env`, such as level-based foraging."""

    api, wrapper = "Gymnasium, a tuple entry for each agent", _FromTuples

    @staticmethod
    def recognises(env: Any) -> bool:
        """One agent may have tuples for spaces too. Only a team has a reward for each entry."""
        both = getattr(env, "observation_space", ()), getattr(env, "action_space", ())
        if not all(isinstance(x, spaces.Tuple) for x in both) or len(both[0]) != len(both[1]):
            return False
        _, info = conform.checked_reset(env, 0)
        mask = conform.mapping(info, "info").get(MASK_KEY)
        if mask is not None:
            mask = tuple(conform.numbers(x, "action mask").astype(np.int8).ravel() for x in mask)
        reward = conform.answer(env.step(env.action_space.sample(mask)), "step")[1]
        rewards = conform.numbers(reward, "reward")
        if rewards.size not in (1, len(both[1])):
            raise EnvironmentFault(
                f"The reward has the shape {rewards.shape}, but it must be one number, "
                f"or one for each of the {len(both[1])} entries of the spaces."
            )
        return rewards.ndim > 0 and rewards.size == len(both[1])

    def split(self, observation: Any) -> dict[Any, Any]:
        return dict(zip(self.team.agent_spaces, observation, strict=True))

    def split_info(self, info: Any) -> dict[Any, Any]:
        return _split_info(self.team.agent_spaces, info)

    def join(self, by_agent: Mapping[Any, Any]) -> Any:
        return tuple(by_agent[agent] for agent in self.team.agent_spaces)


def _split_info(agents: Any, info: Any) -> dict[str, Any]:
    masks = conform.mapping(info, "info").get(MASK_KEY)
    if masks is not None and len(masks) != len(agents):
        raise EnvironmentFault(f"The info has {len(masks)} action masks for {len(agents)} agents.")
    return {} if masks is None else {a: {MASK_KEY: m} for a, m in zip(agents, masks, strict=True)}
