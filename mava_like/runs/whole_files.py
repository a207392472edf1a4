"""Small files that a run or a study cannot do without."""

import contextlib
import functools
import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_LOG = logging.getLogger(__name__)


def temporary_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.tmp")


@contextlib.contextmanager
def writing_whole(path: Path) -> Iterator[Path]:
    """Gives a path to write to. A kill or a full disk leaves the old file or the new one."""
    temporary = temporary_of(path)
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_whole(path: Path, data: bytes) -> None:
    """A power cut, too, leaves the old file or the new one."""
    with writing_whole(path) as temporary:
        write_durably(temporary, data)


def write_durably(path: Path, data: bytes, mode: int = 0o666) -> None:
    with open(path, "wb", opener=functools.partial(os.open, mode=mode)) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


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
