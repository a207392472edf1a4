"""From what `--env` says to a factory."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from mava_like.envs import tasks
from mava_like.envs.suites import (
    atari,
    brax,
    craftax,
    dm_control,
    envpool,
    gymnax,
    jaxmarl,
    jumanji,
    openspiel,
    pettingzoo,
    pgx,
    playground,
    vizdoom,
)
from mava_like.errors import UsageError, suggestion
from mava_like.host import references

# By the prefix in `--env`. Each takes the rest of the name.
_SUITES: dict[str, Callable[..., Any]] = {
    "dm_control": dm_control.load,
    "vizdoom": vizdoom.Doom,
    "ale": atari.load,
    "envpool": envpool.load,
    "gymnax": gymnax.load,
    "jaxmarl": jaxmarl.load,
    "jumanji": jumanji.load,
    "pgx": pgx.load,
    "brax": brax.load,
    "craftax": craftax.load,
    "playground": playground.load,
    "openspiel": openspiel.load,
}
SUPPORTED = (
    f"The suites are {', '.join(f'{prefix}/' for prefix in _SUITES)}. Your own class or factory, as "
    "file.py:name, may follow the API of Gymnasium, PettingZoo, dm_env, EnvPool, gymnax, JaxMARL, "
    "Jumanji, Pgx or Brax."
)
# As ale-py, EnvPool and Gymnasium's Atari wrapper call them.
_TRAINING_AIDS = {"episodic_life", "life_loss_info", "terminal_on_life_loss"}
_TRAINING_AIDS |= {"reward_clipping", "reward_clip"}


def factory(env: Any, kwargs: Mapping[str, Any]) -> Callable[..., Any]:
    """Returns what makes the environment with `kwargs`, in any process."""
    if env is None:
        raise UsageError("--env is needed, for example --env=CartPole-v1.")
    # Gymnasium's way to import the suite first changes nothing, unless the plain game's options are set.
    if isinstance(env, str) and env.startswith("ale_py:ALE/") and atari.takes(kwargs):
        env = env.removeprefix("ale_py:")
    found = _find(env) if isinstance(env, str) else env
    if isinstance(found, EnvSpec):
        return _from_registry(found, kwargs)
    if not callable(found):
        raise UsageError(f"--env must be a name, a class or a function, but got {found!r}.")
    return functools.partial(found, **kwargs)


def logged_keys(env: Any) -> list[str]:
    """The keys of `info` that a suite's runs log without being asked."""
    suite, task = _suite_and_task(str(env))
    return craftax.logged_keys(task) if suite == "craftax" else []


def critic_keys(env: Any) -> tuple[str, ...]:
    """The parts of an observation that a suite means for critics alone, where a task has them."""
    return playground.CRITIC_KEYS if _suite_and_task(str(env))[0] == "playground" else ()


def has_training_aids(kwargs: Mapping[str, Any]) -> bool:
    return any(kwargs.get(name) is True for name in _TRAINING_AIDS)


def for_evaluation(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Turns off the aids to training under which a return would not be the game's score."""
    return {**kwargs, **{name: False for name in _TRAINING_AIDS if kwargs.get(name) is True}}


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
    if name in tasks.TASKS:
        return tasks.TASKS[name]
    if name.startswith("<"):
        raise UsageError(f"The environment was the Python object {name}. Name it with --env.")
    if references.names_a_file(name):
        return references.load(name, "env")
    suite, task = _suite_and_task(name)
    if suite in _SUITES:
        return functools.partial(_SUITES[suite], task)
    module, _, env_id = name.rpartition(":")
    if module:
        references.import_module(module, "env")
        if env_id.isidentifier() and env_id not in gymnasium.registry:
            return references.load(name, "env")
    if env_id in gymnasium.registry:
        return gymnasium.spec(env_id)
    if make := pettingzoo.registered(env_id):
        return make
    if name.endswith(".py"):
        raise UsageError(f"--env: also name the class or function in the file, as {name}:name.")
    if "." in name and all(part.isidentifier() for part in name.split(".")):
        return pettingzoo.from_module(name)
    known = [*gymnasium.registry, *tasks.TASKS, *pettingzoo.ids()]
    if suite and not any(each.lower().startswith(f"{suite}/") for each in known):
        hint = suggestion(suite, _SUITES).replace("?", f"/{task}?")
        raise UsageError(f"--env: there is no suite '{suite}'.{hint} {SUPPORTED}")
    raise UsageError(
        f"--env: '{name}' is no Gymnasium or PettingZoo id, module, built-in task or file.py:name."
        + suggestion(env_id, known)
    )


def _suite_and_task(name: str) -> tuple[str, str]:
    if references.names_a_file(name):
        return "", name
    suite, _, task = name.partition("/")
    return suite.lower() if task else "", task
