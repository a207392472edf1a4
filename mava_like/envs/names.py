"""From what `--env` says to a factory."""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium

from mava_like import references
from mava_like.envs import dm, doom, pools, tasks
from mava_like.errors import UsageError, suggestion

# Each takes the rest of the name.
_SUITES: dict[str, Callable[..., Any]] = {
    "dm_control": dm.load_control_task,
    "vizdoom": doom.Doom,
    "ale": pools.atari,
    "envpool": pools.envpool_task,
}


def find(name: str) -> Any:
    """Returns a factory, or the spec of a Gymnasium id, which also reaches other processes."""
    if name in tasks.TASKS:
        return tasks.TASKS[name]
    if name.startswith("<"):
        raise UsageError(f"The environment was the Python object {name}. Name it with --env.")
    if references.names_a_file(name):
        return references.load(name, "env")
    suite, slash, task = name.partition("/")
    if slash and suite.lower() in _SUITES:
        return functools.partial(_SUITES[suite.lower()], task)
    module, _, env_id = name.rpartition(":")
    if module:
        references.import_module(module, "env")
        if env_id.isidentifier() and env_id not in gymnasium.registry:
            return references.load(name, "env")
    if env_id in gymnasium.registry:
        return gymnasium.spec(env_id)
    if name.endswith(".py"):
        raise UsageError(f"--env: also name the class or function in the file, as {name}:name.")
    if "." in name and all(part.isidentifier() for part in name.split(".")):
        return _pettingzoo_factory(name)
    in_suites = [f"{each}/{task}" for each in _SUITES if slash]
    raise UsageError(
        f"--env: '{name}' is no Gymnasium id, PettingZoo module, built-in task or file.py:name."
        + suggestion(env_id, [*gymnasium.registry, *tasks.TASKS, *in_suites])
    )


def _pettingzoo_factory(name: str) -> Any:
    is_parallel = hasattr(references.import_module(name, "env"), "parallel_env")
    return references.load(f"{name}:{'parallel_env' if is_parallel else 'env'}", "env")
