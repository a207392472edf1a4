"""Plain Gymnasium environments, as copies in a vector environment."""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.vector import SyncVectorEnv

from mava_like.envs.adapters.base import Adapter
from mava_like.envs.adapters.vector import VectorBatch
from mava_like.envs.spaces import MASK_KEY


class PlainAdapter(Adapter):
    """One agent in a `gymnasium.Env`, or in anything with its spaces and methods."""

    api = "Gymnasium"

    @staticmethod
    def recognises(env: Any) -> bool:
        return hasattr(env, "observation_space") and hasattr(env, "action_space")

    def make_batch(self, num_envs: int, with_state: bool = False) -> VectorBatch:
        copies = [functools.partial(_Copy, self.make)] * num_envs
        return VectorBatch(SyncVectorEnv(copies, copy=False), self.team)


class _Copy(gymnasium.Env):
    """Passes on only the mask of an info.

    Gymnasium stacks every entry, and fails on one whose shape or type differs between copies.
    """

    def __init__(self, make: Callable[[], Any]) -> None:
        self._env = make()
        self.metadata = {}
        self.observation_space = self._env.observation_space
        self.action_space = self._env.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self._env.reset(seed=seed)  # Many take no options.
        return observation, _only_mask(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self._env.step(action)
        return observation, reward, terminated, truncated, _only_mask(info) if info else {}

    def close(self) -> None:
        self._env.close()


def _only_mask(info: Any) -> dict[str, Any]:
    mask = info.get(MASK_KEY) if info else None
    return {} if mask is None else {MASK_KEY: mask}
