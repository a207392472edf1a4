"""Reads run folders, and puts together the runs that differ only in their seed. Imports no user code."""

import contextlib
import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mava_like.errors import UsageError
from mava_like.runs import history
from mava_like.runs.folder import read_config, read_status
from mava_like.runs.metrics import read_records

# These do not make two runs different experiments.
_INCIDENTAL = "seed", "system_config", "sinks", *history.BOOKKEEPING


@dataclasses.dataclass(frozen=True)
class Run:
    """What a run folder holds, with each setting as text."""

    name: str
    seed: Any
    settings: dict[str, str]
    status: dict[str, Any]
    records: list[dict[str, Any]]

    def of(self, source: str) -> list[dict[str, Any]]:
        return [record for record in self.records if record.get("source") == source]


@dataclasses.dataclass(frozen=True)
class Group:
    """Runs that differ only in their seed."""

    label: str
    runs: list[Run]


def read_runs(folders: Sequence[str]) -> list[Run]:
    """A folder is a run, or holds runs."""
    paths: dict[Path, None] = {}
    for folder in (Path(each).expanduser() for each in folders):
        found = [folder] if (folder / "config.json").exists() else []
        found = found or sorted(config.parent for config in folder.glob("*/config.json"))
        if not found:
            raise UsageError(f"report: {folder} is no run folder, and holds none.")
        paths |= dict.fromkeys(path.resolve() for path in found)
    is_ambiguous = len({path.name for path in paths}) < len(paths)
    return [_read(p, f"{p.parent.name}/{p.name}" if is_ambiguous else p.name) for p in paths]


def _read(path: Path, name: str) -> Run:
    config, records = read_config(path) or {}, []
    with contextlib.suppress(FileNotFoundError):
        records = list(read_records(path))
    own = {key: value for key, value in config.items() if key not in _INCIDENTAL}
    settings = {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in (own | config["system_config"]).items()
    }
    for change in config["changes"]:  # A run that changed on its way is not like one that did not.
        for key, values in change["settings"].items():
            if key.startswith(("system_config.", "env_kwargs")):
                key = key.removeprefix("system_config.")
                settings[f"{key} before step {change['executor_steps']:,}"] = json.dumps(
                    values["from"]
                )
    return Run(name, config.get("seed"), settings, read_status(path), records)


def differing_settings(runs: Sequence[Run]) -> list[str]:
    names = dict.fromkeys(name for run in runs for name in run.settings)
    return [name for name in names if len({run.settings.get(name) for run in runs}) > 1]


def group_by_settings(runs: Sequence[Run]) -> list[Group]:
    alike: dict[Any, list[Run]] = {}
    for run in runs:
        alike.setdefault(tuple(sorted(run.settings.items())), []).append(run)
    return [Group(_label(members[0], runs), members) for members in alike.values()]


def _label(run: Run, runs: Sequence[Run]) -> str:
    """Names the system, the environment, and what sets the run apart from others with the same."""
    system, env = (run.settings[name] for name in ("system", "env"))
    rivals = [r for r in runs if (r.settings["system"], r.settings["env"]) == (system, env)]
    details = [f"{name}={run.settings.get(name)}" for name in differing_settings(rivals)]
    short = (Path(name).name if ".py:" in name else name for name in (system, env))
    return ", ".join([" on ".join(short), *details])
