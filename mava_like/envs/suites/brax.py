"""Brax's tasks, cut off after `episode_length` steps."""

from typing import Any

from mava_like.envs import wrappers
from mava_like.envs.painters import Painter, own_painter
from mava_like.envs.states import part_with
from mava_like.errors import import_extra, require_known


def tasks() -> list[str]:
    return list(import_extra("brax.envs", "brax")._envs)


def load(task: str, /, **options: Any) -> Any:
    require_known(task, tasks(), "Brax")
    return import_extra("brax.envs", "brax").create(task, auto_reset=False, **options)


def painter(env: Any) -> Painter | None:
    """MuJoCo draws Brax's bodies, in real time."""
    if (task := wrappers.layer_from(env, "brax", "PipelineEnv")) is None:
        return own_painter(env)
    if not hasattr(task, "sys"):  # A task without bodies, such as `fast`.
        return None
    return Painter(
        lambda state: task.render([part_with(state, "pipeline_state").pipeline_state])[0],
        1 / float(task.dt),
    )
