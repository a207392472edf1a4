"""Environments as other people write them, each with a trait that once gave a wrong result."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from pettingzoo import ParallelEnv


class Beacon(gymnasium.Env):
    """Three steps. Naming the bright half of the picture pays `pay`."""

    observation_space = spaces.Box(0, 255, (16, 16, 3), np.uint8)

    def __init__(self, pay=1.0, continuous=False):
        self._pay = pay
        self.action_space = spaces.Box(0, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self._steps = 0
        return self._show(), {}

    def step(self, action):
        self._steps += 1
        reward = self._pay * (1 - abs(float(np.squeeze(action)) - self._half))
        return self._show(), reward, self._steps == 3, False, {}

    def _show(self):
        self._half = self.np_random.integers(2)
        picture = np.zeros(self.observation_space.shape, np.uint8)
        picture[8 * self._half : 8 * self._half + 8] = 255
        return picture


def stacked_beacon(**options):
    return gymnasium.wrappers.FrameStackObservation(Beacon(**options), 2)


class Gallery(ParallelEnv):
    """Two agents who see a picture, or nothing while only the global state shows it."""

    metadata = {"name": "gallery"}  # noqa: RUF012
    possible_agents = ("left", "right")

    def __init__(self, in_state=False):
        self._in_state = in_state

    def observation_space(self, agent):
        return spaces.Discrete(2) if self._in_state else Beacon.observation_space

    def action_space(self, agent):
        return spaces.Discrete(2)

    def state(self):
        if not self._in_state:
            raise NotImplementedError
        return np.full((16, 20, 3), 51, np.uint8)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        view = 0 if self._in_state else np.full((16, 16, 3), 102, np.uint8)
        self._views = dict.fromkeys(self.agents, view)
        return self._views, {}

    def step(self, actions):
        self.agents = []
        return self._views, actions, dict.fromkeys(actions, True), dict.fromkeys(actions, False), {}


class Countdown(VectorEnv):
    """Episodes of five steps, of which the last pays 5. It resets as `real` says, whatever it declares.

    Args:
        dense: Each step pays 1 instead.
        shuffled: An episode's first observation is random, and later ones add up the actions.
    """

    single_observation_space = spaces.Box(0, 99, (1,), np.float32)
    single_action_space = spaces.Discrete(2)

    def __init__(self, real, declared=None, dense=False, shuffled=False, cut=False, num_envs=1):
        self.num_envs, self._real = num_envs, real
        self._dense, self._shuffled, self._cut = dense, shuffled, cut
        self.metadata = {"autoreset_mode": AutoresetMode[declared]} if declared else {}

    def reset(self, seed=None, options=None):
        self._random = np.random.default_rng(seed)
        self._steps, self._shown = np.zeros(self.num_envs), self._first()
        return self._shown[:, None], {}

    def step(self, actions):
        resetting = self._steps == 5
        self._steps, self._shown = self._steps + 1, self._shown + 1 + self._shuffled * actions
        ended = self._steps == 5
        reward = 1.0 * ~resetting if self._dense else 5.0 * ended
        anew = ended if self._real == "SAME_STEP" else resetting
        self._steps[anew], self._shown = 0, np.where(anew, self._first(), self._shown)
        return self._shown[:, None], reward, ended & (not self._cut), ended & self._cut, {}

    def _first(self):
        return self._shuffled * self._random.random(self.num_envs)


class Knob(gymnasium.Env):
    """One step, which pays the action itself."""

    observation_space = spaces.Discrete(1)

    def __init__(self, low, high):
        self.action_space = spaces.Box(low, high, (1,), np.float32)

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, action, True, False, {}
