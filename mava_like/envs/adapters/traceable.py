"""What the adapters of all environments in JAX share. Each converts its API to a `FunctionalEnv`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from mava_like.envs import conform
from mava_like.envs.adapters.base import Adapter, Factory, Spaces
from mava_like.envs.curriculum import Curriculum
from mava_like.envs.functional import FunctionalEnv, measured
from mava_like.envs.random_play import random_actions
from mava_like.envs.spaces import MASK_KEY
from mava_like.envs.team import AgentSpaces
from mava_like.envs.traced import SteppedFromPython, TracedEnvs
from mava_like.errors import EnvironmentFault, UsageError, users_line
from mava_like.settings import Schedule


class _MadeOnce:
    """Such an environment has no state, so one serves a whole process. Making it can take seconds."""

    def __init__(self, make: Factory, env: FunctionalEnv | None = None) -> None:
        self._make, self._env = make, env

    def __call__(self) -> FunctionalEnv:
        self._env = self._env or self._make()
        return self._env

    def __reduce__(self) -> tuple[Any, ...]:
        return _MadeOnce, (self._make,)


class TraceableAdapter(Adapter):
    """An environment whose steps can be compiled together with the policy."""

    is_traceable = True

    @classmethod
    def adapt(cls, make: Factory, env: Any) -> tuple[Factory, Any]:
        make, env = super().adapt(make, env)
        return _MadeOnce(make, env), env

    @staticmethod
    def describe(env: FunctionalEnv, first_format: int) -> Spaces:
        agents = {a: AgentSpaces(env.observation_space(a), env.action_space(a)) for a in env.agents}
        state = env.shapes[1].state
        return agents, None if state is None else measured(state)

    @staticmethod
    def is_turn_based(env: FunctionalEnv) -> bool:
        return env.shapes[1].mover is not None

    def traced(self, num_envs: int, with_state: bool = False) -> TracedEnvs:
        return TracedEnvs(self, num_envs, with_state)

    def following(self, schedules: Mapping[str, Schedule], max_steps: int | None) -> Adapter:
        curriculum = Curriculum.of(self.make(), schedules, max_steps)
        adapter = dataclasses.replace(self, curriculum=curriculum)
        envs, blank = adapter.traced(1), self.team.blank(1, False).observation
        actions = random_actions(self.team.spec, blank, np.random.default_rng(0))
        try:
            jax.eval_shape(lambda: envs.step(envs.reset(0)[0], actions))
        except Exception as error:
            raise UsageError(
                f"--env_schedule: a compiled environment cannot change {list(schedules)} if that sets "
                f"a shape or a Python branch.{users_line(error)} {str(error).splitlines()[0]}"
            ) from error
        return adapter

    def make_batch(self, num_envs: int, with_state: bool = False) -> SteppedFromPython:
        return SteppedFromPython(self.traced(num_envs, with_state))


class ByName(TraceableAdapter):
    """One whose observations and actions are dicts by agent."""

    def split(self, observation: Any) -> dict[Any, Any]:
        agents = list(self.team.agent_spaces)
        if not isinstance(observation, Mapping) or not observation.keys() & agents:
            raise UsageError(f"Observations must come as a dict by agent, of {agents}.")
        return {agent: observation[agent] for agent in agents if agent in observation}

    def split_info(self, info: Any) -> dict[Any, Any]:
        """An agent's entry may be its mask itself, as `get_avail_actions` gives it."""
        by_agent = conform.mapping(info, "info").items()
        return {a: x if isinstance(x, Mapping) else {MASK_KEY: x} for a, x in by_agent}

    def join(self, by_agent: Mapping[Any, Any]) -> Any:
        return dict(by_agent)


def hidden_last_observation(env: Any) -> EnvironmentFault:
    return EnvironmentFault(
        f"{type(env).__name__} has no step_env() of its own, and its step() resets by itself, which "
        "loses an episode's last observation. Give the environment without its wrappers, or write "
        "the wrapper's change in a step_env()."
    )


def without_auto_reset(env: Any, inner: str) -> Any:
    """That wrapper would lose an episode's last observation. `inner` names a wrapper's environment."""
    while type(env).__name__ == "AutoResetWrapper":
        env = getattr(env, inner)
    layer = env
    while layer := vars(layer).get(inner):
        if "AutoReset" in type(layer).__name__:
            raise EnvironmentFault(
                f"Its {type(layer).__name__} loses an episode's last observation. Leave it out: "
                "the run resets the environment."
            )
    return env
