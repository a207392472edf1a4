"""gymnax's environments, in the form of its version 0.0.9 and of 1.x."""

import dataclasses
from typing import Any

import jax.numpy as jnp

from mava_like.batch import Array, Nest
from mava_like.envs.adapters.traceable import TraceableAdapter, hidden_last_observation
from mava_like.envs.functional import FunctionalEnv, Outcome, View, from_gymnax_space
from mava_like.envs.team import SINGLE_AGENT


class _FromGymnax(FunctionalEnv):
    def __init__(self, made: Any) -> None:
        self._env, self._params = made if isinstance(made, tuple) else (made, made.default_params)

    def action_space(self, agent: str) -> Any:
        return from_gymnax_space(self._env.action_space(self._params))

    def declared_observation_space(self, agent: str) -> Any:
        return from_gymnax_space(self._env.observation_space(self._params))

    def reset(self, key: Array) -> tuple[Nest, View]:
        is_bare = hasattr(type(self._env), "reset_env")
        observation, state = (self._env.reset_env if is_bare else self._env.reset)(
            key, self._params
        )
        return state, _view(observation)

    def step(self, key: Array, state: Nest, actions: dict[str, Nest], steps: Array) -> Any:
        env, arguments = self._env, (key, state, actions[SINGLE_AGENT], self._params)
        if not hasattr(type(env), "step_env"):  # A wrapper, which would pass that call on.
            answer = env.step(*arguments)
            if len(answer) != 6 or "final_observation" not in answer[5]:
                raise hidden_last_observation(env)
            return answer[1], _view(answer[5]["final_observation"]), Outcome(*answer[2:])
        observation, state, reward, done, info = env.step_env(*arguments)
        limit = getattr(self._params, "max_steps_in_episode", None)
        if limit is None:
            return state, _view(observation), Outcome(reward, done, False, info)
        # In version 0.0.9, and in environments written for it, `done` includes the time limit.
        at_limit = jnp.logical_and(done, getattr(state, "time", steps) >= limit)
        truncated = at_limit
        if hasattr(env, "is_truncated") and hasattr(state, "time"):
            truncated |= env.is_truncated(state, self._params)
        terminated = jnp.where(at_limit, self._has_ended_anyway(state), done)
        return state, _view(observation), Outcome(reward, terminated, truncated, info)

    def _has_ended_anyway(self, state: Nest) -> Array:
        try:
            endless = dataclasses.replace(self._params, max_steps_in_episode=2**31 - 1)
            return self._env.is_terminal(state, endless)
        except (NotImplementedError, AttributeError, TypeError):
            return False


class GymnaxAdapter(TraceableAdapter):
    """One agent in a gymnax environment, alone or as `(env, params)`."""

    api, wrapper = "gymnax", _FromGymnax

    @staticmethod
    def recognises(env: Any) -> bool:
        if isinstance(env, tuple) and len(env) == 2:
            return callable(getattr(env[0], "action_space", None))
        return (
            hasattr(env, "default_params")
            and callable(getattr(env, "action_space", None))
            and not hasattr(env, "agents")
        )


def _view(observation: Nest) -> View:
    return View({SINGLE_AGENT: observation}, {})
