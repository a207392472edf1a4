"""Puts together the runs that differ only in their seed, and names each group's task and method."""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mava_like.host.references import names_a_file
from mava_like.report.folders import Run, as_text, differing_settings


@dataclasses.dataclass(frozen=True, eq=False)
class Group:
    """The runs of one combination of settings: a method on a task."""

    method: str
    task: str
    runs: list[Run]

    @property
    def settings(self) -> dict[str, Any]:
        return self.runs[0].settings


def group_runs(runs: Sequence[Run]) -> list[Group]:
    alike = _split(runs, lambda run: as_text(run.settings))
    firsts = [members[0] for members in alike]
    tasks = _labels(firsts, "env", _task_details, _task_of)
    # Methods are labelled within a task, since defaults may differ from one task to the next.
    methods = _labels(firsts, "system", _method_details, lambda run: str(run.path), tasks)
    return [Group(methods[members[0]], tasks[members[0]], members) for members in alike]


def _task_of(run: Run) -> str:
    """Scores can be compared only where this agrees."""
    return as_text([run.settings["env"], _evaluated_with(run)])


def _evaluated_with(run: Run) -> dict[str, Any]:
    return run.settings["env_kwargs"] | run.settings["eval_env_kwargs"]


def _task_details(runs: Sequence[Run]) -> dict[Run, dict[str, Any]]:
    return _differences({run: _evaluated_with(run) for run in runs})


def _method_details(runs: Sequence[Run]) -> dict[Run, dict[str, Any]]:
    """The settings that set one system's runs apart, without those that only follow from them."""
    rivals = _split(runs, _task_of)
    names = list(dict.fromkeys(name for each in rivals for name in differing_settings(each)))
    given = [name for name in names if any(name in run.given for run in runs)]
    if len({as_text([_task_of(r), *map(r.settings.get, given)]) for r in runs}) == len(runs):
        names = given
    return _differences(
        {run: {n: v for n, v in run.settings.items() if n in names} for run in runs}
    )


def _differences(values: dict[Run, dict[str, Any]]) -> dict[Run, dict[str, Any]]:
    """Keeps the entries that differ. Of JSON objects, such as the teams, only the parts that do."""
    flat = {run: _flattened(own) for run, own in values.items()}
    names = dict.fromkeys(name for own in flat.values() for name in own)
    differing = [n for n in names if len({as_text(own.get(n)) for own in flat.values()}) > 1]
    return {run: {n: own[n] for n in differing if n in own} for run, own in flat.items()}


def _flattened(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        is_object = isinstance(value, dict)
        flat |= _flattened(value, f"{prefix}{name}.") if is_object else {prefix + name: value}
    return flat


def _labels(
    runs: Sequence[Run],
    setting: str,
    details_of: Callable[[Sequence[Run]], dict[Run, dict[str, Any]]],
    identity: Callable[[Run], str],
    scopes: dict[Run, str] | None = None,
) -> dict[Run, str]:
    """Labels each run by a setting and its details: briefly, unless two would then read alike."""
    details: dict[Run, dict[str, Any]] = {}
    for members in _split(runs, lambda run: as_text(run.settings[setting])):
        details |= details_of(members)
    for spell in _brief, as_text, repr:
        labels = {
            run: ", ".join(
                [_head(run, setting, spell), *(f"{n}={spell(v)}" for n, v in own.items())]
            )
            for run, own in details.items()
        }
        distinct = {(scopes and scopes[run], labels[run]) for run in runs}
        if len(distinct) == len({(scopes and scopes[run], identity(run)) for run in runs}):
            break
    return labels


def _head(run: Run, setting: str, spell: Callable[[Any], str]) -> str:
    if setting == "system" and (teams := run.settings.get("teams")):  # --system then has no say.
        owners = {name: team.get("system") or team.get("policy") for name, team in teams.items()}
        return " and ".join(f"{name}: {spell(owner)}" for name, owner in owners.items())
    return spell(run.settings[setting])


def _brief(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3g}"
    return Path(value).name if isinstance(value, str) and names_a_file(value) else as_text(value)


def _split(runs: Sequence[Run], key: Callable[[Run], str]) -> list[list[Run]]:
    parts = collections.defaultdict(list)
    for run in runs:
        parts[key(run)].append(run)
    return list(parts.values())
