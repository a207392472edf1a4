"""Checkpoints on disk: a folder each, of safetensors files and one JSON file. No pickle."""

import contextlib
import dataclasses
import hashlib
import json
import logging
import math
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mava_like.errors import FatalError, UsageError, listing, suggestion
from mava_like.runs.arrays import Arrays, from_bytes, to_bytes
from mava_like.runs.whole_files import write_durably
from mava_like.schedules import steps_of

_LOG = logging.getLogger(__name__)

STATE, POLICY, REPLAY = "state", "policy", "replay"
DEVICE_REPLAY = "device-replay"  # That of the compiled loop, in formats 2 and 3.
OPPONENTS = "opponents"
ENVIRONMENTS = "environments"  # Those of a compiled loop that has paused, in mid-episode.
TAKEN_FROM = "taken_from"  # In the info of an entry that holds another run's state.
_MANIFEST = "checkpoint.json"
_PARTIAL, _LEAVING, _AHEAD = ".partial", ".leaving", ".ahead"
_BEST, _FORMER_BEST = "best-", "former-best-"
_SNAPSHOT, _SET_ASIDE = "step-", "set-aside-"
# Replay holds what the environments showed, so only its owner may read it. The umask decides the rest.
_PRIVATE_PARTS, _PRIVATE_MODE, _USUAL_MODE = (REPLAY, DEVICE_REPLAY, ENVIRONMENTS), 0o600, 0o666


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """An entry whose checksums have been verified."""

    path: Path
    info: dict[str, Any]
    checksums: dict[str, str]
    # Kept from when it was checked, since a run that is still training may remove the entry.
    policy_data: bytes | None = dataclasses.field(repr=False)
    lacks_replay: bool = False  # It saved replay, which this user may not read or could not copy.

    def parts(self, prefix: str) -> list[str]:
        return sorted(part for part in self.checksums if part.startswith(prefix))

    def read(self, part: str) -> dict[str, np.ndarray]:
        path = _part_path(self.path, part)
        try:
            kept = self.policy_data if part == POLICY else None
            return from_bytes(kept or path.read_bytes())
        except (OSError, ValueError) as error:
            raise FatalError(f"Cannot read the arrays in {path}: {error}") from None


class CheckpointFolder:
    """Entries are numbered in the order of their writing: `000007`, and `best-000003`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._ahead: dict[str, str] = {}  # The checksums of the parts that were written ahead.
        self._ahead_error: OSError | None = None

    def latest(self) -> Checkpoint | None:
        """Returns the newest whole checkpoint, or None if none was ever written."""
        entries = self._entries("")
        checkpoint = self._newest_whole("")
        if entries and checkpoint is None:
            raise FatalError(
                f"Every checkpoint in {self._path} is damaged. Restore one from a backup, "
                "or start again in another --run_dir."
            )
        return checkpoint

    def can_resume(self) -> bool:
        return bool(self._entries(""))

    def best(self) -> Checkpoint | None:
        return self._newest_whole(_BEST)

    def named(self, name: str) -> Checkpoint | None:
        """Returns `latest`, `best`, or the entry whose folder has this name."""
        if name.lower() in ("latest", "best"):
            return self.latest() if name.lower() == "latest" else self.best()
        names = sorted(path.parent.name for path in self._path.glob(f"[!.]*/{_MANIFEST}"))
        if name not in names:
            known = ["latest", "best", *sorted(names, key=lambda x: (x[0], len(x)))]
            raise UsageError(
                f"--checkpoint is one of {listing(known)}, but got {name!r}."
                + suggestion(name, known)
            )
        try:
            return _open(self._path / name)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise FatalError(f"The checkpoint {self._path / name} is damaged: {error}") from None

    def retire_best(self) -> None:
        """Keeps the best for good under another name, so that the next score becomes the best."""
        for entry in self._entries(_BEST):
            entry.rename(self._next_entry(_FORMER_BEST))

    def set_aside_after(self, checkpoint: Checkpoint | None) -> None:
        """Renames the damaged entries that `latest` passed over, so that they displace none."""
        entries = self._entries("")
        for entry in entries[entries.index(checkpoint.path) + 1 :] if checkpoint else []:
            target = entry.with_name(f"damaged-{entry.name}")
            shutil.rmtree(target, ignore_errors=True)
            entry.rename(target)

    def set_aside_lost(self, counts: Mapping[str, float] | None, settings: str | None) -> None:
        """Renames the policies from steps that a resume at `counts` loses, as `set-aside-1-NAME`.

        A best from those steps stays if it was made with these `settings`.
        """
        steps = (steps_of(counts), counts["trainer_steps"]) if counts else (0, -1)
        lost = [x for x in self._entries(_SNAPSHOT) if _number(x) > steps[0]]
        lost += [
            entry
            for entry in self._entries(_BEST)
            if _trainer_steps(entry) > steps[1]
            and _info(entry).get("settings", settings) != settings
        ]
        earlier = (re.match(rf"{_SET_ASIDE}(\d+)-", path.name) for path in self._path.glob("*"))
        prefix = f"{_SET_ASIDE}{max((int(x[1]) for x in earlier if x), default=0) + 1}-"
        for entry in lost:
            entry.rename(entry.with_name(prefix + entry.name))
        if lost:
            _LOG.info(
                "These policies come from steps that no checkpoint kept, and now have %s before "
                "their names: %s.",
                *(prefix, listing(entry.name for entry in lost)),
            )

    def protect_replay(self) -> None:
        """For the parts of an earlier format, or of a copy that did not keep their permissions."""
        for path in self._path.glob("*/*"):
            if path.name.startswith(_PRIVATE_PARTS) and not path.is_symlink():
                with contextlib.suppress(OSError):
                    path.chmod(_PRIVATE_MODE)

    def write(self, parts: Iterable[tuple[str, Arrays]], info: dict[str, Any], keep: int) -> None:
        try:
            if self._ahead_error:
                raise self._ahead_error
            self._write(self._next_entry(""), parts, info, self._ahead)
        finally:
            self.discard_ahead()
        self._remove(self._entries("")[:-keep])

    def write_ahead(self, part: str, arrays: Arrays) -> None:
        """Puts a part of the next `write` on disk now. If that fails, it is `write` that raises."""
        if self._ahead_error is None:
            try:
                (self._path / _AHEAD).mkdir(parents=True, exist_ok=True)
                self._ahead[part] = _write_part(self._path / _AHEAD, part, arrays)
            except OSError as error:
                self._ahead_error = error

    def discard_ahead(self) -> None:
        self._ahead, self._ahead_error = {}, None
        shutil.rmtree(self._path / _AHEAD, ignore_errors=True)

    def write_best(
        self, policy: Arrays, info: dict[str, Any], saved_steps: float = math.inf
    ) -> None:
        self._write(self._next_entry(_BEST), [(POLICY, policy)], info)
        self.drop_beaten_bests(saved_steps)

    def drop_beaten_bests(self, saved_steps: float) -> None:
        """Spares the best of the trainer steps that a checkpoint holds, for a resume to fall back on."""
        entries = self._entries(_BEST)
        saved = [entry for entry in entries if _trainer_steps(entry) <= saved_steps]
        self._remove(entry for entry in entries[:-1] if entry not in saved[-1:])

    def write_snapshot(self, step: int, policy: Arrays, info: dict[str, Any]) -> None:
        self._write(self._path / f"{_SNAPSHOT}{step}", [(POLICY, policy)], info)

    def _entries(self, prefix: str) -> list[Path]:
        found = [p for p in self._path.glob("*") if re.fullmatch(rf"{prefix}\d+", p.name)]
        return sorted(found, key=_number)

    def _next_entry(self, prefix: str) -> Path:
        entries = self._entries(prefix)
        number = _number(entries[-1]) + 1 if entries else 1
        return self._path / f"{prefix}{number:06}"

    def _newest_whole(self, prefix: str) -> Checkpoint | None:
        for entry in reversed(self._entries(prefix)):
            try:
                return _open(entry)
            except (OSError, ValueError, KeyError, TypeError) as error:
                if not os.path.lexists(entry):  # A run that is still training has replaced it.
                    return self._newest_whole(prefix)
                _LOG.warning("The checkpoint %s is damaged, and is passed over: %s", entry, error)
        return None

    def _remove(self, entries: Iterable[Path]) -> None:
        for entry in entries:
            shutil.rmtree(self._path / _LEAVING, ignore_errors=True)
            shutil.rmtree(entry.rename(self._path / _LEAVING))

    def _write(
        self,
        entry: Path,
        parts: Iterable[tuple[str, Arrays]],
        info: dict[str, Any],
        ahead: dict[str, str] | None = None,
    ) -> None:
        # An entry appears, and disappears, by one rename. A kill leaves at most a hidden folder.
        partial = self._path / _PARTIAL
        shutil.rmtree(partial, ignore_errors=True)
        try:
            if checksums := dict(ahead or {}):
                (self._path / _AHEAD).rename(partial)
            else:
                partial.mkdir(parents=True)
            for part, arrays in parts:
                checksums[part] = _write_part(partial, part, arrays)
            content = {"info": info, "checksums": checksums}
            manifest = json.dumps({**content, "sha256": _digest(content)}, indent=1)
            write_durably(partial / _MANIFEST, manifest.encode())
            _sync_folder(partial)
            self._remove([entry] if entry.exists() else [])
            partial.rename(entry)
            _sync_folder(self._path)
        finally:
            shutil.rmtree(partial, ignore_errors=True)


def next_multiple(steps: float, interval: int | None) -> float:
    return (steps // interval + 1) * interval if interval else math.inf


def split_reference(reference: str) -> tuple[str, str]:
    """Reads `RUN[:CHECKPOINT]`. The name of a run's folder may have a colon too."""
    run_dir, colon, name = reference.rpartition(":")
    is_whole = not colon or "/" in name or Path(reference).expanduser().is_dir()
    return (reference, "latest") if is_whole else (run_dir, name)


def _open(path: Path) -> Checkpoint:
    manifest = json.loads((path / _MANIFEST).read_bytes())
    content = {"info": manifest["info"], "checksums": manifest["checksums"]}
    if manifest["sha256"] != _digest(content):
        raise ValueError(f"{_MANIFEST} fails its checksum")
    checksums, policy_data = dict(content["checksums"]), None
    private = [part for part in checksums if part.startswith(_PRIVATE_PARTS)]
    lacks_replay = bool(private) and not any(
        os.access(_part_path(path, x), os.R_OK) for x in private
    )
    if lacks_replay:
        checksums = {part: x for part, x in checksums.items() if part not in private}
    for part, checksum in checksums.items():
        data = _part_path(path, part).read_bytes()
        if hashlib.sha256(data).hexdigest() != checksum:
            raise ValueError(f"'{part}' fails its checksum")
        if part == POLICY:
            policy_data = data
    return Checkpoint(path, content["info"], checksums, policy_data, lacks_replay)


def _number(entry: Path) -> int:
    return int(entry.name.rpartition("-")[2])


def _info(entry: Path) -> dict[str, Any]:
    """Reads no arrays. A damaged entry has none, and is reported where it is opened."""
    try:
        return dict(json.loads((entry / _MANIFEST).read_bytes())["info"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _trainer_steps(entry: Path) -> float:
    return _info(entry).get("counts", {}).get("trainer_steps", 0)


def _part_path(entry: Path, part: str) -> Path:
    return entry / f"{Path(part).name}.safetensors"


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _write_part(entry: Path, part: str, arrays: Arrays) -> str:
    """Returns its checksum."""
    data = to_bytes(arrays)
    mode = _PRIVATE_MODE if part.startswith(_PRIVATE_PARTS) else _USUAL_MODE
    write_durably(_part_path(entry, part), data, mode)
    return hashlib.sha256(data).hexdigest()


def _sync_folder(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
