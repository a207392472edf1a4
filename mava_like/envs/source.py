"""From what `--env` says to batches of environments."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import SyncVectorEnv, VectorEnv

from mava_like import references
from mava_like.envs import dm, parallel, tasks
from mava_like.envs.team import SINGLE_AGENT, AgentSpaces, EnvBatch, Team
from mava_like.envs.vector import VectorBatch
from mava_like.errors import UsageError, suggestion


@dataclasses.dataclass(frozen=True)
class EnvSource:
    """Makes batches of one environment. It travels to the nodes."""

    team: Team
    make_one: Callable[[], Any]
    make_vector: Callable[..., VectorEnv] | None  # Takes `num_envs`.
    is_parallel: bool

    def make_batch(self, num_envs: int, with_state: bool = False) -> EnvBatch:
        if self.is_parallel:
            envs = [self.make_one() for _ in range(num_envs)]
            return parallel.ParallelBatch(envs, self.team, with_state)
        if self.make_vector:
            return VectorBatch(self.make_vector(num_envs=num_envs), self.team)
        return VectorBatch(SyncVectorEnv([self.make_one] * num_envs, copy=False), self.team)


def open_source(
    env: str | Callable[..., Any],
    kwargs: Mapping[str, Any] | None = None,
    net_keys: Mapping[str, str] | None = None,
    shared_weights: bool = True,
) -> EnvSource:
    """Finds the environment, and makes one copy to learn its agents and spaces."""
    kwargs = kwargs or {}
    found = _find(env) if isinstance(env, str) else env
    factory = functools.partial(gymnasium.make, found) if isinstance(found, EnvSpec) else found
    if not callable(factory):
        raise UsageError(f"--env must be a name, a class or a function, but got {factory!r}.")
    make_vector: Callable[..., VectorEnv] | None = None
    state_space = None
    try:
        make_one: Callable[..., Any] = functools.partial(factory, **kwargs)
        probe = make_one(num_envs=1) if _takes_num_envs(factory) else make_one()
        is_parallel = hasattr(probe, "possible_agents")
        if hasattr(probe, "agent_iter"):
            raise UsageError("--env: turn-based PettingZoo environments are not supported.")
        if hasattr(probe, "observation_spec"):
            probe, make_one = dm.FromDmEnv(probe), functools.partial(_from_dm_env, make_one)
        if is_parallel:
            agents, state_space = parallel.describe(probe)
        elif isinstance(probe, VectorEnv):
            both = probe.single_observation_space, probe.single_action_space
            agents = {SINGLE_AGENT: AgentSpaces(*both)}
            make_vector = functools.partial(_users_vector, make_one, _takes_num_envs(factory))
        else:
            agents = {SINGLE_AGENT: AgentSpaces(probe.observation_space, probe.action_space)}
            make_vector = _batched_implementation(found, kwargs)
        probe.close()
    except UsageError:
        raise
    except Exception as error:
        given = f" with --env_kwargs={dict(kwargs)}" if kwargs else ""
        raise UsageError(
            f"--env: making the environment{given} failed: {type(error).__name__}: {error}"
        ) from error
    team = Team(agents, state_space, net_keys, shared_weights)
    return EnvSource(team, make_one, make_vector, is_parallel)


def _find(name: str) -> Any:
    """Returns a factory, or the spec of a Gymnasium id, which also reaches other processes."""
    if name in tasks.TASKS:
        return tasks.TASKS[name]
    if name.startswith("dm_control/"):
        return functools.partial(dm.load_control_task, name.removeprefix("dm_control/"))
    if name.startswith("<"):
        raise UsageError(f"The environment was the Python object {name}. Name it with --env.")
    module, _, env_id = name.rpartition(":")
    if references.names_a_file(name):
        return references.load(name, "env")
    if module:
        references.load(f"{module}:__name__", "env")
        if env_id.isidentifier() and env_id not in gymnasium.registry:
            return references.load(name, "env")
    if env_id in gymnasium.registry:
        return gymnasium.spec(env_id)
    if "." in name and all(part.isidentifier() for part in name.split(".")) and name[-3:] != ".py":
        return references.load(f"{name}:parallel_env", "env")
    raise UsageError(
        f"--env: '{name}' is no Gymnasium id, PettingZoo module, built-in task or file.py:name."
        + suggestion(env_id, [*gymnasium.registry, *tasks.TASKS])
    )


def _batched_implementation(found: Any, kwargs: Mapping[str, Any]) -> Any:
    if not isinstance(found, EnvSpec) or found.vector_entry_point is None:
        return None
    make = functools.partial(
        gymnasium.make_vec, found, vectorization_mode="vector_entry_point", **kwargs
    )
    try:
        make(num_envs=1).close()
    except (TypeError, gymnasium.error.Error):  # It lacks an argument that the plain one has.
        return None
    return make


def _takes_num_envs(factory: Callable[..., Any]) -> bool:
    return "num_envs" in inspect.signature(factory).parameters


def _users_vector(make: Callable[..., VectorEnv], takes_num_envs: bool, num_envs: int) -> VectorEnv:
    return make(num_envs=num_envs) if takes_num_envs else make()


def _from_dm_env(make: Callable[[], Any]) -> dm.FromDmEnv:
    return dm.FromDmEnv(make())
