"""EnvPool's pools, as Gymnasium vector environments."""

import functools
from typing import Any

from gymnasium.vector import VectorEnv

from mava_like.envs.adapters.base import Factory
from mava_like.envs.adapters.vector import VectorAdapter
from mava_like.envs.conventions import Conventions


class EnvPoolAdapter(VectorAdapter):
    """A pool that `envpool.make_gymnasium` made."""

    @staticmethod
    def recognises(env: Any) -> bool:
        return hasattr(env, "all_env_ids")

    @classmethod
    def adapt(cls, make: Factory, env: Any, conventions: Conventions) -> tuple[Factory, Any]:
        env.close()
        return functools.partial(_FromEnvPool, make), _FromEnvPool(make, 1)


class _FromEnvPool(VectorEnv):
    """A pool takes its seed only when it is made, so a seeded reset makes it anew."""

    def __init__(self, make: Factory, num_envs: int) -> None:
        self._make = functools.partial(make, num_envs=num_envs)
        self._pool = self._make(seed=0)
        self.num_envs = len(self._pool)
        self.single_observation_space = self._pool.observation_space
        self.single_action_space = self._pool.action_space

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        if seed is not None:
            self._pool.close()
            self._pool = self._make(seed=seed)
        return self._pool.reset()

    def step(self, actions: Any) -> Any:
        return self._pool.step(actions)

    def close_extras(self, **options: Any) -> None:
        self._pool.close()
