"""PettingZoo parallel environments, whose agents may leave and join."""

from typing import Any

import numpy as np
from gymnasium import spaces

from mava_like.batch import Action
from mava_like.envs.team import AgentSpaces, Step, Team
from mava_like.replay.layout import Seen


def describe(env: Any) -> tuple[dict[Any, AgentSpaces], Any]:
    """Returns each agent's spaces, and the space of the global state if there is one."""
    env.reset(seed=0)
    agents = {
        agent: AgentSpaces(env.observation_space(agent), env.action_space(agent))
        for agent in env.possible_agents
    }
    try:
        state = env.state()
    except (NotImplementedError, AttributeError):
        return agents, None
    # Arrays are measured, because many environments declare no `state_space`.
    if isinstance(state, np.ndarray | list) and np.asarray(state).dtype != np.uint8:
        return agents, spaces.Box(-np.inf, np.inf, np.shape(state))
    return agents, getattr(env, "state_space", None)


class ParallelBatch:
    def __init__(self, envs: list[Any], team: Team, with_state: bool) -> None:
        self.num_envs = len(envs)
        self._envs = envs
        self._team = team
        self._with_state = with_state and team.state is not None
        self._live: list[list[Any]] = [[] for _ in envs]

    def reset(self, seed: int) -> Seen:
        seen = self._team.blank(self.num_envs, self._with_state)
        for index in range(self.num_envs):
            self._reset(index, seen, seed + index)
        return seen

    def step(self, actions: dict[str, Action]) -> Step:
        team, count = self._team, self.num_envs
        valid = np.array([bool(live) for live in self._live])
        step = Step(
            seen=team.blank(count, self._with_state),
            first=~valid,
            reward=team.per_agent(count, np.float32),
            discount=team.per_agent(count, np.float32),
            acted=team.per_agent(count, bool),
            valid=valid,
            last=np.zeros(count, bool),
        )
        decoded = team.decode(actions)
        for index in range(count):
            if valid[index]:
                self._step(index, decoded, step)
            else:
                self._reset(index, step.seen, None)
        return step

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _reset(self, index: int, seen: Seen, seed: int | None) -> None:
        env = self._envs[index]
        raw, infos = env.reset(seed=seed)
        self._live[index] = [agent for agent in env.agents if agent in raw]
        if not self._live[index]:
            raise ValueError("After reset(), no agent in `agents` has an observation.")
        self._see(index, seen, self._live[index], raw, infos)

    def _step(self, index: int, decoded: dict[str, Any], step: Step) -> None:
        env, team, movers = self._envs[index], self._team, self._live[index]
        raw, rewards, terminated, truncated, infos = env.step(
            {agent: team.pick(decoded, index, agent) for agent in movers}
        )
        going_on = [agent for agent in raw if not terminated.get(agent)]
        live = [agent for agent in going_on if agent in env.agents and not truncated.get(agent)]
        present = live + [agent for agent in going_on if truncated.get(agent) and agent in movers]
        for agent, reward in rewards.items():
            group, slot = team.slots[agent]
            step.reward[group][index, slot] = reward
        for agent in movers:
            group, slot = team.slots[agent]
            step.acted[group][index, slot] = True
            step.discount[group][index, slot] = agent in present
        self._see(index, step.seen, present, raw, infos)
        self._live[index] = live
        step.last[index] = not live

    def _see(self, index: int, seen: Seen, agents: list[Any], raw: Any, infos: Any) -> None:
        row = slice(index, index + 1)
        for agent in agents:
            self._team.write(seen, row, agent, raw[agent], infos.get(agent) if infos else None)
        if self._with_state and self._team.state and agents:
            self._team.state.encode(self._envs[index].state(), seen.state[row])
