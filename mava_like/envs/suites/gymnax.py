"""gymnax's tasks."""

from typing import Any

from mava_like.errors import import_extra, require_known


def tasks() -> list[str]:
    return list(import_extra("gymnax", "gymnax").registered_envs)


def load(task: str, /, **options: Any) -> Any:
    """An option is a field of the task's parameters, or else an argument of its class."""
    gymnax = import_extra("gymnax", "gymnax")
    require_known(task, tasks(), "gymnax")
    env, params = gymnax.make(task)
    fields = {name: value for name, value in options.items() if hasattr(params, name)}
    if arguments := {name: value for name, value in options.items() if name not in fields}:
        env, params = gymnax.make(task, **arguments)
    return env, params.replace(**fields)
