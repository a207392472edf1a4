"""EnvPool's tasks."""

import importlib.metadata
import sys
from typing import Any

from packaging.version import Version

from mava_like.errors import import_extra, require_known


def load(task: str, /, num_envs: int, seed: int = 0, **options: Any) -> Any:
    # Before 0.9, EnvPool's XLA interface does not import with today's JAX. It can do without.
    installed = importlib.metadata.distributions(name="envpool")
    if any(Version(each.version) < Version("0.9") for each in installed):
        sys.modules.setdefault("envpool.python.lax", None)  # type: ignore[arg-type]
    envpool = import_extra("envpool", "envpool")
    require_known(task, envpool.list_all_envs(), "EnvPool")
    return envpool.make_gymnasium(
        task, num_envs=num_envs, seed=seed, **{"num_threads": 1} | options
    )
