"""Puts together the runs that differ only in their seed, and names each group's task and method."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mava_like.envs.infos import parse_info_keys
from mava_like.host.references import names_a_file
from mava_like.report.folders import Run, differing_settings, json_text
from mava_like.report.labels import Labels, renamed, require_distinct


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
    alike = _split(runs, lambda run: json_text(run.settings))
    firsts = [members[0] for members in alike]
    conditions = _conditions(firsts)
    # Scores can be compared only where this agrees.
    task_of = {run: json_text([run.settings["env"], conditions[run]]) for run in firsts}.__getitem__
    tasks = _labels(
        firsts, "env", lambda runs: _differences({run: conditions[run] for run in runs}), task_of
    )
    # Methods are labelled within a task, since defaults may differ from one task to the next.
    details = functools.partial(_method_details, task_of)
    methods = _labels(firsts, "system", details, lambda run: str(run.path), tasks)
    return [Group(methods[members[0]], tasks[members[0]], members) for members in alike]


def with_labels(groups: Sequence[Group], labels: Labels) -> list[Group]:
    """Two methods may share a label if no task has both, as where settings were tuned for each task."""
    new = renamed([*(each.method for each in groups), *(each.task for each in groups)], labels)
    require_distinct(tasks := dict.fromkeys(each.task for each in groups), new)
    for task in tasks:
        require_distinct((each.method for each in groups if each.task == task), new)
    return [Group(new[each.method], new[each.task], each.runs) for each in groups]


def _conditions(runs: Sequence[Run]) -> dict[Run, dict[str, Any]]:
    """For each run, all that gives a score its meaning, besides the environment's name."""
    conditions = {}
    for members in _split(runs, lambda run: json_text(run.settings["env"])):
        meanings = {run: _meanings_of_fields(run) for run in members}
        seen = {
            (field, json_text(each)) for own in meanings.values() for field, each in own.items()
        }
        counts = collections.Counter(field for field, _ in seen)
        for run in members:
            # A field that only some of the runs record leaves the others' scores comparable.
            contested = {field: x for field, x in meanings[run].items() if counts[field] > 1}
            conditions[run] = _evaluated_with(run) | contested
    return conditions


def _evaluated_with(run: Run) -> dict[str, Any]:
    settings = run.settings
    conditions = settings["env_kwargs"] | settings["eval_env_kwargs"]
    conditions["eval_episode_steps"] = settings["eval_episode_steps"]
    if against := settings.get("evaluated_against"):
        conditions["against"] = [against]
    if listed := settings["opponents"]:
        conditions["against"] = sorted(set(listed) - {"latest", "past"}) or ["past"]
    for name, team in settings["teams"].items():
        if "policy" in team:
            conditions[f"team {name}"] = team["policy"]
    return conditions


def _meanings_of_fields(run: Run) -> dict[str, Any]:
    keys, teams = parse_info_keys(run.settings["log_info"]), run.settings["teams"].items()
    reductions = {f"info/{key.name}": key.reduction for key in keys}
    return reductions | {f"team/{name}": team.get("agents") for name, team in teams}


def _method_details(
    task_of: Callable[[Run], str], runs: Sequence[Run]
) -> dict[Run, dict[str, Any]]:
    """The settings that set one system's runs apart, without those that only follow from them."""
    by_task = _split(runs, task_of)
    names = list(dict.fromkeys(name for each in by_task for name in differing_settings(each)))
    given = [name for name in names if any(name in run.given for run in runs)]
    if len({json_text([task_of(r), *map(r.settings.get, given)]) for r in runs}) == len(runs):
        names = given
    return _differences(
        {run: {n: v for n, v in run.settings.items() if n in names} for run in runs}
    )


def _differences(values: dict[Run, dict[str, Any]]) -> dict[Run, dict[str, Any]]:
    """Keeps the entries that differ. Of JSON objects, such as the teams, only the parts that do."""
    flat = {run: _flattened(own) for run, own in values.items()}
    names = dict.fromkeys(name for own in flat.values() for name in own)
    differing = [n for n in names if len({json_text(own.get(n)) for own in flat.values()}) > 1]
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
    for members in _split(runs, lambda run: json_text(run.settings[setting])):
        details |= details_of(members)
    for spell in _brief, json_text, repr:
        labels = {
            run: ", ".join(
                [
                    _head(run, setting, spell),
                    *(f"{_key(n, spell)}={spell(v)}" for n, v in own.items()),
                ]
            )
            for run, own in details.items()
        }
        distinct = {(scopes and scopes[run], labels[run]) for run in runs}
        if len(distinct) == len({(scopes and scopes[run], identity(run)) for run in runs}):
            break
    return labels


def _head(run: Run, setting: str, spell: Callable[[Any], str]) -> str:
    if setting == "system" and (teams := run.settings.get("teams")):  # --system then has no say.
        owners = {name: team["system"] for name, team in teams.items() if "system" in team}
        return " and ".join(f"{name}: {spell(owner)}" for name, owner in owners.items())
    return spell(run.settings[setting])


def _key(name: str, spell: Callable[[Any], str]) -> str:
    policy = name.removeprefix("opponents.")
    return name if policy == name else f"opponents.{spell(policy)}"


def _brief(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3g}"
    if isinstance(value, list) and value and all(isinstance(each, str) for each in value):
        return " and ".join(map(_brief, value))
    is_path = isinstance(value, str) and (names_a_file(value) or value.startswith("/"))
    return Path(value).name if is_path else json_text(value)


def _split(runs: Sequence[Run], key: Callable[[Run], str]) -> list[list[Run]]:
    parts = collections.defaultdict(list)
    for run in runs:
        parts[key(run)].append(run)
    return list(parts.values())
