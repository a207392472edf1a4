"""Environments that are batched in C++: Atari and EnvPool, as Gymnasium vector environments."""

import importlib.metadata
import re
import sys
from collections.abc import Callable
from typing import Any

from gymnasium.vector import VectorEnv

from mava_like.errors import UsageError, import_extra, suggestion


def atari(game: str, /, num_envs: int, **options: Any) -> VectorEnv:
    """Four stacked 84x84 grey frames, four frames to a step, sticky actions and the true score."""
    ale_py = import_extra("ale_py", "atari")
    from ale_py import roms

    by_name = {rom.replace("_", ""): rom for rom in roms.get_all_rom_ids()}
    name = re.sub(r"-v5$|_", "", game).lower()
    if name not in by_name:
        raise UsageError(f"--env: Atari has no game '{game}'.{suggestion(name, by_name.values())}")
    defaults = {"num_threads": 1, "reward_clipping": False, "repeat_action_probability": 0.25}
    return ale_py.AtariVectorEnv(by_name[name], num_envs, **defaults | options)


def envpool_task(task: str, /, num_envs: int, seed: int = 0, **options: Any) -> Any:
    # Before 0.9, EnvPool's XLA interface does not import with today's JAX. It can do without.
    old = [d for d in importlib.metadata.distributions(name="envpool") if d.version < "0.9"]
    if old:
        sys.modules.setdefault("envpool.python.lax", None)  # type: ignore[arg-type]
    envpool = import_extra("envpool", "envpool")
    if task not in (known := envpool.list_all_envs()):
        raise UsageError(f"--env: EnvPool has no task '{task}'.{suggestion(task, known)}")
    return envpool.make_gymnasium(
        task, num_envs=num_envs, seed=seed, **{"num_threads": 1} | options
    )


def is_envpool(env: Any) -> bool:
    return hasattr(env, "all_env_ids")


class FromEnvPool(VectorEnv):
    """A pool takes its seed only when it is made, so a seeded reset makes it anew."""

    def __init__(self, make: Callable[..., Any]) -> None:
        self._make = make
        self._pool = make(seed=0)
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
