"""Brax's tasks, cut off after `episode_length` steps."""

from typing import Any

from mava_like.errors import import_extra, require_known


def load(task: str, /, **options: Any) -> Any:
    envs = import_extra("brax.envs", "brax")
    require_known(task, envs._envs, "Brax")
    return envs.create(task, auto_reset=False, **options)
