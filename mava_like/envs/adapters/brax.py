"""Brax's environments."""

from typing import Any

import numpy as np
from gymnasium import spaces

from mava_like.batch import Array, Nest
from mava_like.envs import time_limits, wrappers
from mava_like.envs.adapters.traceable import TraceableAdapter
from mava_like.envs.conventions import Conventions
from mava_like.envs.functional import Actions, FunctionalEnv, Outcome, View
from mava_like.envs.painters import Painter
from mava_like.envs.suites import brax as suite
from mava_like.envs.suites import playground
from mava_like.envs.team import SINGLE_AGENT
from mava_like.errors import EnvironmentFault


class _FromBrax(FunctionalEnv):
    time_limit_names = (time_limits.BRAX,)

    def __init__(self, env: Any, conventions: Conventions) -> None:
        if getattr(env, "batch_size", None):
            raise EnvironmentFault(
                "Make a Brax environment without `batch_size`: the run batches it."
            )
        self._env = env

    def action_space(self, agent: str) -> Any:
        return spaces.Box(-1, 1, (int(self._env.action_size),), np.float32)

    def painter(self) -> Painter | None:
        return playground.painter(self._env) or suite.painter(self._env)

    def reset(self, key: Array) -> tuple[Nest, View]:
        state = self._env.reset(key)
        return state, View({SINGLE_AGENT: state.obs}, {})

    def step(self, key: Array, state: Nest, actions: Actions) -> Any:
        state = self._env.step(state, actions[SINGLE_AGENT])
        truncated, info = state.info.get("truncation", 0) != 0, getattr(state, "metrics", {})
        done, last = (state.done != 0) & (truncated == 0), (state.done != 0) | truncated
        outcome = Outcome(state.reward, done, last, truncated, {**state.info, **info})
        return state, View({SINGLE_AGENT: state.obs}, {}), outcome


class BraxAdapter(TraceableAdapter):
    """One agent in a `brax.envs.Env`. Its time limit is that of Brax's `EpisodeWrapper`."""

    api, wrapper = "Brax", _FromBrax

    @staticmethod
    def recognises(env: Any) -> bool:
        has_sizes = wrappers.offers(env, "action_size", "observation_size")
        return has_sizes and not hasattr(env, "action_space")
