"""Small files that a run or a study cannot do without."""

import functools
import json
import logging
import os
from pathlib import Path
from typing import Any

_LOG = logging.getLogger(__name__)


def temporary_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.tmp")


def write_whole(path: Path, data: bytes, durable: bool = True) -> None:
    """A kill or a full disk leaves the old file or the new one. If `durable`, so does a power cut."""
    temporary = temporary_of(path)
    try:
        with temporary.open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_with_spare(path: Path, data: bytes) -> None:
    """The spare is for a file that is cut off later, as by a copy to a full disk."""
    write_whole(path, data)
    write_whole(_spare_of(path), data)


def read_json_or_spare(path: Path) -> Any:
    """Raises `ValueError` only if the file is damaged and has no whole spare."""
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        if not _spare_of(path).is_file():
            raise
    content = json.loads(_spare_of(path).read_bytes())
    _warn_of_damage(path)
    return content


def _spare_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.spare")


@functools.cache
def _warn_of_damage(path: Path) -> None:
    _LOG.warning("%s is cut off or damaged, so its copy %s is read.", path, _spare_of(path).name)
