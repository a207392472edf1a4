"""MuJoCo Playground's tasks, which follow Brax's API and are cut off after `episode_length` steps."""

from typing import Any

from mava_like.envs import wrappers
from mava_like.envs.painters import Painter
from mava_like.envs.states import part_with
from mava_like.errors import import_extra, require_known

CRITIC_KEYS = ("privileged_state",)  # No real robot could sense it.


def tasks() -> list[str]:
    playground = import_extra("mujoco_playground", "playground")
    families = playground.dm_control_suite, playground.locomotion, playground.manipulation
    return [task for family in families for task in family.ALL_ENVS]


def load(task: str, /, **options: Any) -> Any:
    """An option is a field of the task's config, with dots for the nested ones."""
    require_known(task, tasks(), "MuJoCo Playground")
    registry = import_extra("mujoco_playground", "playground").registry
    config = registry.get_default_config(task)
    # Warp's states hold arrays that all copies share, so one copy could not be reset alone.
    config.update_from_flattened_dict(({"impl": "jax"} if "impl" in config else {}) | options)
    limited = import_extra("brax.envs.wrappers.training", "playground").EpisodeWrapper
    env = limited(registry.load(task, config), config.episode_length, config.action_repeat)
    env.costly_reset = True  # Some let the body settle for hundreds of steps.
    return env


def painter(env: Any) -> Painter | None:
    if (task := wrappers.layer_from(env, "mujoco_playground", "MjxEnv")) is None:
        return None
    return Painter(lambda state: task.render([part_with(state, "data")])[0], 1 / float(task.dt))
