"""Brax's environments."""

from typing import Any

import numpy as np
from gymnasium import spaces

from mava_like.batch import Array, Nest
from mava_like.envs.adapters.traceable import TraceableAdapter, without_auto_reset
from mava_like.envs.functional import FunctionalEnv, Outcome, View
from mava_like.envs.team import SINGLE_AGENT
from mava_like.errors import EnvironmentFault


class _FromBrax(FunctionalEnv):
    def __init__(self, env: Any) -> None:
        env = without_auto_reset(env, "env")
        if getattr(env, "batch_size", None):
            raise EnvironmentFault(
                "Make a Brax environment without `batch_size`: the run batches it."
            )
        self._env = env

    def action_space(self, agent: str) -> Any:
        return spaces.Box(-1, 1, (int(self._env.action_size),), np.float32)

    def reset(self, key: Array) -> tuple[Nest, View]:
        state = self._env.reset(key)
        return state, View({SINGLE_AGENT: state.obs}, {})

    def step(self, key: Array, state: Nest, actions: dict[str, Nest], steps: Array) -> Any:
        state = self._env.step(state, actions[SINGLE_AGENT])
        truncated = state.info.get("truncation", 0) != 0
        terminated, info = (state.done != 0) & (truncated == 0), getattr(state, "metrics", {})
        outcome = Outcome(state.reward, terminated, truncated, {**state.info, **info})
        return state, View({SINGLE_AGENT: state.obs}, {}), outcome


class BraxAdapter(TraceableAdapter):
    """One agent in a `brax.envs.Env`. Its time limit is that of Brax's `EpisodeWrapper`."""

    api, wrapper = "Brax", _FromBrax

    @staticmethod
    def recognises(env: Any) -> bool:
        return {"action_size", "observation_size"} <= {*dir(env)} and not hasattr(
            env, "action_space"
        )
