"""PettingZoo's modules and registry ids. The parallel form is taken where there is one."""

import functools
from typing import Any

import pettingzoo

from mava_like.host import references


def from_module(name: str) -> Any:
    is_parallel = hasattr(references.import_module(name, "env"), "parallel_env")
    return references.load(f"{name}:{'parallel_env' if is_parallel else 'env'}", "env")


def registered(env_id: str) -> Any:
    """Returns the factory of an id, with or without its version, or None."""
    for kind, registry in _registries().items():
        spellings = env_id, env_id.replace("_v", "-v")
        specs = [s for s in registry.values() if {s.id, s.id.rpartition("-v")[0]} & {*spellings}]
        if specs:  # The spec also reaches processes in which the id is not registered.
            return functools.partial(
                pettingzoo.make, kind, max(specs, key=lambda s: s.version or 0)
            )
    return None


def ids() -> list[str]:
    return [env_id for registry in _registries().values() for env_id in registry]


def _registries() -> dict[str, Any]:
    """Early versions of PettingZoo have none."""
    return {kind: getattr(pettingzoo, f"{kind}_registry", {}) for kind in ("parallel", "aec")}
