"""Environments and a system small enough that their right behaviour can be written down."""

import ctypes
import dataclasses
import os
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

from mava_like import Action, DataSpec, System, setting


class Clock(gymnasium.Env):
    """Shows (episode, step, a number drawn from its seed) and pays 1 a step.

    It does what a file in the folder `faults` is named after. A name ending in `.once` works once.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, lengths=(5,), truncate=False, faults=None, step_seconds=0.0, child=False):
        self._lengths, self._truncate, self._step_seconds = lengths, truncate, step_seconds
        self._faults = Path(faults) if faults else None
        self._wants_child = child
        self._episode, self._tag = -1, 0
        self._array = np.zeros(3, np.float32)  # Reused, as some environments do.

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self._tag = self.np_random.integers(1, 2**20)
        if self._wants_child:
            self._wants_child = False
            code = "import time; time.sleep(600)"
            subprocess.Popen([sys.executable, "-S", "-c", code], start_new_session=True)
        self._episode, self._step = self._episode + 1, 0
        return self._observe(), {}

    def step(self, action):
        self._step += 1
        if self._step_seconds:
            time.sleep(self._step_seconds)
        ended = self._step == self._lengths[self._episode % len(self._lengths)]
        observation, reward = self._observe(), 1.0
        fault = self._take_fault()
        if fault == "raise":
            raise ZeroDivisionError("the toy broke")
        if fault == "hang":
            time.sleep(3600)
        if fault == "hold_the_interpreter":
            ctypes.PyDLL(None).sleep(3600)
        if fault == "nan_observation":
            observation[0] = np.nan
        reward = {"nan_reward": np.inf, "huge_reward": 3e38}.get(fault, reward)
        return observation, reward, ended and not self._truncate, ended and self._truncate, {}

    def _take_fault(self):
        for name in os.listdir(self._faults) if self._faults and self._step == 1 else []:
            try:
                if name.endswith(".once"):
                    (self._faults / name).unlink()
            except FileNotFoundError:
                continue
            return name.removesuffix(".once")
        return None

    def _observe(self):
        self._array[:] = self._episode, self._step, self._tag
        return self._array


class Constant(gymnasium.Env):
    """One state that pays 1 a step, cut off after 5."""

    observation_space = spaces.Box(0, 1, (1,), np.float32)

    def __init__(self, continuous=False):
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self._step = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self._step += 1
        return np.ones(1, np.float32), 1.0, False, self._step == 5, {}


class Shifts(ParallelEnv):
    """A team that shrinks and grows, with random masks. It rejects any action that is not due.

    `early` terminates after 2 steps, `cut` is truncated after 3, `late` joins after 4, and `odd`,
    whose spaces differ, stays for all 6.
    """

    metadata = {"name": "shifts"}  # noqa: RUF012
    SPANS = {"early": (0, 2), "cut": (0, 3), "late": (4, 6), "odd": (0, 6)}  # noqa: RUF012

    def __init__(self, continuous=False):
        self.possible_agents = list(self.SPANS)
        self._continuous = continuous

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (3 if agent == "odd" else 2,))

    def action_space(self, agent):
        size = 3 if agent == "odd" else 4
        return spaces.Box(2.0, 3.0, (size,)) if self._continuous else spaces.Discrete(size)

    def reset(self, seed=None, options=None):
        if seed is not None or not hasattr(self, "_random"):
            self._random = np.random.default_rng(seed)
        self._step, self.agents = 0, []
        return self._observe()

    def step(self, actions):
        assert set(actions) == set(self.agents)
        for agent, action in actions.items():
            assert self.action_space(agent).contains(action)
            assert self._continuous or self._masks[agent][action]
        self._step += 1
        observations, infos = self._observe()
        leaving = {agent: agent not in self.agents for agent in observations}
        terminated = {agent: leaves and agent != "cut" for agent, leaves in leaving.items()}
        truncated = {agent: leaves and agent == "cut" for agent, leaves in leaving.items()}
        return observations, dict.fromkeys(actions, 1.0), terminated, truncated, infos

    def _observe(self):
        before = self.agents
        self.agents = [a for a, (begin, end) in self.SPANS.items() if begin <= self._step < end]
        observations, self._masks = {}, {}
        for agent in dict.fromkeys([*before, *self.agents]):
            observations[agent] = self._random.normal(size=self.observation_space(agent).shape)
            observations[agent][0] = self._step
            if not self._continuous:
                mask = self._masks[agent] = self._random.random(self.action_space(agent).n) < 0.4
                mask[self._random.integers(len(mask))] = True
        return observations, {agent: {"action_mask": mask} for agent, mask in self._masks.items()}


class Relay(AECEnv):
    """Seven moves in a fixed order, with `a` twice in a row. Each shows its number and pays it to all.

    `c` has other spaces, and terminates after its only move. The others end with the game.
    """

    metadata = {"name": "relay"}  # noqa: RUF012
    ORDER = "abcaaba"

    def __init__(self, truncate=False):
        self.possible_agents, self._truncate = ["a", "b", "c"], truncate

    def observation_space(self, agent):
        return spaces.Box(0, 8, (2 if agent == "c" else 1,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self._move, self.agent_selection = self.possible_agents[:], 1, "a"
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in "12")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "12")
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        return np.full(self.observation_space(agent).shape, self._move, np.float32)

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            return self._was_dead_step(action)
        self.rewards = dict.fromkeys(self.agents, self._move)
        self._move += 1
        self.terminations[mover] = mover == "c"
        if self._move > len(self.ORDER):
            ended = self.truncations if self._truncate else self.terminations
            ended.update(dict.fromkeys(self.agents, True))
        else:
            self.agent_selection = self.ORDER[self._move - 1]
        return self._deads_step_first()


@dataclasses.dataclass(frozen=True)
class TickerConfig:
    """The ticker's settings."""

    kind: str = setting("queue", "The kind of table.")
    length: int = setting(8, "Steps in a sequence.")
    stride: int = setting(8, "Between sequences in replay.")
    burn_in: int = setting(0, "Before a sequence.")
    width: int = setting(1, "The number of weights.")
    min_size: int = setting(8, "Sequences before training.")
    capacity: int = setting(4096, "Sequences in replay.")
    max_policy_lag: int = setting(0, "Above 0, executors go on while the trainer learns.")


class Ticker(System):
    """Its weights count its updates, and its carry counts the steps of the episode."""

    Config = TickerConfig

    def __init__(self, config, spec):
        super().__init__(config, spec)
        self.data = DataSpec(
            config.kind,
            8,
            config.length,
            config.stride,
            config.burn_in,
            capacity=config.capacity,
            min_size=config.min_size,
            samples_per_insert=1.0,
            num_envs=8,
            max_policy_lag=config.max_policy_lag,
        )

    def init(self, key):
        return {"ticks": jnp.zeros(self.config.width)}

    def policy(self, state):
        return state

    def initial_carry(self):
        return jnp.zeros(())

    def act(self, params, carry, observation, key, context):
        actions = {}
        for name, group in self.spec.groups.items():
            shape = observation[name].present.shape
            sizes = jnp.array(group.discrete_sizes, jnp.int32)
            discrete = jax.random.randint(key, (*shape, len(sizes)), 0, sizes)
            actions[name] = Action(
                discrete, 2 * jax.random.normal(key, (*shape, group.continuous_size))
            )
        return actions, carry + 1, {"ticks": jnp.full(len(carry), params["ticks"][0])}

    def update(self, state, batch, key, context):
        loss = sum(jnp.sum(reward**2) for reward in batch.reward.values())
        ticks = state["ticks"] + 1 + 0 * loss
        acted_ticks = jnp.sum(batch.extras["ticks"] * batch.valid) / jnp.maximum(
            batch.valid.sum(), 1
        )
        metrics = {"loss": loss, "ticks": ticks[0], "acted_ticks": acted_ticks}
        return {"ticks": ticks}, metrics, jnp.ones(len(batch.valid))
