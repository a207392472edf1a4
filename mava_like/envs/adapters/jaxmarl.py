"""JaxMARL's environments."""

import contextlib
from typing import Any

import jax.numpy as jnp

from mava_like.batch import Array, Nest
from mava_like.envs import conform
from mava_like.envs.adapters.traceable import ByName, hidden_last_observation
from mava_like.envs.functional import FunctionalEnv, Outcome, View, from_gymnax_space

_TIME_LIMITS = "max_steps", "max_episode_steps", "max_steps_in_episode", "time_limit"


class _FromJaxMarl(FunctionalEnv):
    def __init__(self, env: Any) -> None:
        if not hasattr(type(env), "step_env"):
            raise hidden_last_observation(env)
        self._env, self.agents = env, tuple(env.agents)

    def action_space(self, agent: str) -> Any:
        return from_gymnax_space(self._env.action_space(agent))

    def declared_observation_space(self, agent: str) -> Any:
        with contextlib.suppress(TypeError):  # In early versions, some take no agent.
            return from_gymnax_space(self._env.observation_space(agent))
        return None

    def reset(self, key: Array) -> tuple[Nest, View]:
        observation, state = self._env.reset(key)
        return state, self._view(observation, state)

    def step(self, key: Array, state: Nest, actions: dict[str, Nest], steps: Array) -> Any:
        observation, state, rewards, dones, info = self._env.step_env(key, state, actions)
        reward = jnp.stack([_number(rewards, agent, "rewards") for agent in self.agents])
        done = jnp.stack([_number(dones, agent, "dones") != 0 for agent in self.agents])
        over = (_number(dones, "__all__", "dones") != 0) if "__all__" in dones else done.all()
        # There is no flag for a time limit. Where it marks every agent as done, none has died.
        limit = next((getattr(self._env, n) for n in _TIME_LIMITS if hasattr(self._env, n)), None)
        truncated = over & (False if limit is None else steps >= limit)
        terminated = jnp.where(truncated, done & ~done.all(), done | over)
        if hasattr(self._env, "won_battle_bonus"):  # SMAX, whose papers report the share of wins.
            info = {"won": over & (reward[0] >= self._env.won_battle_bonus), **info}
        return state, self._view(observation, state), Outcome(reward, terminated, truncated, info)

    def _view(self, observation: Any, state: Nest) -> View:
        env, masks, mover = self._env, dict[str, Any](), None
        with contextlib.suppress(NotImplementedError):
            read = getattr(env, "get_legal_moves", None) or getattr(env, "get_avail_actions", None)
            masks = read(state) if read else {}
        # Some give a mask for continuous actions too.
        masks = {
            a: masks[a]
            for a in self.agents
            if a in masks and not hasattr(self.action_space(a), "low")
        }
        if hasattr(state, "cur_player_idx"):  # Hanabi.
            mover = jnp.argmax(state.cur_player_idx)
            mover = state.seat_order[mover] if hasattr(state, "seat_order") else mover
        by_agent = {
            agent: conform.entry(observation, agent, "observation") for agent in self.agents
        }
        return View(by_agent, masks, observation.get("world_state"), mover)


class JaxMarlAdapter(ByName):
    """A team in a `MultiAgentEnv`."""

    api, wrapper = "JaxMARL", _FromJaxMarl

    @staticmethod
    def recognises(env: Any) -> bool:
        return hasattr(env, "step_env") and hasattr(env, "agents")


def _number(by_agent: Any, agent: str, field: str) -> Array:
    return conform.rows(conform.entry(by_agent, agent, field), 1, (), field, jnp)[0]
