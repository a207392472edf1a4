"""One adapter for each environment API. A new API is a file here, and a line in `_ADAPTERS`."""

import functools
import inspect
import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from mava_like.envs import conform, hidden_information, names
from mava_like.envs.adapters.base import Adapter, Factory
from mava_like.envs.conventions import Conventions
from mava_like.envs.team import Team, Traits
from mava_like.envs.time_limits import declared_time_limit
from mava_like.envs.traits import is_zero_sum, small_codes
from mava_like.errors import EnvironmentFault, UsageError, install_hint

# The first that recognises an environment takes it.
_ADAPTERS = (
    "gymnax:GymnaxAdapter",
    "jaxmarl:JaxMarlAdapter",
    "jumanji:JumanjiAdapter",
    "pgx:PgxAdapter",
    "brax:BraxAdapter",
    "turns:TurnAdapter",
    "parallel:ParallelAdapter",
    "envpool:EnvPoolAdapter",
    "vector_teams:VectorTeamAdapter",
    "vector:VectorAdapter",
    "dm_env:DmEnvAdapter",
    "tuples:TupleAdapter",
    "plain:PlainAdapter",
)


def open_environment(
    env: str | Factory | None,
    kwargs: Mapping[str, Any] | None = None,
    net_keys: Mapping[str, str] | None = None,
    shared_weights: bool = True,
    conventions: Conventions = Conventions(),
    codes: Sequence[str] | None = None,
    zero_sum: bool | None = None,
) -> Adapter:
    """Finds the environment, and makes one copy to learn its API, agents and spaces.

    `codes` and `zero_sum` are the `Traits` that a run has kept. Random play finds one that is None.
    """
    from mava_like.envs import double_precision  # An executor may need no JAX.

    adapter: Any = Adapter
    try:
        with double_precision.contained(str(env), lambda: adapter.is_traceable):
            make: Factory = functools.partial(_offering, names.factory(env, kwargs or {}))
            probe = make(num_envs=1)
            adapter, time_limit = _adapter_of(probe), declared_time_limit(probe)
            hides_information = hidden_information.is_declared(probe)
            make, probe = adapter.adapt(make, probe, conventions)
            agents, state_space = adapter.describe(probe, conventions)
            turn_based = adapter.is_turn_based(probe)
            conform.close(probe)
    except UsageError:
        raise
    except EnvironmentFault as fault:
        raise UsageError(f"--env: {fault}") from None
    except Exception as error:
        given = f" with --env_kwargs={dict(kwargs)}" if kwargs else ""
        raise UsageError(
            f"--env: making the environment{given} failed: {type(error).__name__}: {error}"
            + install_hint(error)
        ) from error
    team = Team(agents, state_space, net_keys, shared_weights, turn_based, conventions, time_limit)
    try:
        codes = small_codes(adapter(make, team)) if codes is None else tuple(codes)
    except EnvironmentFault as fault:
        raise UsageError(f"--env: {fault}") from None
    zero_sum = is_zero_sum(adapter(make, team)) if zero_sum is None else zero_sum
    return adapter(
        make, team.with_traits(Traits(zero_sum, codes)), hides_information=hides_information
    )


def _adapter_of(env: Any) -> type[Adapter]:
    # The APIs are known by their attributes, some of which another API may have by chance.
    is_in_python = isinstance(env, gymnasium.Env | VectorEnv) or "possible_agents" in dir(env)
    is_in_jax = not is_in_python and conform.reset_needs_key(env)
    for name in _ADAPTERS:
        adapter = pkgutil.resolve_name(f"{__name__}.{name}")
        if not (is_in_python if adapter.is_traceable else is_in_jax) and adapter.recognises(env):
            return adapter
    raise UsageError(
        f"--env: {type(env).__name__} follows no API that is supported. {names.SUPPORTED}"
    )


def _offering(make: Factory, **options: Any) -> Any:
    """A factory gets `num_envs` and `seed` only if it names them."""
    unwanted = {"num_envs", "seed"} - inspect.signature(make).parameters.keys()
    return make(**{name: value for name, value in options.items() if name not in unwanted})
