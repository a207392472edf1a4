"""The built-in systems, by name."""

import dataclasses
from typing import Any

from mava_like import settings
from mava_like.batch import TeamSpec
from mava_like.errors import UsageError, suggestion
from mava_like.host import references
from mava_like.learning.encoders import ON_FEATURES
from mava_like.system import System

BUILT_IN = {
    "ppo": "ppo:PPO",
    "mappo": "ppo:MAPPO",
    "appo": "appo:APPO",
    "happo": "happo:HAPPO",
    "mat": "mat:MAT",
    "madqn": "q_learning:MADQN",
    "vdn": "q_learning:VDN",
    "qmix": "q_learning:QMIX",
    "r2d2": "q_learning:R2D2",
    "pqn": "pqn:PQN",
    "dial": "dial:DIAL",
    "maddpg": "maddpg:MADDPG",
    "mad4pg": "maddpg:MAD4PG",
    "sac": "sac:SAC",
    "masac": "masac:MASAC",
    "flashsac": "flashsac:FlashSAC",
    "dmpo": "dmpo:DMPO",
}


def find_system(system: Any) -> type[System]:
    """Returns the class for a name, a `file.py:Name` or `module:Name`, or a class."""
    if isinstance(system, str):
        if system.lower() in BUILT_IN:
            system = f"{__name__}.{BUILT_IN[system.lower()]}"
        elif ":" not in system:
            raise UsageError(
                f"--system is one of {', '.join(BUILT_IN)}, or file.py:Name, but got '{system}'."
                + suggestion(system, BUILT_IN)
            )
        system = references.load(system, "system")
    if not (isinstance(system, type) and issubclass(system, System)):
        raise UsageError(f"--system: {system!r} is not a subclass of mava_like.System.")
    if not dataclasses.is_dataclass(getattr(system, "Config", None)):
        raise UsageError(f"--system: {system.__name__}.Config must be a dataclass.")
    if missing := sorted(system.__abstractmethods__):
        raise UsageError(f"--system: {system.__name__} lacks {', '.join(missing)}.")
    return system


def build_system(
    system_class: type[System],
    given: dict[str, Any],
    spec: TeamSpec,
    earlier: dict[str, Any] | None = None,
    max_steps: int | None = None,
) -> System:
    """The settings that are not given take the system's defaults for this kind of team.

    A run that goes on keeps its `earlier` values in place of defaults that a release may change.
    """
    defaults = system_class.defaults_for(spec)
    encoders = [spec.state_encoder, *(group.encoder for group in spec.groups.values())]
    has_normalizer = "normalize_observations" in system_class.Config.__dataclass_fields__  # type: ignore[attr-defined]
    # A scale for each feature would spoil one-hot parts, and what a grid's cells have in common.
    if has_normalizer and any(encoder not in ON_FEATURES for encoder in encoders):
        defaults = defaults | {"normalize_observations": False}
    kept = settings.unless_redefined(earlier or {}, system_class.Config)
    config: Any
    config, schedules = settings.build_with_schedules(system_class.Config, defaults | kept | given)
    system = system_class(config, spec)
    system.schedules = {name: each.ending_at(max_steps) for name, each in schedules.items()}
    return system
