"""A study's folder: its lock, the names of its runs, and what a later command may change."""

import contextlib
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
from mava_like.runs.study import FREE_SETTINGS, Entry, Study, state_of
from mava_like.studies.combinations import OF_SYSTEM, Values, chosen_settings, full_name, spell

_MAX_NAME, _MAX_PART = 150, 40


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
        self._names |= {_identity(entry.settings, entry): name for name, entry in self.runs.items()}

    @property
    def runs(self) -> dict[str, Entry]:
        return self._study.runs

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
        varied = self._study.varied
        chosen = chosen_settings(experiment)
        settings = {n: v for n, v in chosen.items() if n not in FREE_SETTINGS or n in varied}
        entry = Entry(seed, settings, stage, trial)
        if (identity := _identity(settings, entry)) not in self._names:
            name = self._names[identity] = self._unused(_readable_name(entry, values))
            self.runs[name] = entry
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
                self.save()
            except filelock.Timeout:
                raise UsageError(f"--study_dir: another sweep is using {self.path}.") from None
            except (OSError, NotImplementedError) as error:
                raise UsageError(f"--study_dir: cannot write to {self.path}: {error}") from error
            yield

    def _refuse_contradictions(self, settings: dict[str, Any], options: dict[str, Any]) -> None:
        earlier, free = self._study, {*FREE_SETTINGS, *self._study.varied}
        before = {n: v for n, v in earlier.settings.items() if n not in free}
        now = {n: v for n, v in settings.items() if n not in free}
        # A search's trials must stay comparable, so its space and its seeds are fixed too.
        for name in ("search", "seeds") if earlier.options.get("search") else ("search",):
            before[name], now[name] = earlier.options.get(name), options.get(name)
        changes = [
            f"--{name.removeprefix(OF_SYSTEM)} was {_shown(before, name)} and is now {_shown(now, name)}"
            for name in before | now
            if before.get(name) != now.get(name)
        ]
        if changes:
            raise UsageError(
                f"That contradicts the study in {self.path}: {'; '.join(changes)}. Use another "
                "--study_dir" + ("." if before["search"] else ", or list the values in --grid.")
            )

    def _with_defaults(self, name: str) -> dict[str, Any]:
        """When a grid gains a name, the runs from before count for the value that they took."""
        settings = self.runs[name].settings
        missing = [n for n in self._study.varied if n.startswith(OF_SYSTEM) and n not in settings]
        config = read_config(self.path / name) if missing else None
        in_force = history.settings_in(config) if config else {}
        return settings | {n: in_force[n] for n in missing if n in in_force}

    def _unused(self, name: str) -> str:
        """Two names that differ only in case would be one folder on macOS."""
        candidate, number = name, 1
        while candidate.lower() in self._taken:
            number += 1
            candidate = f"{name}_{number}"
        self._taken.add(candidate.lower())
        return candidate


def _identity(settings: Mapping[str, Any], entry: Entry) -> str:
    return json.dumps([settings, entry.seed, entry.stage, entry.trial], sort_keys=True)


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
