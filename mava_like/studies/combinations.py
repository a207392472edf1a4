"""From a grid's names and values to experiments, and to the one spelling that identifies each."""

import dataclasses
import itertools
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from mava_like import settings
from mava_like.datasets import reading
from mava_like.errors import UsageError, suggestion
from mava_like.experiment.config import Experiment
from mava_like.experiment.plan import as_saved
from mava_like.host import references
from mava_like.policies import fixed
from mava_like.runs.saved_policy import SavedPolicy
from mava_like.runs.saved_values import as_json
from mava_like.runs.sources import RECORDED
from mava_like.systems import find_system

MAX_RUNS = 10_000
OF_SYSTEM = "system_config."
_FIELDS = Experiment.__dataclass_fields__
_NOT_VARIED = {
    "seed": "Give the seeds as --seeds=0,1,2.",
    "run_dir": "The sweep names each run's folder.",
    "ray_address": "Give it as a flag.",
    "system_config": "Name each of the system's settings by itself.",
}

Values = dict[str, Any]  # By a flag's name. A dot leads into JSON, as in `env_kwargs.size`.


def read_json(given: Any, flag: str, example: str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(dict(pairs)) < len(pairs):
            raise ValueError("a name comes twice")
        return dict(pairs)

    try:
        return (
            json.loads(given, object_pairs_hook=without_repeats)
            if isinstance(given, str)
            else given
        )
    except ValueError as error:
        raise UsageError(f"--{flag} takes JSON such as {example} ({error}).") from None


def read_grids(given: Any) -> list[dict[str, list[Any]]]:
    """Takes one grid, or a list of grids whose runs are all wanted."""
    example = '{"system": ["ppo", "mappo"]}'
    content = read_json(given, "grid", example) or {}
    grids = list(content) if isinstance(content, list | tuple) else [content]
    for grid in grids:
        if not isinstance(grid, Mapping):
            raise UsageError(f"--grid takes JSON such as {example}, but got {grid!r}.")
        for name, values in grid.items():
            require_variable(name, "grid")
            if isinstance(values, range) and values[MAX_RUNS:]:
                raise UsageError(
                    f"--grid: '{name}' has more values than the {MAX_RUNS:,} runs allowed."
                )
            if not isinstance(values, list | tuple | range) or not values:
                raise UsageError(f"--grid: '{name}' takes a list of values, but got {values!r}.")
    return [dict(grid) for grid in grids]


def require_variable(name: str, flag: str) -> None:
    if name in _NOT_VARIED:
        raise UsageError(f"--{flag} cannot vary '{name}'. {_NOT_VARIED[name]}")


def require_few_runs(count: int) -> None:
    if count > MAX_RUNS:
        raise UsageError(f"This would be {count:,} runs, and the limit is {MAX_RUNS:,}.")


def expand(grids: Sequence[Mapping[str, Sequence[Any]]], seeds: int) -> list[Values]:
    require_few_runs(seeds * sum(math.prod(map(len, grid.values())) for grid in grids))
    return [
        dict(zip(grid, values, strict=True))
        for grid in grids
        for values in itertools.product(*grid.values())
    ]


def full_name(name: str) -> str:
    """The system's own settings are `system_config.NAME`, as in config.json's record of changes."""
    return name if name.partition(".")[0] in _FIELDS else OF_SYSTEM + name


def with_values(experiment: Experiment, values: Values) -> Experiment:
    """Lays the values over the experiment, and checks each setting's type and bounds."""
    fields = settings.values_of(settings.build(Experiment, settings.values_of(experiment)))
    for name in sorted(values, key=lambda name: name.count(".")):  # A part goes over its whole.
        fields = _with_entry(fields, full_name(name).split("."), values[name], name)
    built = settings.build(Experiment, fields)
    if not all(isinstance(team, Mapping) for team in built.teams.values()):
        raise UsageError("--teams takes a JSON object for each team.")
    if not built.system_config:
        return built
    config_class = find_system(built.system).Config
    known = [field.name for field in dataclasses.fields(config_class)]
    if unknown := [name for name in built.system_config if name not in known]:
        raise UsageError(
            f"There is no setting '{unknown[0]}' for {built.system}."
            + suggestion(unknown[0], [*known, *_FIELDS])
        )
    config: Any
    config, schedules = settings.build_with_schedules(config_class, built.system_config)
    typed = {name: getattr(config, name) for name in built.system_config} | schedules
    return dataclasses.replace(built, system_config=typed)


def _with_entry(whole: Any, path: Sequence[str], value: Any, name: str) -> Any:
    if not path:
        return value
    if not isinstance(whole, Mapping):
        raise UsageError(f"'{name}' leads into a setting that is no JSON object.")
    return {**whole, path[0]: _with_entry(whole.get(path[0], {}), path[1:], value, name)}


def chosen_settings(experiment: Experiment) -> dict[str, Any]:
    """The settings that are not defaults, spelled alike however they were given."""
    values, defaults = (_spelled(each) for each in (experiment, Experiment()))
    return {
        n: v for n, v in values.items() if n != "seed" and (n not in defaults or v != defaults[n])
    }


def _spelled(experiment: Experiment) -> dict[str, Any]:
    values = as_saved(experiment)
    values |= {OF_SYSTEM + name: value for name, value in values.pop("system_config").items()}
    if ":" not in values["system"] and not values["system"].startswith("<"):
        values["system"] = values["system"].lower()
    return {n: references.absolute(v) if isinstance(v, str) else v for n, v in values.items()}


def as_fields(chosen: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse of `chosen_settings`: fields for an `Experiment`."""
    own = {name: value for name, value in chosen.items() if not name.startswith(OF_SYSTEM)}
    of_system = {n.removeprefix(OF_SYSTEM): v for n, v in chosen.items() if n not in own}
    return own | {"system_config": of_system}


def describe(values: Values) -> str:
    return ", ".join(f"{name}={json.dumps(spell(value))}" for name, value in values.items())


def spell(value: Any) -> Any:
    """Returns the value as JSON holds it, with a class or a file named so that it can be found."""
    return references.spell(value) if isinstance(value, str) or callable(value) else as_json(value)


def saved_value(name: str, value: Any) -> Any:
    """Spells one value of a grid or a search, so that it holds from any working directory."""
    path = name.split(".")
    if value in (None, "", "none"):
        return value
    if name in RECORDED:
        return reading.spelled(str(value))
    if name == "opponents":
        return fixed.saved_opponents(value)
    if name == "init_from":
        return SavedPolicy.of(value).as_json()
    if name == "sinks":
        return as_saved(settings.build(Experiment, {name: value}))[name]
    if path[0] == "teams" and path[2:] == ["policy"]:
        return fixed.saved_form(value)
    if path[0] == "teams" and len(path) == 2 and isinstance(value, Mapping):
        return as_json(fixed.saved_teams({name: value})[name])
    if name == "teams" and isinstance(value, Mapping):
        return {team: saved_value(f"teams.{team}", each) for team, each in value.items()}
    return spell(value)


def saved_values(lists: Mapping[str, Any]) -> dict[str, Any]:
    """Spells a grid, or the space of a search, whose ranges are text."""
    return {
        name: each if isinstance(each, str) else [saved_value(name, value) for value in each]
        for name, each in lists.items()
    }
