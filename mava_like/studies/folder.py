"""A study's folder: its lock, the names of its runs, and what a later command may change."""

import contextlib
import dataclasses
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from mava_like.errors import UsageError
from mava_like.experiment.config import Experiment
from mava_like.runs import history
from mava_like.runs.folder import read_config
from mava_like.runs.ranking import Ranking
from mava_like.runs.study import CONFIRMATION, FREE_SETTINGS, MEMBER, SEARCH, Entry, Study, state_of
from mava_like.studies.combinations import (
    OF_SYSTEM,
    Values,
    chosen_settings,
    full_name,
    saved_values,
    spell,
)

_MAX_NAME, _MAX_PART = 150, 40
# A run that leaves `best_by` open is the same as one that names the usual default.
_USUAL = {"best_by": Ranking().field}


class StudyFolder:
    """Matches a command's runs with those that the folder has. Writes nothing until it is `held`.

    Args:
        base: What all runs share.
        varied: The names in the grid or the search.
        options: The sweep's own flags, for a later command that leaves them out.
    """

    def __init__(
        self, path: Path, base: Experiment, varied: Iterable[str], options: dict[str, Any]
    ) -> None:
        self.path = path
        if (path / "config.json").exists() or path.is_file():
            kind = "a file" if path.is_file() else "one run's folder"
            raise UsageError(f"--study_dir: {path} is {kind}. Name a folder for the runs.")
        self._found = Study.read(path)
        self._study = Study.read(path) or Study(chosen_settings(base), [], options, {})
        self._study.varied = list(dict.fromkeys([*self._study.varied, *map(full_name, varied)]))
        self._refuse_contradictions(chosen_settings(base), options)
        self._study.settings, self._study.options = chosen_settings(base), options
        self._taken = {name.lower() for name in (*self.runs, *(p.name for p in path.glob("*")))}
        self._names = {_identity(self._with_defaults(n), e): n for n, e in self.runs.items()}
        self._names = self._unlisted() | self._names
        self._names |= {_identity(entry.settings, entry): name for name, entry in self.runs.items()}

    @property
    def runs(self) -> dict[str, Entry]:
        return self._study.runs

    @property
    def generation_ends(self) -> dict[str, int]:
        return self._study.generation_ends

    @property
    def varied(self) -> list[str]:
        return self._study.varied

    def configs(self) -> list[dict[str, Any]]:
        """Those of the runs that have begun."""
        names = dict.fromkeys([*self.runs, *self._names.values()])
        return list(filter(None, (_config_of(self.path / name) for name in names)))

    def state(self, name: str) -> str:
        return state_of(self.path / name, self.runs[name])

    def enter(
        self,
        experiment: Experiment,
        values: Values,
        seed: int,
        stage: str | None = None,
        trial: int | None = None,
    ) -> str:
        """Returns the name of the run with these settings, after adding it if it is new."""
        entry = Entry(seed, self._identifying(chosen_settings(experiment)), stage, trial)
        if (identity := _identity(entry.settings, entry)) not in self._names:
            self._names[identity] = self._unused(_readable_name(entry, values))
        self.runs.setdefault(self._names[identity], entry)
        return self._names[identity]

    def save(self) -> None:
        self._study.write(self.path)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        lock = filelock.FileLock(self.path / ".lock", timeout=0)
        with contextlib.ExitStack() as stack:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                stack.enter_context(lock)
                if Study.read(self.path) != self._found:
                    raise UsageError(f"--study_dir: another sweep has just changed {self.path}.")
                for name, entry in self.runs.items():
                    entry.finished = self.state(name) == "finished"
                self.save()
            except filelock.Timeout:
                raise UsageError(f"--study_dir: another sweep is using {self.path}.") from None
            except (OSError, NotImplementedError) as error:
                raise UsageError(
                    f"--study_dir: cannot write to {self.path}: {error}. No run was started. "
                    "Once there is room and the right to write, give the same command again."
                ) from error
            yield

    def _refuse_contradictions(self, settings: dict[str, Any], options: dict[str, Any]) -> None:
        earlier, free = self._study, {*FREE_SETTINGS, *self._study.varied}
        before = {n: v for n, v in (_USUAL | earlier.settings).items() if n not in free}
        now = {n: v for n, v in (_USUAL | settings).items() if n not in free}
        # A search's trials must stay comparable, so its space and its seeds are fixed too.
        for name in "search", "pbt", "population", *["seeds"] * bool(earlier.options.get("search")):
            before[name], now[name] = earlier.options.get(name), options.get(name)
        if space := earlier.options.get("search"):  # One choice may have several spellings.
            before["search"] = saved_values(space)
        changes = [
            f"--{name.removeprefix(OF_SYSTEM)} was {_shown(before, name)} and is now {_shown(now, name)}"
            for name in before | now
            if before.get(name) != now.get(name)
        ]
        if changes:
            is_grid = not before["search"] and not before["pbt"]
            raise UsageError(
                f"That contradicts the study in {self.path}: {'; '.join(changes)}. Use another "
                "--study_dir" + (", or list the values in --grid." if is_grid else ".")
            )

    def _with_defaults(self, name: str) -> dict[str, Any]:
        """When a grid gains a name, the runs from before count for the value that they took."""
        settings = self.runs[name].settings
        missing = [n for n in self._study.varied if n.startswith(OF_SYSTEM) and n not in settings]
        config = _config_of(self.path / name) if missing else None
        in_force = history.settings_in(config) if config else {}
        return settings | {n: in_force[n] for n in missing if n in in_force}

    def _identifying(self, chosen: Mapping[str, Any]) -> dict[str, Any]:
        return {
            n: v for n, v in chosen.items() if n not in FREE_SETTINGS or n in self._study.varied
        }

    def _unlisted(self) -> dict[str, str]:
        """Finds the runs that a lost study.json listed. Returns their names by their identities."""
        found = {}
        for path in sorted(self.path.glob("*_seed-*")):
            if path.name in self.runs or not (config := _config_of(path)):
                continue
            given = {n: v for n, v in config["given"].items() if n != "seed"}
            given |= {OF_SYSTEM + n: v for n, v in given.pop("system_config", {}).items()}
            if given.get("system") == Experiment.system:
                del given["system"]
            entry = Entry(config["seed"], self._identifying(given))
            if match := re.match(rf"({SEARCH}|{CONFIRMATION}|{MEMBER})-(\d+)_", path.name):
                entry = dataclasses.replace(entry, stage=match[1], trial=int(match[2]))
            found[_identity(entry.settings, entry)] = path.name
        return found

    def _unused(self, name: str) -> str:
        """Two names that differ only in case would be one folder on macOS."""
        candidate, number = name, 1
        while candidate.lower() in self._taken:
            number += 1
            candidate = f"{name}_{number}"
        self._taken.add(candidate.lower())
        return candidate


def _config_of(run_dir: Path) -> dict[str, Any] | None:
    """A damaged config concerns only its own run, whose launch names the damage."""
    with contextlib.suppress(UsageError):
        return read_config(run_dir)
    return None


def _identity(settings: Mapping[str, Any], entry: Entry) -> str:
    own = {} if entry.stage == MEMBER else _USUAL | dict(settings)  # A member's settings change.
    return json.dumps([own, entry.seed, entry.stage, entry.trial], sort_keys=True)


def _shown(values: Mapping[str, Any], name: str) -> str:
    return "not given" if values.get(name) is None else json.dumps(values[name])


def _readable_name(entry: Entry, values: Values) -> str:
    if entry.trial is None:
        system = "teams" if entry.settings.get("teams") else Experiment.system
        parts = [_part(entry.settings.get("system", system)), _part(entry.settings.get("env"))]
        values = {name: value for name, value in values.items() if name not in ("system", "env")}
    else:
        parts = [f"{entry.stage}-{entry.trial:03}"]
    parts += [f"{_part(name)}-{_part(spell(value))}" for name, value in values.items()]
    return f"{'_'.join(parts)[:_MAX_NAME].lstrip('.-')}_seed-{entry.seed}"


def _part(value: Any) -> str:
    text = f"{value:.3g}" if isinstance(value, float) else str(value)
    text = re.sub(r"^.*\.py:", "", text)
    sign = "-" if re.match(r"-\d", text) else ""
    return sign + re.sub(r"[^A-Za-z0-9_.+]+", "-", text).strip("-")[:_MAX_PART]
