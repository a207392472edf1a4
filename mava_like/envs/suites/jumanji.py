"""Jumanji's tasks, and which fields of their teams' observations belong to one agent."""

from typing import Any, NamedTuple

from mava_like.envs import wrappers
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
    jumanji = import_extra("jumanji", "jumanji")
    require_known(task, tasks(), "Jumanji")
    return jumanji.make(task, **options)


def team_fields(env: Any) -> TeamFields:
    known = (fields for name, fields in _TEAMS.items() if wrappers.is_from(env, "jumanji", name))
    return next(known, TeamFields())
