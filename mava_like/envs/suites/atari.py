"""Atari games, batched in C++ by ale-py."""

import inspect
import re
from collections.abc import Iterable
from typing import Any

from mava_like.errors import UsageError, import_extra, suggestion


def load(game: str, /, num_envs: int, **options: Any) -> Any:
    """Four stacked 84x84 grey frames, four frames to a step, sticky actions and the true score."""
    ale_py = import_extra("ale_py", "atari")
    from ale_py import roms

    by_name = {rom.replace("_", ""): rom for rom in roms.get_all_rom_ids()}
    name = re.sub(r"-v5$|_", "", game).lower()
    if name not in by_name:
        raise UsageError(f"--env: Atari has no game '{game}'.{suggestion(name, by_name.values())}")
    defaults = {"num_threads": 1, "reward_clipping": False, "repeat_action_probability": 0.25}
    return ale_py.AtariVectorEnv(by_name[name], num_envs, **defaults | options)


def takes(options: Iterable[str]) -> bool:
    known = inspect.signature(import_extra("ale_py", "atari").AtariVectorEnv.__init__).parameters
    return all(name in known for name in options)
