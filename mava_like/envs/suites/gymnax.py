"""gymnax's tasks."""

from typing import Any

import gymnasium
import numpy as np

from mava_like.envs import wrappers
from mava_like.envs.painters import Painter, own_painter
from mava_like.envs.states import part_with
from mava_like.errors import import_extra, require_known

_CLASSIC_CONTROL = (
    "Acrobot-v1",
    "CartPole-v1",
    "MountainCar-v0",
    "MountainCarContinuous-v0",
    "Pendulum-v1",
)
_WITH_VISUALISER = "Catch-bsuite", "FourRooms-misc", "MetaMaze-misc", "PointRobot-misc", "Pong-misc"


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


def painter(env: Any, params: Any) -> Painter | None:
    if (task := wrappers.layer_from(env, "gymnax", "Environment")) is None:
        return own_painter(env, params)
    if task.name in _CLASSIC_CONTROL:
        return _as_in_gymnasium(task.name, params)
    if task.name.endswith("-MinAtar") or task.name in _WITH_VISUALISER:
        return _visualiser(task, params)
    return own_painter(env, params)


def _as_in_gymnasium(name: str, params: Any) -> Painter:
    """Puts each state into Gymnasium's twin. gymnax 0.0.9's own way fails with today's Gymnasium."""
    state_of = import_extra("gymnax.visualize.vis_gym", "gymnax").get_gym_state
    twin: Any = gymnasium.make(name, render_mode="rgb_array").unwrapped
    for field, value in vars(params).items():
        for attribute in (each for each in (field, field.upper()) if hasattr(twin, each)):
            setattr(twin, attribute, np.asarray(value).tolist())
    twin.reset()

    def draw(state: Any) -> Any:
        twin.state = state_of(part_with(state, "time"), name)
        return twin.render()

    return Painter(draw, twin.metadata["render_fps"])


def _visualiser(task: Any, params: Any) -> Painter:
    view = import_extra("gymnax.visualize", "gymnax").Visualizer(task, params, [])

    def draw(state: Any) -> Any:
        # Its `update` leaves out what changes between episodes, such as a goal.
        view.ax.clear()
        view.state_seq = [part_with(state, "time")]
        view.init()
        return view.fig

    return Painter(draw)
