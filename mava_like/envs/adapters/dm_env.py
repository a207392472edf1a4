"""dm_env environments, as Gymnasium environments."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from mava_like.envs.adapters.plain import PlainAdapter


class _FromDmEnv(gymnasium.Env):
    def __init__(self, env: Any) -> None:
        self._env = env
        self.observation_space = _space(env.observation_spec())
        self.action_space = _space(env.action_spec())

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        # dm_env has no seeding of its own. This is where dm_control keeps its generator.
        generator = getattr(getattr(self._env, "task", None), "random", None)
        if seed is not None and isinstance(generator, np.random.RandomState):
            generator.seed(seed)
        return self._env.reset().observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        timestep = self._env.step(action)
        terminated = bool(timestep.last() and timestep.discount == 0)
        truncated = bool(timestep.last()) and not terminated
        return timestep.observation, float(timestep.reward or 0), terminated, truncated, {}

    def render(self) -> Any:
        physics = getattr(self._env, "physics", None)
        return physics.render(camera_id=0) if physics else None

    def close(self) -> None:
        self._env.close()


class DmEnvAdapter(PlainAdapter):
    """One agent in a `dm_env.Environment`."""

    api, wrapper = "dm_env", _FromDmEnv

    @staticmethod
    def recognises(env: Any) -> bool:
        return hasattr(env, "observation_spec")


def _space(spec: Any) -> spaces.Space[Any]:
    if isinstance(spec, Mapping):
        return spaces.Dict({key: _space(part) for key, part in spec.items()})
    if isinstance(spec, tuple | list):
        return spaces.Tuple([_space(part) for part in spec])
    if hasattr(spec, "num_values"):
        return spaces.Discrete(spec.num_values)
    if hasattr(spec, "minimum"):
        low, high = (np.broadcast_to(bound, spec.shape) for bound in (spec.minimum, spec.maximum))
        return spaces.Box(low, high, spec.shape, spec.dtype)
    return spaces.Box(-np.inf, np.inf, spec.shape, np.float64)
