"""A run's folder: its lock, config.json and status.json."""

import contextlib
import importlib.metadata
import json
import logging
import os
import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import filelock

from mava_like.errors import UsageError
from mava_like.graph.status import LaunchResult
from mava_like.runs.saved_values import as_json

_LOG = logging.getLogger(__name__)

FORMAT_VERSION = 1
_CONFIG, _STATUS, _LOCK = "config.json", "status.json", ".lock"
_NODE_VALUES = "policy_version", "device"
_PACKAGES = (
    *("mava-like", "jax", "dm-haiku", "optax", "numpy", "gymnasium", "pettingzoo"),
    *("dm-launchpad", "dm-reverb", "dm-acme", "ray"),
)


def read_config(run_dir: Path) -> dict[str, Any] | None:
    """Returns a run's config, or None where a new run may start. Refuses any other folder."""
    if not run_dir.exists():
        return None
    if not run_dir.is_dir():
        raise UsageError(f"--run_dir: {run_dir} is a file, not a folder.")
    names = {path.name for path in run_dir.iterdir()} - {_LOCK, _temporary(_CONFIG)}
    if not names:
        return None
    try:
        config = json.loads((run_dir / _CONFIG).read_bytes())
        version = int(config["format_version"])
        config["system_config"]
    except (OSError, ValueError, KeyError, TypeError):
        raise UsageError(
            f"--run_dir: {run_dir} holds files ({min(names)}), but no readable {_CONFIG} of a run. "
            "Name a run's folder, or a new or empty one."
        ) from None
    if version > FORMAT_VERSION:
        raise UsageError(
            f"--run_dir: {run_dir} has format {version}. Upgrade mava-like to read it."
        )
    return config


def saved_settings(run_dir: str | Path, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a run's config with `changes`. Those of `system_config` replace single fields."""
    if (saved := read_config(Path(run_dir).expanduser())) is None:
        raise UsageError(f"--run_dir: {run_dir} holds no run.")
    system_config = saved["system_config"] | changes.get("system_config", {})
    return {**saved, "run_dir": run_dir, **changes, "system_config": system_config}


def read_status(run_dir: Path) -> dict[str, Any]:
    """Returns status.json, or no counts and no nodes before there is one."""
    try:
        return json.loads((run_dir / _STATUS).read_bytes())
    except (FileNotFoundError, ValueError):
        return {"counts": {}, "nodes": []}


def counts_of(status: LaunchResult) -> dict[str, float]:
    counter = status.nodes.get("counter")
    return counter.values.get("counts", {}) if counter else {}


class RunFolder:
    """An observer that holds the folder during a launch, and keeps its status current."""

    def __init__(self, path: Path, settings: Mapping[str, Any], counts: dict[str, float]) -> None:
        self._path = path
        self._settings = settings
        self._counts = dict(counts)
        self._warned = False

    def start(self, launcher: str) -> None:
        read_config(self._path)
        self._lock = filelock.FileLock(self._path / _LOCK, timeout=0, thread_local=False)
        try:
            self._path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
            header = {"format_version": FORMAT_VERSION, "versions": _versions()}
            self._replace(_CONFIG, {**self._settings, "launcher": launcher, **header})
        except filelock.Timeout:
            raise UsageError(f"--run_dir: another launch is using {self._path}.") from None
        except OSError as error:
            self._lock.release()
            raise UsageError(f"--run_dir: cannot write to {self._path}: {error}") from error
        self.update(LaunchResult("running", None, launcher, 0.0, {}, {}))

    def update(self, status: LaunchResult) -> None:
        self._counts |= counts_of(status)
        nodes = [
            {"name": node.name, "host": node.host, "pid": node.pid, "restarts": node.restarts}
            | {key: value for key, value in node.values.items() if key in _NODE_VALUES}
            | {"working_share": node.time_use.working_share(), "calls": node.calls}
            for node in status.nodes.values()
        ]
        failed = status.state == "failed"
        content = {
            "state": status.state,
            "error": status.reason if failed else None,
            "reason": None if failed else status.reason,
            "launcher": status.launcher,
            "seconds": round(status.seconds, 3),
            "counts": self._counts,
            "nodes": nodes,
        }
        try:
            self._replace(_STATUS, content)
        except OSError as error:
            if not self._warned:
                _LOG.warning("Could not write %s: %s", _STATUS, error)
            self._warned = True

    def finish(self, status: LaunchResult) -> None:
        try:
            self.update(status)
        finally:
            self._lock.release()

    def _replace(self, name: str, content: Mapping[str, Any]) -> None:
        temporary = self._path / _temporary(name)
        text = json.dumps(content, indent=2, default=as_json)
        with temporary.open("w", encoding="utf-8") as file:
            file.write(text + "\n")
            if name == _CONFIG:  # Without it, the checkpoints could not be used after a power cut.
                file.flush()
                os.fsync(file.fileno())
        temporary.replace(self._path / name)


def _temporary(name: str) -> str:
    return f".{name}.tmp"


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions
