"""What draws the states of an environment in JAX, for a video."""

from collections.abc import Callable
from typing import Any, NamedTuple

from mava_like.envs import wrappers


class Painter(NamedTuple):
    """`draw` turns one state into an RGB array, a PIL image, a Matplotlib figure or SVG text."""

    draw: Callable[[Any], Any]
    frames_per_second: float = 10


def own_painter(env: Any, *arguments: Any) -> Painter | None:
    """Uses the environment's `render(state, *arguments)`, if it has one."""
    if (owner := wrappers.owner_of(env, "render")) is None:
        return None
    return Painter(lambda state: owner.render(state, *arguments))


def blank_axes() -> Any:
    """Square axes that belong to no window."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    return FigureCanvasAgg(Figure((5, 5))).figure.add_subplot()
