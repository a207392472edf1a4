"""Small reference tasks, each of which needs one ability of a system."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from pettingzoo import ParallelEnv

_CARTPOLE_POSITIONS = [0, 2]


def stateless_cartpole(max_episode_steps: int = 200) -> gymnasium.Env[Any, Any]:
    """CartPole without its two velocities, so that balancing needs memory."""
    env = gymnasium.make("CartPole-v1", max_episode_steps=max_episode_steps)
    assert isinstance(env.observation_space, spaces.Box)
    high = env.observation_space.high[_CARTPOLE_POSITIONS]
    return TransformObservation(
        env, lambda full: full[_CARTPOLE_POSITIONS], spaces.Box(-high, high)
    )


def stateless_pendulum() -> gymnasium.Env[Any, Any]:
    """Pendulum without its angular velocity, so that swinging up needs memory."""
    return TransformObservation(
        gymnasium.make("Pendulum-v1"), lambda full: full[:2], spaces.Box(-1, 1, (2,))
    )


class _TeamGame(ParallelEnv):
    """A game whose agents are alike, share each reward, and end together."""

    def __init__(self, agents: list[str], observations: spaces.Space[Any]) -> None:
        self.possible_agents = agents
        self.agents: list[str] = []
        self.observation_spaces = dict.fromkeys(agents, observations)
        self.action_spaces: dict[str, spaces.Space[Any]] = dict.fromkeys(agents, spaces.Discrete(2))

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def _observe(self) -> dict[str, Any]:
        raise NotImplementedError

    def _begin(self) -> tuple[dict[str, Any], dict[str, Any]]:
        self.agents = list(self.possible_agents)
        return self._observe(), {agent: {} for agent in self.agents}

    def _outcome(self, reward: float, ended: bool) -> tuple[dict[str, Any], ...]:
        everyone = self.possible_agents
        self.agents = [] if ended else self.agents
        shared = (dict.fromkeys(everyone, value) for value in (reward, ended, False))
        return (self._observe(), *shared, {agent: {} for agent in everyone})


class TwoStepGame(_TeamGame):
    """The matrix game of the QMIX paper (Rashid et al. 2018). The best return is 8.

    The first agent's first action picks the game of the second step. In one, everything pays 7.
    The other pays 8 only if both agents agree, which a sum of values cannot express.
    """

    metadata = {"name": "two_step_game"}  # noqa: RUF012
    _PAYOFFS = (((7, 7), (7, 7)), ((0, 1), (1, 8)))

    def __init__(self) -> None:
        super().__init__(["agent_0", "agent_1"], spaces.Discrete(3))
        self._stage = 0

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self._stage = 0
        return self._begin()

    def step(self, actions: dict[str, Any]) -> Any:
        first, second = (int(actions[agent]) for agent in self.possible_agents)
        if self._stage == 0:
            self._stage = 1 + first
            return self._outcome(0.0, ended=False)
        return self._outcome(float(self._PAYOFFS[self._stage - 1][first][second]), ended=True)

    def state(self) -> np.ndarray:
        return np.eye(3, dtype=np.float32)[self._stage]

    def _observe(self) -> dict[str, Any]:
        return dict.fromkeys(self.possible_agents, self._stage)


class SwitchRiddle(_TeamGame):
    """The prisoners' riddle of the DIAL paper (Foerster et al. 2016).

    Each day one prisoner, drawn uniformly, is in the room, and only that one may announce (action
    1) that all have been there. That pays +1 if true and -1 if false. After 4n - 6 days of silence
    the game ends with 0. A prisoner sees whether it is in the room, and the day. The switch itself
    is the system's message channel.
    """

    metadata = {"name": "switch_riddle"}  # noqa: RUF012

    def __init__(self, num_agents: int = 3) -> None:
        if num_agents < 2:
            raise ValueError(f"num_agents must be at least 2, but got {num_agents}.")
        self._days = 4 * num_agents - 6
        observations = spaces.Dict(
            day=spaces.Discrete(self._days + 1),
            in_room=spaces.MultiBinary(1),
            action_mask=spaces.MultiBinary(2),
        )
        super().__init__([f"prisoner_{index}" for index in range(num_agents)], observations)
        self._random = np.random.default_rng()
        self._visitors: list[str] = []

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self._random = np.random.default_rng(seed)
        self._visitors = []
        self._next_day()
        return self._begin()

    def step(self, actions: dict[str, Any]) -> Any:
        if actions[self._visitors[-1]] == 1:
            everyone_came = set(self._visitors) == set(self.possible_agents)
            return self._outcome(1.0 if everyone_came else -1.0, ended=True)
        self._next_day()
        return self._outcome(0.0, ended=len(self._visitors) > self._days)

    def _next_day(self) -> None:
        self._visitors.append(self.possible_agents[self._random.integers(self.max_num_agents)])

    def _observe(self) -> dict[str, Any]:
        day, visitor = len(self._visitors) - 1, self._visitors[-1]
        return {
            agent: {
                "day": day,
                "in_room": np.array([agent == visitor], np.int8),
                "action_mask": np.array([1, agent == visitor], np.int8),
            }
            for agent in self.possible_agents
        }


TASKS = {
    "stateless_cartpole": stateless_cartpole,
    "stateless_pendulum": stateless_pendulum,
    "switch_riddle": SwitchRiddle,
    "two_step_game": TwoStepGame,
}
