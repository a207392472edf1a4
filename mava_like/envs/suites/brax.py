"""Brax's tasks, cut off after `episode_length` steps."""

from typing import Any

from mava_like.errors import import_extra, require_known


def tasks() -> list[str]:
    return list(import_extra("brax.envs", "brax")._envs)


def load(task: str, /, **options: Any) -> Any:
    require_known(task, tasks(), "Brax")
    return import_extra("brax.envs", "brax").create(task, auto_reset=False, **options)
