"""Names the code and weights in runs' settings by their content, and not by their place."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from mava_like.runs import sources

Settings = dict[str, Any]


def named_by_content(runs: Sequence[tuple[Settings, Mapping[str, str]]]) -> list[Settings]:
    """Takes each run's settings and versions, and returns the settings with each part as text.

    A file that was only moved gets one name in all runs. A name that stands for several versions gets
    the version too. A run without versions counts as the only version known, if there is just one.
    """
    parts = [sources.parts_of(settings) for settings, _ in runs]
    known = collections.defaultdict[tuple[str, str], set[str]](set)
    for own, (_, versions) in zip(parts, runs, strict=True):
        for part in own.keys() & versions.keys():
            known[sources.kind_of(part), sources.as_text(own[part])].add(versions[part])
    first_names: dict[Any, str] = {}

    def name_of(part: str, named: Any, version: str | None) -> str:
        kind, text = sources.kind_of(part), sources.as_text(named)
        if not (seen := known[kind, text]):
            return text
        if len(seen) > 1:
            text += f" ({version or 'unknown version'})"
        else:
            (version,) = seen
        if version is None:
            return text
        return first_names.setdefault((kind, sources.identity(named, version)), text)

    return [
        _with_names(settings, {p: name_of(p, named, versions.get(p)) for p, named in own.items()})
        for own, (settings, versions) in zip(parts, runs, strict=True)
    ]


def _with_names(settings: Settings, names: Mapping[str, str]) -> Settings:
    teams = {
        name: {key: names.get(f"teams.{name}.{key}", value) for key, value in team.items()}
        for name, team in settings["teams"].items()
    }
    shares = {
        names[f"opponents.{index}"]: entry["share"]
        for index, entry in enumerate(settings["opponents"] or ())
    }
    plain = {part: name for part, name in names.items() if part in settings}
    return settings | plain | {"teams": teams, "opponents": shares or None}
