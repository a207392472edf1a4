"""From what `--env` says to a factory."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from mava_like.envs import tasks
from mava_like.envs.suites import atari, dm_control, envpool, vizdoom
from mava_like.errors import UsageError, suggestion
from mava_like.host import references

# By the prefix in `--env`. Each takes the rest of the name.
_SUITES: dict[str, Callable[..., Any]] = {
    "dm_control": dm_control.load,
    "vizdoom": vizdoom.Doom,
    "ale": atari.load,
    "envpool": envpool.load,
}
# Run folders of format 1 may name this class by its former place.
_NAMED = tasks.TASKS | {"mava_like.envs.doom:Doom": vizdoom.Doom}


def factory(env: Any, kwargs: Mapping[str, Any]) -> Callable[..., Any]:
    """Returns what makes the environment with `kwargs`, in any process."""
    if env is None:
        raise UsageError("--env is needed, for example --env=CartPole-v1.")
    found = _find(env) if isinstance(env, str) else env
    if isinstance(found, EnvSpec):
        return _from_registry(found, kwargs)
    if not callable(found):
        raise UsageError(f"--env must be a name, a class or a function, but got {found!r}.")
    return functools.partial(found, **kwargs)


def _from_registry(spec: EnvSpec, kwargs: Mapping[str, Any]) -> Callable[..., Any]:
    mode = "vector_entry_point"
    batched = functools.partial(gymnasium.make_vec, spec, vectorization_mode=mode, **kwargs)
    if spec.vector_entry_point:
        # It may lack an argument that the plain one has.
        with contextlib.suppress(TypeError, gymnasium.error.Error):
            batched(num_envs=1).close()
            return batched
    # Gymnasium's checker would warn in every copy, and about a team's rewards.
    return functools.partial(gymnasium.make, spec, **{"disable_env_checker": True, **kwargs})


def _find(name: str) -> Any:
    if name in _NAMED:
        return _NAMED[name]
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
