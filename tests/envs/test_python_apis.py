"""What environments in Python say in less usual places: `last()`, `state()` and absent agents' masks."""

import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from jax_toys import BatchedSquad
from pettingzoo import AECEnv
from support import collect

from mava_like.envs.adapters import open_environment
from mava_like.envs.conventions import Conventions
from mava_like.envs.random_play import random_steps


class Wages(AECEnv):
    """Two workers take three turns each, and each round earns them 1 and 2."""

    possible_agents = ("first", "second")

    def __init__(self, books):
        self._books = books

    def observation_space(self, agent):
        return spaces.Discrete(1)

    action_space = observation_space

    def observe(self, agent):
        return 0

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self._moves = list(self.possible_agents), "first", 0
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(4)
        )
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        if action is None:
            return self._was_dead_step(action)
        if self._books != "never cleared":
            self._cumulative_rewards[self.agent_selection] = 0
        self._moves += 1
        self.rewards = {a: (i + 1) * (self._moves % 2 == 0) for i, a in enumerate(self.agents)}
        if self._books != "only rewards":
            self._accumulate_rewards()
        if self._books == "only last":
            self._clear_rewards()
        self.terminations = dict.fromkeys(self.agents, self._moves == 6)
        self.agent_selection = self.agents[self._moves % 2]


@pytest.mark.parametrize("books", ["both", "only last", "only rewards", "never cleared"])
def test_turns_are_paid_once_wherever_the_reward_is_booked(books):
    steps = itertools.islice(random_steps(open_environment(Wages, {"books": books}), 1, 60), 12)
    assert sum(step.reward["first"][0] for step in steps).tolist() == [2 * 3, 2 * 6]


class Hidden(gymnasium.Env):
    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self._time = 0
        return 0, {}

    def step(self, action):
        self._time += 1
        return 0, 0.0, False, False, {}

    def state(self):
        return [self._time, 7]


def test_the_critic_of_a_single_agent_gets_its_global_state():
    def make():
        return gymnasium.wrappers.TimeLimit(Hidden(), 2)

    _, _, batch = collect("mappo", make, 1)
    assert batch.state[0, :4].tolist() == [[0, 7], [1, 7], [2, 7], [0, 7]]
    assert (
        open_environment(
            make, conventions=Conventions(ignore_single_agent_state=True)
        ).team.spec.state_size
        == 0
    )
    assert open_environment("Acrobot-v1").team.spec.state_size == 0  # Its `state` is an array.


class StrictSquad(BatchedSquad):
    def step(self, actions):
        masks = self.masks(self._time, np).values()
        assert self._time == 5 or all(m[a].all() for m, a in zip(masks, actions, strict=True))
        return super().step(actions)


class StrictPair(gymnasium.Env):
    """The first agent ends at once, and the only legal action changes at each step."""

    observation_space = action_space = spaces.Tuple([spaces.Discrete(3)] * 2)

    def reset(self, seed=None, options=None):
        self._time = 0
        return (0, 0), self._info()

    def step(self, actions):
        assert list(actions) == [self._time % 3] * 2
        self._time += 1
        return (0, 0), [0, 0], [True, self._time == 4], False, self._info()

    def _info(self):
        return {"action_mask": [np.arange(3) == self._time % 3] * 2}


@pytest.mark.parametrize("env", [StrictSquad, StrictPair])
def test_an_absent_agent_sends_an_action_that_the_environment_allows(env):
    steps = list(itertools.islice(random_steps(open_environment(env), 4, 60), 30))
    absent = [not acted.all() for step in steps if step.valid[0] for acted in step.acted.values()]
    assert sum(absent) >= 10
