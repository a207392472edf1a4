"""From a factory of any kind of environment to batches of it."""

import dataclasses
import enum
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from mava_like.envs import dm, names, parallel, plain, pools, tuples
from mava_like.envs.team import SINGLE_AGENT, AgentSpaces, EnvBatch, Team
from mava_like.envs.turns import TurnBatch
from mava_like.envs.vector import VectorBatch
from mava_like.errors import UsageError, install_hint


class Kind(enum.Enum):
    GYMNASIUM = "Gymnasium"
    BATCHED = "Gymnasium, batched"
    TUPLES = "Gymnasium, a tuple entry for each agent"
    PARALLEL = "PettingZoo parallel"
    TURNS = "PettingZoo turn-based"
    DM_ENV = "dm_env"


@dataclasses.dataclass(frozen=True)
class EnvSource:
    """Makes batches of one environment. It travels to the nodes."""

    kind: Kind
    team: Team
    make: Callable[..., Any]  # A batched one takes `num_envs`.

    @property
    def is_team(self) -> bool:
        return self.kind in (Kind.TUPLES, Kind.PARALLEL, Kind.TURNS)

    def split(self, raw: Any) -> dict[Any, Any]:
        """From the environment's own form of observations to a dict by agent."""
        if not self.is_team:
            return {SINGLE_AGENT: raw}
        agents = self.team.agent_spaces
        if self.kind is Kind.TUPLES:
            return dict(zip(agents, raw, strict=True))
        if not isinstance(raw, Mapping) or not set(map(str, raw)) <= set(map(str, agents)):
            raise UsageError(f"Observations must come as a dict by agent, of {list(agents)}.")
        return dict(raw)

    def split_info(self, info: Any) -> dict[Any, Any]:
        if self.kind is Kind.TUPLES:
            return tuples.split_info(self.team.agent_spaces, info)
        return (info or {}) if self.is_team else {SINGLE_AGENT: info}

    def join(self, by_agent: Mapping[Any, Any]) -> Any:
        """Undoes `split`."""
        if self.kind is Kind.TUPLES:
            return tuple(by_agent[agent] for agent in self.team.agent_spaces)
        return dict(by_agent) if self.is_team else by_agent[SINGLE_AGENT]

    def make_batch(self, num_envs: int, with_state: bool = False) -> EnvBatch:
        if self.kind is Kind.BATCHED:
            return VectorBatch(self.make(num_envs=num_envs), self.team)
        if not self.is_team:
            return VectorBatch(plain.vectorized(self.make, num_envs), self.team)
        batch_class = TurnBatch if self.team.spec.turn_based else parallel.ParallelBatch
        return batch_class([self.make() for _ in range(num_envs)], self.team, with_state)


def open_source(
    env: str | Callable[..., Any] | None,
    kwargs: Mapping[str, Any] | None = None,
    net_keys: Mapping[str, str] | None = None,
    shared_weights: bool = True,
) -> EnvSource:
    """Finds the environment, and makes one copy to learn its agents and spaces."""
    if env is None:
        raise UsageError("--env is needed, for example --env=CartPole-v1.")
    kwargs = kwargs or {}
    found = names.find(env) if isinstance(env, str) else env
    if not callable(found) and not isinstance(found, EnvSpec):
        raise UsageError(f"--env must be a name, a class or a function, but got {found!r}.")
    try:
        kind, make, probe = _adapt(found, kwargs)
        agents, state_space = _spaces(probe)
        probe.close()
    except UsageError:
        raise
    except Exception as error:
        given = f" with --env_kwargs={dict(kwargs)}" if kwargs else ""
        raise UsageError(
            f"--env: making the environment{given} failed: {type(error).__name__}: {error}"
            + install_hint(error)
        ) from error
    turn_based = kind is Kind.TURNS
    return EnvSource(kind, Team(agents, state_space, net_keys, shared_weights, turn_based), make)


def _adapt(found: Any, kwargs: Mapping[str, Any]) -> tuple[Kind, Callable[..., Any], Any]:
    """Returns the environment's kind, what makes it in a form that we can step, and one so made."""
    if isinstance(found, EnvSpec):
        # Gymnasium's checker would warn in every copy, and about a team's rewards.
        make = functools.partial(gymnasium.make, found, **{"disable_env_checker": True, **kwargs})
    else:
        make = functools.partial(found, **kwargs)
    batched = functools.partial(_with_those_taken, make)
    probe = batched(num_envs=1)
    if hasattr(probe, "possible_agents"):
        turns = hasattr(probe, "agent_iter")
        return Kind.TURNS if turns else Kind.PARALLEL, make, probe
    if pools.is_envpool(probe):
        probe.close()
        return Kind.BATCHED, functools.partial(_pool, batched), _pool(batched, 1)
    if isinstance(probe, VectorEnv):
        return Kind.BATCHED, batched, probe
    if hasattr(probe, "observation_spec"):
        return Kind.DM_ENV, functools.partial(_wrapped, dm.FromDmEnv, make), dm.FromDmEnv(probe)
    if not (hasattr(probe, "observation_space") and hasattr(probe, "action_space")):
        raise UsageError(
            f"--env: {type(probe).__name__} is no Gymnasium, PettingZoo or dm_env environment. It has "
            "no observation_space and action_space, possible_agents, or observation_spec()."
        )
    if tuples.is_team(probe):
        as_team = functools.partial(_wrapped, tuples.FromTuples, make)
        return Kind.TUPLES, as_team, tuples.FromTuples(probe)
    if make_vector := _batched_implementation(found, kwargs):
        return Kind.BATCHED, make_vector, probe
    return Kind.GYMNASIUM, make, probe


def _spaces(env: Any) -> tuple[dict[Any, AgentSpaces], Any]:
    if hasattr(env, "possible_agents"):
        return parallel.describe(env)
    if isinstance(env, VectorEnv):
        both = env.single_observation_space, env.single_action_space
        return {SINGLE_AGENT: AgentSpaces(*both)}, None
    return {SINGLE_AGENT: AgentSpaces(env.observation_space, env.action_space)}, None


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


def _with_those_taken(make: Callable[..., Any], **offered: Any) -> Any:
    taken = inspect.signature(make).parameters
    return make(**{name: value for name, value in offered.items() if name in taken})


def _pool(batched: Callable[..., Any], num_envs: int) -> VectorEnv:
    return pools.FromEnvPool(functools.partial(batched, num_envs=num_envs))


def _wrapped(wrapper: Callable[[Any], Any], make: Callable[..., Any], **more: Any) -> Any:
    return wrapper(make(**more))
