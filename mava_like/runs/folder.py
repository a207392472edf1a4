"""A run's folder: its lock, config.json and status.json."""

import contextlib
import errno
import functools
import importlib.metadata
import json
import logging
import platform
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import filelock

from mava_like.errors import UsageError
from mava_like.graph.status import LaunchResult
from mava_like.runs import history
from mava_like.runs.checkpoints import CheckpointFolder
from mava_like.runs.formats import FORMAT_VERSION, migrated
from mava_like.runs.saved_values import as_json
from mava_like.runs.sources import Source
from mava_like.runs.whole_files import (
    read_json_or_spare,
    temporary_of,
    write_with_spare,
    writing_whole,
)
from mava_like.schedules import steps_of

_LOG = logging.getLogger(__name__)

_CONFIG, _STATUS, _LOCK = "config.json", "status.json", ".lock"
_NO_LOCKS = errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP
_NODE_VALUES = "policy_version", "device"
_PACKAGES = (
    *("mava-like", "jax", "dm-haiku", "optax", "numpy", "gymnasium", "pettingzoo"),
    *("dm-launchpad", "dm-reverb", "dm-acme", "ray"),
)


def read_config(run_dir: Path) -> dict[str, Any] | None:
    """Returns a run's config in today's format, or None where a new run may start. Refuses the rest."""
    if not run_dir.exists():
        return None
    if not run_dir.is_dir():
        raise UsageError(f"--run_dir: {run_dir} is a file, not a folder.")
    names = {path.name for path in run_dir.iterdir()} - {_LOCK, temporary_of(Path(_CONFIG)).name}
    if not names:
        return None
    try:
        config = read_json_or_spare(run_dir / _CONFIG)
        version = int(config["format_version"])
        config["system_config"]
        if version <= FORMAT_VERSION:
            return migrated(config)
    except (OSError, ValueError, KeyError, TypeError):
        if {_CONFIG, "checkpoints"} <= names:
            raise UsageError(
                f"--run_dir: {run_dir} has no readable {_CONFIG}: the file is cut off or damaged. "
                "Restore it from a backup, or copy that of another seed and set its `seed`. "
                "To train the run from the start, remove its folder."
            ) from None
        raise UsageError(
            f"--run_dir: {run_dir} holds files ({min(names)}), but no readable {_CONFIG} of a run. "
            "Name a run's folder, or a new or empty one."
        ) from None
    raise UsageError(f"--run_dir: {run_dir} has format {version}. Upgrade mava-like to read it.")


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
    """An observer that holds the folder during a launch, and keeps its config and status current.

    Args:
        config: The settings, with `given` and `conventions`.
        counts: Those of the checkpoint that the launch goes on from.
        best_starts_anew: The evaluation has changed, so scores before and after cannot be compared.
        sources: Those whose files are to be copied into the folder.
        taken_from: The run whose state that checkpoint holds, if it is another.
        is_a_stage: The launch ends short of the run's end, so its last state is `paused`.
    """

    def __init__(
        self,
        path: Path,
        config: dict[str, Any],
        counts: dict[str, float],
        best_starts_anew: bool,
        sources: Iterable[Source] = (),
        taken_from: str | None = None,
        is_a_stage: bool = False,
    ) -> None:
        self._sources, self._taken_from, self._is_a_stage = list(sources), taken_from, is_a_stage
        self._path, self._config, self._best_starts_anew = path, config, best_starts_anew
        self._first_counts, self._counts = counts, dict(counts)
        self._config_before: bytes | None = None
        self._warned = False

    def start(self, launcher: str) -> None:
        read_config(self._path)
        self._lock = filelock.FileLock(self._path / _LOCK, timeout=0, thread_local=False)
        try:
            self._path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
            self._write_config(self._config | {"launcher": launcher})
            for source in self._sources:
                source.copy_to(self._path)
        except filelock.Timeout:
            raise UsageError(f"--run_dir: another launch is using {self._path}.") from None
        except (OSError, NotImplementedError) as error:
            self._lock.release()
            if getattr(error, "errno", errno.ENOSYS) in _NO_LOCKS:
                raise UsageError(
                    f"--run_dir: the file system of {self._path} has no locks, which keep two launches "
                    "from writing one run. Use another, or mount it with locks (on Lustre, -o flock)."
                ) from error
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
            "state": "paused" if status.state == "finished" and self._is_a_stage else status.state,
            "error": status.reason if failed else None,
            "reason": None if failed else status.reason,
            "launcher": status.launcher,
            "seconds": round(status.seconds, 3),
            "counts": self._counts,
            "nodes": nodes,
        }
        try:
            with writing_whole(self._path / _STATUS) as temporary:
                temporary.write_bytes(_as_bytes(content))
        except OSError as error:
            if not self._warned:
                _LOG.warning("Could not write %s: %s", _STATUS, error)
            self._warned = True

    def finish(self, status: LaunchResult) -> None:
        try:
            self.update(status)
            if self._config_before and not self._has_worked(status):
                with contextlib.suppress(OSError):  # The list of changes still tells the truth.
                    write_with_spare(self._path / _CONFIG, self._config_before)
        finally:
            self._lock.release()

    def _write_config(self, config: dict[str, Any]) -> None:
        saved, changes = read_config(self._path), []
        if saved and steps_of(self._first_counts):
            changes = history.changes_with(saved, config, self._first_counts, self._taken_from)
            if not self._best_starts_anew:
                self._config_before = _as_bytes(read_json_or_spare(self._path / _CONFIG))
        if self._best_starts_anew:
            CheckpointFolder(self._path / "checkpoints").retire_best()
        header = {"format_version": FORMAT_VERSION, "versions": _versions(), "changes": changes}
        write_with_spare(self._path / _CONFIG, _as_bytes(config | header))

    def _has_worked(self, status: LaunchResult) -> bool:
        """A launch that was cut short may have worked since it last reported."""
        names = "executor_steps", "trainer_steps"
        has_counted = any(self._counts[name] != self._first_counts[name] for name in names)
        return has_counted or status.state != "finished"


def _as_bytes(content: Mapping[str, Any]) -> bytes:
    return json.dumps(content, indent=2, default=as_json).encode() + b"\n"


@functools.cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions
