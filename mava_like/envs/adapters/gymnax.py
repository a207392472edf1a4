"""gymnax's environments, in the form of its version 0.0.9 and of 1.x."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from mava_like.batch import Array, Nest
from mava_like.envs import time_limits, wrappers
from mava_like.envs.adapters.traceable import TraceableAdapter, own_method
from mava_like.envs.conventions import Conventions
from mava_like.envs.functional import Actions, FunctionalEnv, Outcome, View
from mava_like.envs.painters import Painter
from mava_like.envs.suites import craftax
from mava_like.envs.suites import gymnax as suite
from mava_like.envs.team import SINGLE_AGENT
from mava_like.envs.traced_spaces import action_space_of, from_gymnax_space
from mava_like.errors import EnvironmentFault

_HAS_TWO_FLAGS = "_has_two_flags"  # Marks the info of a step that tells its two kinds of end apart.


class _FromGymnax(FunctionalEnv):
    time_limit_names = time_limits.GYMNAX, time_limits.CRAFTAX
    reset_part = slice(2)

    def __init__(self, made: Any, conventions: Conventions) -> None:
        self._env, self._params = made if isinstance(made, tuple) else (made, made.default_params)

    def action_space(self, agent: str) -> Any:
        return action_space_of(self._env.action_space(self._params))

    def declared_observation_space(self, agent: str) -> Any:
        return from_gymnax_space(self._env.observation_space(self._params))

    def painter(self) -> Painter | None:
        return craftax.painter(self._env) or suite.painter(self._env, self._params)

    def reset(self, key: Array) -> tuple[Nest, View]:
        observation, state = own_method(self._env, "reset")(key, self._params)
        return state, _view(observation)

    def step(self, key: Array, state: Nest, actions: Actions) -> Any:
        arguments = key, state, actions[SINGLE_AGENT], self._params
        try:
            answer = own_method(self._env, "step")(*arguments)
        except TypeError:
            # The `step` of version 0.0.9 only adds a reset, and fails on a dict as the observation.
            if not self.has_plain_step or hasattr(self._env, "is_truncated"):
                raise
            answer = self._env.step_env(*arguments)
        if len(answer) not in (5, 6):
            raise EnvironmentFault(
                f"step() must return 5 or 6 values, but it returned {len(answer)}."
            )
        observation, state, reward, done, *truncated, info = answer
        has_clock = hasattr(self._env, "is_truncated") and hasattr(state, "time")
        if has_clock and not wrappers.defines(self._env, "step"):
            truncated = truncated or [self._env.is_truncated(state, self._params)]
        is_cut = jnp.logical_and(truncated[0] if truncated else False, jnp.logical_not(done))
        info = info or {}
        final = _view(info["final_observation"]) if "final_observation" in info else None
        info = {_HAS_TWO_FLAGS: True, **info} if len(answer) == 6 else info
        outcome = Outcome(reward, done, jnp.logical_or(done, is_cut), is_cut, info, final=final)
        return state, _view(observation), outcome

    def explained(
        self, outcome: Outcome, state: Nest, find_time_limit: Callable[[], Outcome]
    ) -> Outcome:
        """In version 0.0.9, and in environments written for it, `done` includes the time limit."""
        is_old = any(map(_is_for_0_0_9, wrappers.layers(self._env)))
        return outcome if _HAS_TWO_FLAGS in outcome.info and not is_old else find_time_limit()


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


def _is_for_0_0_9(layer: Any) -> bool:
    """Version 1 replaced `is_terminal` with `is_terminated`."""
    definers = (vars(kind) for kind in type(layer).__mro__)
    first = next((x for x in definers if "is_terminal" in x or "is_terminated" in x), None)
    return first is not None and "is_terminated" not in first
