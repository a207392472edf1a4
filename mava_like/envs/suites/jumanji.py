"""Jumanji's tasks, and which fields of their teams' observations belong to one agent."""

import warnings
from typing import Any, NamedTuple

from mava_like.envs import wrappers
from mava_like.envs.painters import Painter, own_painter
from mava_like.errors import import_extra, require_known


class TeamFields(NamedTuple):
    """The fields of a team's observation, by what an agent gets of each."""

    rows: tuple[str, ...] = ()  # Its own row.
    shared: tuple[str, ...] = ()  # The whole field.
    both: tuple[str, ...] = ()


_TEAMS = {
    "Cleaner": TeamFields(shared=("grid",), both=("agents_locations",)),
    "Connector": TeamFields(shared=("grid",)),
    "MMST": TeamFields(shared=("node_types", "adj_matrix"), both=("positions",)),
    "SearchAndRescue": TeamFields(rows=("searcher_views", "positions")),
}


def tasks() -> list[str]:
    return sorted(import_extra("jumanji", "jumanji").registered_environments())


def load(task: str, /, **options: Any) -> Any:
    """A dict as the `generator` has the arguments for the task's own kind of generator."""
    jumanji = import_extra("jumanji", "jumanji")
    require_known(task, tasks(), "Jumanji")
    if isinstance(arguments := options.get("generator"), dict):
        usual = jumanji.make(task)
        kind = type(getattr(usual, "generator", None) or usual._generator)
        options["generator"] = kind(**arguments)
    return jumanji.make(task, **options)


def team_fields(env: Any) -> TeamFields:
    known = (fields for name, fields in _TEAMS.items() if wrappers.is_from(env, "jumanji", name))
    return next(known, TeamFields())


def painter(env: Any) -> Painter | None:
    """A task's viewer would show its figure in a window, and is made to hand it over instead."""
    parts = (part for layer in wrappers.layers(env) for part in vars(layer).values())
    viewer = next((x for x in parts if wrappers.is_from(x, "jumanji", "MatplotlibViewer")), None)
    if viewer is None:
        return own_painter(env)
    figures: list[Any] = []
    viewer._display = figures.append

    def draw(state: Any) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* is non-interactive")
            own = env.render(state)
        return figures.pop() if figures else own

    return Painter(draw)
