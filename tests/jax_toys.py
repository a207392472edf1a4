"""Environments in each JAX API, with twins in Python that play the same script. They need no extra."""

import dataclasses
from types import SimpleNamespace
from typing import NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from pettingzoo import AECEnv, ParallelEnv
from toys import Ticker

from mava_like import Action


class Scripted(Ticker):
    """Its actions follow from what it sees, so that any two paths must record the same."""

    def __init__(self, config, spec):
        super().__init__(config, spec)
        self.data = dataclasses.replace(self.data, uses_state=True, return_discount=0.5)

    def act(self, params, carry, observation, key, context):
        actions = {
            name: Action(
                jnp.argmax(each.legal * (1 + jnp.arange(3)), axis=-1)[..., None],
                jnp.zeros((*each.present.shape, 0)),
            )
            for name, each in observation.items()
        }
        return actions, carry + 1, {"ticks": carry}


@dataclasses.dataclass(frozen=True)
class Params:
    max_steps_in_episode: int = 5
    falls_at: int = 99
    nan_at: int = 99


class Time(NamedTuple):
    time: int
    tag: float


class Walk:
    """As gymnax 0.0.9: `done` includes the time limit. It shows its step, and pays 1 for each."""

    def __init__(self, tagged=False, continuous=False, **params):
        self.default_params, self._tagged, self._continuous = Params(**params), tagged, continuous

    def observation_space(self, params):
        return SimpleNamespace(low=0, high=9, shape=(2,), dtype=np.float32)

    def action_space(self, params):
        return (
            SimpleNamespace(low=-2, high=2, shape=(1,), dtype=np.float32)
            if self._continuous
            else SimpleNamespace(n=3)
        )

    def reset_env(self, key, params):
        state = Time(0, self._tagged * jax.random.uniform(key))
        return jnp.float32([0, state.tag]), state

    def step_env(self, key, state, action, params):
        state = state._replace(time=state.time + 1)
        reward = jnp.where(state.time == params.nan_at, jnp.nan, 1.0)
        return (
            jnp.stack([state.time, state.tag]),
            state,
            reward,
            self.is_terminal(state, params),
            {},
        )

    def is_terminal(self, state, params):
        return (state.time >= params.falls_at) | (state.time >= params.max_steps_in_episode)


class Blind(Walk):
    """It always shows the same."""

    def reset_env(self, key, params):
        return jnp.ones(2), Time(0, 0.0)

    def step_env(self, key, state, action, params):
        return jnp.ones(2), *super().step_env(key, state, action, params)[1:]


class Reel(Walk):
    """It shows its last four frames of noise, along the first axis or the last."""

    def __init__(self, axis=0, floats=False, **params):
        super().__init__(**params)
        self._axis, self._dtype = axis, np.float32 if floats else np.uint8

    def observation_space(self, params):
        shape = (16, 16, 4) if self._axis else (4, 16, 16)
        return SimpleNamespace(low=0, high=255, shape=shape, dtype=self._dtype)

    def reset_env(self, key, params):
        state = Time(0, jax.random.randint(key, (), 0, 2**20))
        return self._show(state), state

    def step_env(self, key, state, action, params):
        _, state, *outcome = super().step_env(key, state, action, params)
        return self._show(state), state, *outcome

    def _show(self, state):
        times = jnp.maximum(state.time + jnp.arange(-3, 1), 0)
        frames = (state.tag + 7 * times[:, None, None]) % (3 + jnp.arange(256).reshape(16, 16) // 2)
        return jnp.moveaxis(frames, 0, self._axis).astype(self._dtype)


class WalkTwin(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 9, (2,)), spaces.Discrete(3)

    def __init__(self, falls_at=99):
        self._falls_at = falls_at

    def reset(self, seed=None, options=None):
        self._time = 0
        return [0, 0], {}

    def step(self, action):
        self._time += 1
        return [self._time, 0], 1, self._time >= self._falls_at, self._time >= 5, {}


SQUAD = ["scout", "tank", "medic"]


class _Squad:
    """The scout dies after 2 steps. The others go on for 5, and are cut off unless they `win`."""

    def __init__(self, win=False):
        self._win, self.max_steps = win, 9 if win else 5

    def observation_space(self, agent):
        return spaces.Box(0, 9, (3 if agent == "tank" else 2,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def show(self, time, xp):
        return {
            a: xp.full(self.observation_space(a).shape, time + i / 4) for i, a in enumerate(SQUAD)
        }

    def masks(self, time, xp):
        return {a: xp.arange(3) != (time + i) % 3 for i, a in enumerate(SQUAD)}


class Squad(_Squad):
    """As JaxMARL."""

    agents = SQUAD

    def reset(self, key):
        return self.show(0, jnp) | {"world_state": jnp.float32([7])}, 0

    def get_avail_actions(self, state):
        return self.masks(state, jnp)

    def step_env(self, key, state, actions):
        time = state + 1
        rewards = {a: 1.0 + actions[a] for a in SQUAD} | {
            "scout": (time <= 2) * (1.0 + actions["scout"])
        }
        dones = dict.fromkeys(SQUAD, False) | {"scout": time >= 2, "__all__": time >= 5}
        return (
            self.show(time, jnp) | {"world_state": jnp.stack([7.0 + time])},
            time,
            rewards,
            dones,
            {},
        )


class SquadTwin(_Squad, ParallelEnv):
    possible_agents = SQUAD

    def state(self):
        return np.float32([7 + self._time])

    def reset(self, seed=None, options=None):
        self._time, self.agents = 0, SQUAD
        return self.show(0, np), self._infos()

    def step(self, actions):
        self._time += 1
        over = self._time == 5
        terminated = {
            a: (a == "scout" and self._time == 2) or (over and self._win) for a in actions
        }
        self.agents = [a for a in actions if not terminated[a] and not over]
        shown = {a: x for a, x in self.show(self._time, np).items() if a in actions}
        rewards = {a: 1 + action for a, action in actions.items()}
        return shown, rewards, terminated, dict.fromkeys(actions, over), self._infos()

    def _infos(self):
        return {a: {"action_mask": mask} for a, mask in self.masks(self._time, np).items()}


class BatchedSquad(_Squad, VectorEnv):
    """The same in NumPy, for all copies at once."""

    def __init__(self, win=False, mode="NEXT_STEP", num_envs=1):
        super().__init__(win)
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": AutoresetMode[mode]}
        self.single_observation_space = spaces.Tuple(map(self.observation_space, SQUAD))
        self.single_action_space = spaces.Tuple(map(self.action_space, SQUAD))
        self._mode = mode

    def state(self):
        return np.full((self.num_envs, 1), 7 + self._time)

    def reset(self, seed=None, options=None):
        self._time = 0
        return self._observe()

    def step(self, actions):
        self._time = (self._time + 1) % 6
        alive = np.array([0 < self._time <= 2, self._time > 0, self._time > 0])
        terminated = np.array([self._time == 2, *[self._time == 5 and self._win] * 2])
        outcome = (
            alive * (1 + np.stack(actions, 1)),
            np.tile(terminated, (self.num_envs, 1)),
            self._time == 5,
        )
        observation, info = self._observe()
        if self._time == 5 and self._mode == "SAME_STEP":
            final = {"final_obs": observation, "final_info": info, "final_state": self.state()}
            observation, info = self.reset()
            info |= final
        return observation, *outcome, info

    def _observe(self):
        shown = (np.tile(x, (self.num_envs, 1)) for x in self.show(self._time, np).values())
        masks = np.tile(list(self.masks(self._time, np).values()), (self.num_envs, 1, 1))
        return tuple(shown), {"action_mask": masks}


ORDER = np.array([0, 1, 1, 0, 1, 0])


class Position(NamedTuple):
    moves: int
    observation: np.ndarray
    current_player: int
    legal_action_mask: np.ndarray
    rewards: np.ndarray
    terminated: bool
    truncated: bool


class Duel:
    """As Pgx. Five moves, two in a row by the second player. Each pays its number, and costs the other."""

    num_players, num_actions = 2, 3

    def __init__(self, cut=False):
        self._cut = cut

    def init(self, key):
        return self.position(0, jnp)

    def step(self, state, action, key):
        return self.position(state.moves + 1, jnp)

    def position(self, moves, xp):
        over, rewards = moves == 5, moves * xp.array([1.0, -1.0])
        shown, mover, mask = (
            xp.full(1, 1.0 * moves),
            xp.array(ORDER)[moves],
            xp.arange(3) != moves % 3,
        )
        return Position(
            moves, shown, mover, mask, rewards, over & (not self._cut), over & self._cut
        )


class DuelTwin(AECEnv):
    possible_agents = ("player_0", "player_1")

    def __init__(self, cut=False):
        self._game = Duel(cut)

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def observe(self, agent):
        return self._now.observation

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self._enter(0)

    def step(self, action):
        if action is None:
            self.agents.remove(self.agent_selection)
            self.agent_selection = next(iter(self.agents), None)
        else:
            self._enter(self._now.moves + 1)

    def _enter(self, moves):
        now = self._now = self._game.position(moves, np)
        self.agent_selection = self.agents[now.current_player]
        self.rewards = dict(zip(self.agents, now.rewards, strict=True))
        fields = now.terminated, now.truncated, {"action_mask": now.legal_action_mask}
        self.terminations, self.truncations, self.infos = (
            dict.fromkeys(self.agents, x) for x in fields
        )
