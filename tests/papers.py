"""What a researcher brings along: an environment with a metric of its own, and networks for it."""

import gymnasium
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces


class Doors(gymnasium.Env):
    """A red and a blue door stand left and right, and the goal says which colour to open."""

    observation_space = spaces.Dict(
        grid=spaces.Box(0, 255, (5, 5, 2), np.uint8), goal=spaces.Discrete(2)
    )

    def __init__(self, continuous=False, rounds=2):
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)
        self.rounds, self.prize = rounds, 1.0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self._round, self._set = 0, (self.rounds, self.prize)
        return self._deal(), {"won": 99}

    def step(self, action):
        assert self._set == (self.rounds, self.prize), "changed within an episode"
        self._round += 1
        won = int(np.ravel(action)[0] > 0) == self._right_side
        info = {"won": won, "round": self._round, "mood": "calm", "stats": {"prize": self.prize}}
        return self._deal(), self.prize * won, self._round == self.rounds, False, info

    def _deal(self):
        red_side, goal, row = self.np_random.integers([2, 2, 5])
        grid = np.zeros((5, 5, 2), np.uint8)
        grid[row, 4 * red_side, 0] = grid[row, 4 - 4 * red_side, 1] = 255
        self._right_side = red_side ^ goal
        return {"grid": grid, "goal": goal}


class Informed(Doors):
    """Its observation also gives away the answer, which only a critic should see."""

    observation_space = spaces.Dict({**Doors.observation_space, "answer": spaces.Discrete(2)})

    def _deal(self):
        return super()._deal() | {"answer": self._right_side}


def blind(observation):
    return hk.Flatten()(jax.nn.relu(hk.Conv2D(4, 3, padding="VALID")(observation["grid"])))


def sighted(observation):
    return jnp.concatenate([blind(observation), observation["goal"]], axis=-1)


def flat(observation):
    """Suits any observation."""
    leaves = [leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(observation)]
    return jnp.tanh(hk.Linear(6, name="mine")(jnp.concatenate(leaves, axis=-1)))


def per_cell(observation):
    return observation["grid"]


def with_dropout(observation):
    return hk.dropout(hk.next_rng_key(), 0.5, observation["goal"])


def misspelt(observation):
    return observation["gird"]
