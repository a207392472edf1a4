"""Adds to the end of a file so that a full disk loses whole entries, and never leaves half of one."""

import contextlib
import io
import os
import sys
from pathlib import Path
from typing import Any


class AppendFile(io.FileIO):
    """Each `write` adds all of its bytes, or adds none and raises `OSError`."""

    def __init__(self, file: Path | int) -> None:
        super().__init__(file, "a", closefd=not isinstance(file, int))

    def write(self, data: Any, /) -> int:
        content, written = bytes(data), 0
        try:
            while written < len(content):
                written += super().write(content[written:])
        except OSError:
            if written:
                self.truncate(self.seek(-written, os.SEEK_END))
            raise
        return written


def append_to(path: Path, data: bytes) -> None:
    with AppendFile(path) as file:
        file.write(data)


def tail(path: Path, max_bytes: int, offset: int = 0) -> str:
    """Returns the end of a log, from `offset` at the earliest, or nothing if it cannot be read."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        file.seek(max(offset, path.stat().st_size - max_bytes))
        return file.read().decode(errors="replace")
    return ""


def redirect_output(path: Path) -> None:
    """Adds all that this process writes to standard output and standard error to a log."""
    with path.open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)


class _Log(AppendFile):
    def write(self, data: Any, /) -> int:
        with contextlib.suppress(OSError):
            super().write(data)
        return len(data)


def print_to_log() -> None:
    """For a process whose output goes to a log file: on a full disk, `print` drops its line.

    Otherwise an environment's `print` would raise there, and fail its node.
    """
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(_Log(number), "utf-8", "backslashreplace", line_buffering=True)
        for number in (1, 2)
    )
