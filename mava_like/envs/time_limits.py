"""The time limit that an environment declares. Defaults are fitted to it; nothing enforces it."""

import numbers
from typing import Any

# As Gymnasium, its TimeLimit wrapper, PettingZoo and JaxMARL name it.
_NAMES = "max_episode_steps", "_max_episode_steps", "max_cycles", "max_steps"


def declared_time_limit(env: Any) -> int | None:
    """Returns the most steps that an episode can have, if the environment says so."""
    for owner in env, getattr(env, "spec", None), getattr(env, "unwrapped", None):
        for name in _NAMES:
            if isinstance(limit := getattr(owner, name, None), numbers.Integral):
                return int(limit)
    return None
