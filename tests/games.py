"""Small games of two sides, and scripted players for them."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

ROCK, PAPER, SCISSORS = range(3)


class Roshambo(ParallelEnv):
    """Rounds of rock, paper, scissors. Each agent sees the round, and its place at the table."""

    metadata = {"name": "roshambo"}  # noqa: RUF012

    def __init__(self, rounds=3, pairs=1):
        self.possible_agents = [f"{side}_{i}" for side in ("red", "blue") for i in range(pairs)]
        self._rounds = rounds

    def observation_space(self, agent):
        return spaces.Box(0, 99, (2,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self._round = self.possible_agents, 0
        return self._observe(), {agent: {"name": agent} for agent in self.agents}

    def step(self, actions):
        red, blue = np.reshape([actions[agent] for agent in self.agents], (2, -1))
        paid = ((red - blue + 1) % 3 - 1).astype(float)
        rewards = dict(zip(self.agents, [*paid, *-paid], strict=True))
        self._round += 1
        ended = dict.fromkeys(rewards, self._round == self._rounds)
        self.agents = [] if self._round == self._rounds else self.agents
        infos = {agent: {"name": agent, "threw": actions[agent]} for agent in rewards}
        return self._observe(), rewards, ended, dict.fromkeys(rewards, False), infos

    def _observe(self):
        return {a: np.float32([self._round, i]) for i, a in enumerate(self.possible_agents)}


def rock(observation, info):
    return ROCK


def paper(observation, info):
    return PAPER


def scissors(observation, info):
    return SCISSORS


def lizard(observation, info):
    return 3


class Counting:
    """Throws its own count of the rounds, which only a new instance for each episode gets right."""

    def __init__(self):
        self._seen = []

    def __call__(self, observation, info):
        assert observation[0] == len(self._seen)
        self._seen.append(info["name"])
        assert len({*self._seen}) == 1
        return int(observation[0])


def first_legal(observation, info):
    return int(
        np.argmax(info["action_mask"] if "action_mask" in info else observation["action_mask"])
    )
