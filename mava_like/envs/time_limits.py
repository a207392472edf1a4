"""The attributes that hold a time limit. Nothing here enforces one."""

import numbers
from typing import Any

# As Gymnasium, its TimeLimit wrapper, PettingZoo and JaxMARL name it.
_DECLARING = "max_episode_steps", "_max_episode_steps", "max_cycles", "max_steps"
# In an environment of another API, these may count seconds or the steps so far.
GYMNAX, JUMANJI, BRAX = "max_steps_in_episode", "time_limit", "episode_length"
CRAFTAX = "max_timesteps"
ALL_NAMES = *_DECLARING, GYMNAX, JUMANJI, BRAX, CRAFTAX


def declared_time_limit(env: Any) -> int | None:
    """Returns the most steps that an episode can have, if the environment says so."""
    for owner in env, getattr(env, "spec", None), getattr(env, "unwrapped", None):
        for name in _DECLARING:
            if isinstance(limit := getattr(owner, name, None), numbers.Integral):
                return int(limit)
    return None
