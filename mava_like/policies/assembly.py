"""Builds the system and the environment that a run's settings name."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from mava_like import settings
from mava_like.batch import FORMAT_VERSION
from mava_like.envs import names
from mava_like.envs.adapters import open_environment
from mava_like.envs.adapters.base import Adapter
from mava_like.runs.saved_values import require_whole
from mava_like.system import System
from mava_like.systems import build_system, find_system


@dataclasses.dataclass(frozen=True)
class PolicySettings:
    """The fields of `Experiment` that a policy depends on."""

    system: Any
    env: Any
    env_kwargs: dict[str, Any]
    system_config: dict[str, Any]
    shared_weights: bool
    agent_net_keys: dict[str, str]
    seed: int
    eval_episode_steps: int = 30_000
    first_format: int = FORMAT_VERSION  # No setting: the run folder has it.

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> "PolicySettings":
        return settings.build(cls, {n: v for n, v in values.items() if n in cls.__annotations__})

    def for_evaluation(self) -> "PolicySettings":
        return dataclasses.replace(self, env_kwargs=names.for_evaluation(self.env_kwargs))

    def open_environment(self) -> Adapter:
        sharing = self.agent_net_keys, self.shared_weights
        return open_environment(self.env, self.env_kwargs, *sharing, self.first_format)

    def assemble(self) -> tuple[System, Adapter]:
        system_class = find_system(self.system)
        for name in ("env_kwargs", "system_config"):
            require_whole(getattr(self, name), name)
        settings.build(system_class.Config, self.system_config)  # Before the slower checks.
        environment = self.open_environment()
        return build_system(system_class, self.system_config, environment.team.spec), environment
