"""Craftax's tasks, which follow gymnax's API."""

from typing import Any

from mava_like.envs import wrappers
from mava_like.envs.painters import Painter
from mava_like.envs.states import part_with
from mava_like.errors import import_extra, require_known


def tasks() -> list[str]:
    return [
        f"Craftax-{game}{view}-v1" for game in ("", "Classic-") for view in ("Symbolic", "Pixels")
    ]


def load(task: str, /, **options: Any) -> Any:
    """An option is a field of the task's parameters."""
    require_known(task, tasks(), "Craftax")
    make = import_extra("craftax.craftax_env", "craftax").make_craftax_env_from_name
    env = make(task, auto_reset=False)
    env.costly_reset = True  # It builds a world.
    return env, env.default_params.replace(**options)


def logged_keys(task: str) -> list[str]:
    """Each achievement is 100 if the episode had it. Only Craftax-Classic defines a score."""
    require_known(task, tasks(), "Craftax")
    achievements = _module_of(task, "constants").Achievement
    keys = [f"Achievements/{x.name.lower()}" for x in achievements]
    return ["score", *keys] if "Classic" in task else keys


def painter(env: Any) -> Painter | None:
    import jax

    if (task := wrappers.layer_from(env, "craftax", "EnvironmentNoAutoReset")) is None:
        return None
    size = _module_of(task.name, "constants").BLOCK_PIXEL_SIZE_HUMAN
    render = jax.jit(_module_of(task.name, "renderer").make_craftax_pixel_renderer(size))
    return Painter(lambda state: render(part_with(state, "achievements")).astype("uint8"))


def _module_of(task: str, name: str) -> Any:
    game = "craftax_classic" if "Classic" in task else "craftax"
    return import_extra(f"craftax.{game}.{name}", "craftax")
