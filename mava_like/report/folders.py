"""Finds runs, and reads their settings and state. Imports none of the code that they name."""

import collections
import dataclasses
import json
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from mava_like.errors import UsageError
from mava_like.experiment.config import DERIVED, Experiment
from mava_like.report.versions import named_by_content
from mava_like.runs import history, sources
from mava_like.runs.folder import read_config, read_status
from mava_like.runs.ranking import Ranking
from mava_like.runs.saved_values import as_json
from mava_like.runs.study import FREE_SETTINGS, MEMBER, Entry, Study, state_of
from mava_like.schedules import steps_of
from mava_like.settings import values_of

_LOG = logging.getLogger(__name__)

STAGE = "stage"  # Keeps the runs that chose a search's winner apart from those that confirm it.
# These do not make two runs different experiments.
_INCIDENTAL = "seed", "run_dir", "system_config", "sinks", "ray_address", *history.BOOKKEEPING
_OF_SYSTEM = "system_config."
_OF_TRAINING = (
    _OF_SYSTEM,
    "env_kwargs",
    "env_schedule",
    "reward_from_info",
    "teams",
    "opponents",
    "sources",
)


@dataclasses.dataclass(eq=False)
class Run:
    """A run folder, or a run that a study has planned.

    Attributes:
        settings: The values in force, the system's own among them.
        given: The names of those that the user chose.
        versions: Those of its files, suites and saved policies, by the part that names them.
        course: For a member of a population, each varied setting's `(step, value)` at each change.
    """

    path: Path
    name: str
    seed: Any
    settings: dict[str, Any]
    given: set[str]
    state: str
    error: str | None
    status: dict[str, Any]
    versions: dict[str, str] = dataclasses.field(default_factory=dict)
    course: dict[str, list[tuple[float, Any]]] = dataclasses.field(default_factory=dict)


def find_runs(folders: Sequence[Path]) -> list[Run]:
    """A folder is a run, or holds runs."""
    paths: dict[Path, None] = {}
    studies: dict[Path, Study | None] = {}
    for folder in (each.resolve() for each in folders):
        if folder.name.startswith(".") and folder.is_file():  # A study's lock or spare.
            continue
        found = [folder] if (folder / "config.json").exists() else []
        if not found:
            study = studies[folder] = Study.read(folder)
            found = [folder / name for name in study.runs] if study else []
            found += sorted(config.parent.resolve() for config in folder.glob("*/config.json"))
        if not found:
            raise UsageError(f"{folder} is no run folder, and holds none.")
        paths |= dict.fromkeys(found)
    if not paths:
        raise UsageError(f"{folders[0]} is no run folder, and holds none.")
    studies |= {parent: Study.read(parent) for parent in {p.parent for p in paths} - set(studies)}
    entries = {p: study.runs.get(p.name) if (study := studies[p.parent]) else None for p in paths}
    runs = [_read(path, entry) for path, entry in entries.items()]
    if len({run.name for run in runs}) < len(runs):
        for run in runs:
            run.name = f"{run.path.parent.name}/{run.name}"
    _unite_seeds({run: entry for run in runs if (entry := entries[run.path])})
    named = named_by_content([(run.settings, run.versions) for run in runs])
    for run, settings in zip(runs, named, strict=True):
        run.settings = settings
    return runs


def _read(path: Path, entry: Entry | None) -> Run:
    status, state = read_status(path), state_of(path, entry)
    error = (status.get("error") or (entry and entry.error)) if state == "failed" else None
    run = Run(path, path.name, entry and entry.seed, {}, set(), state, error or None, status)
    try:
        config = read_config(path)
    except UsageError as error:
        if entry is None:
            raise
        _LOG.warning("The study's settings stand in for the run's own. %s", error)
        config = None
    if config:
        run.versions = sources.versions_in(config)
        run.seed, run.settings = config.get("seed"), _settings(config)
        run.given = {*config["given"], *config["given"].get("system_config", ())}
        run.given |= run.settings.keys() - {*config, *config["system_config"], *_defaults()}
        if entry and entry.stage == MEMBER:
            _as_member(run, config, entry.params or {})
    if entry:
        run.given |= {name.removeprefix(_OF_SYSTEM) for name in entry.settings} | {STAGE}
    return run


def _as_member(run: Run, config: dict[str, Any], varied: Iterable[str]) -> None:
    """Members learn from each other, so they are no seeds of one method. Each is its own."""
    values = history.settings_in(config)
    for name in varied:
        full = name if name in values else _OF_SYSTEM + name
        changes = [x for x in config["changes"] if full in x["settings"]]
        first = changes[0]["settings"][full]["from"] if changes else values[full]
        run.course[name] = [
            (0, first),
            *((steps_of(x), x["settings"][full]["to"]) for x in changes),
        ]
    own = {
        n: x for n, x in run.settings.items() if " before step " not in n and n not in run.course
    }
    run.settings, run.given = own | {MEMBER: run.seed}, {MEMBER}


def _defaults() -> dict[str, Any]:
    defaults = as_json(values_of(Experiment(best_by=Ranking().field)))
    return {name: value for name, value in defaults.items() if name not in _INCIDENTAL}


def _settings(config: dict[str, Any]) -> dict[str, Any]:
    own = {name: value for name, value in config.items() if name not in _INCIDENTAL}
    # A setting that the config leaves out has its default.
    settings = _defaults() | own | config["system_config"]
    for change in config["changes"]:  # A run that changed on its way is not like one that did not.
        for name, values in change["settings"].items():
            if name.startswith(_OF_TRAINING) and not _is_a_move(name, change["settings"]):
                when = f"before step {steps_of(change):,}"
                settings[f"{name.removeprefix(_OF_SYSTEM)} {when}"] = values["from"]
    return settings


def _is_a_move(name: str, changed: dict[str, Any]) -> bool:
    """Whether only the places of files or runs changed. Other content has an entry of its own."""
    if name != "opponents":
        before, now = changed[name].values()
        is_part = sources.kind_of(name) in ("system", "encoder", "state_encoder", "policy")
        return is_part and name.startswith("teams.") and _unplaced(before) == _unplaced(now)
    before, now = (
        [(_unplaced(x["policy"]), x["share"]) for x in each] if isinstance(each, list) else each
        for each in changed[name].values()
    )
    return before == now


def _unplaced(named: Any) -> Any:
    return named and sources.identity(named, "any")


def _unite_seeds(entries: dict[Run, Entry]) -> None:
    """Gives the seeds of one combination the same settings, wherever they ran and even if they did not."""
    combinations = collections.defaultdict(list)
    for run, entry in entries.items():
        combinations[run.path.parent, entry.stage, json_text(entry.settings)].append(run)
    by_system = {run.settings["system"]: run.settings for run in entries if run.settings}
    by_game = {_game_of(run.settings): run.settings for run in entries if run.settings}
    for members in combinations.values():
        entry, begun = entries[members[0]], [run.settings for run in members if run.settings]
        mixed = {
            name: "mixed"
            for name in (*FREE_SETTINGS, *DERIVED)
            if name != "max_steps" and len({json_text(each.get(name)) for each in begun}) > 1
        }
        if not begun:  # The system's defaults are in its code, so a run of the same lends them.
            chosen = {name.removeprefix(_OF_SYSTEM): v for name, v in entry.settings.items()}
            like = by_system.get(chosen.get("system", Experiment.system), {})
            operational = {n: like[n] for n in (*FREE_SETTINGS, *DERIVED) if n in like}
            game = by_game.get(_game_of(_defaults() | chosen), _defaults())
            scored = {name: game.get(name) for name in ("best_by", "evaluated_against")}
            begun = [like | _defaults() | operational | scored | chosen]
        for run in members:
            run.settings = (run.settings or begun[0]) | mixed
            run.settings |= {STAGE: entry.stage} if entry.stage else {}


def _game_of(settings: dict[str, Any]) -> str:
    """What decides how a run is evaluated and ranked by default."""
    return json_text([settings["env"], settings["opponents"], sorted(settings["teams"])])


def json_text(value: Any) -> str:
    """Equal values give equal text, so it serves as a key too. A string stays as it is."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


def differing_settings(runs: Sequence[Run]) -> list[str]:
    names = dict.fromkeys(name for run in runs for name in run.settings)
    return [n for n in names if len({json_text(run.settings.get(n)) for run in runs}) > 1]
