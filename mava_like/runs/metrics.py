"""metrics.jsonl, which holds a run's records."""

import contextlib
import json
import logging
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from mava_like.host.appending import AppendFile
from mava_like.runs.tail import lines_backwards

_LOG = logging.getLogger(__name__)

METRICS_FILE = "metrics.jsonl"
_SET_ASIDE_FILE = "metrics.set_aside.jsonl"
_COPY_BYTES = 2**20


def read_records(run_dir: Path) -> Iterator[dict[str, Any]]:
    """Yields a run's records, without a line that a crash cut short."""
    with (run_dir / METRICS_FILE).open("rb") as file:
        yield from _records_in(file)


def newest_records(
    run_dir: Path, marker: str = "", max_bytes: float = math.inf
) -> Iterator[dict[str, Any]]:
    """Yields records from the last backwards. Only the lines that hold `marker` are parsed."""
    lines = lines_backwards(run_dir / METRICS_FILE, marker.encode(), max_bytes)
    return _records_in(line for line, _ in lines)


def as_stored(record: Mapping[str, Any]) -> dict[str, Any]:
    """The record as JSON gives it back. JSON has no NaN or infinity, so those become None."""
    return json.loads(json.dumps(record), parse_constant=lambda _: None)


def series_of(record: Mapping[str, Any]) -> str:
    """Names the curves that a record belongs to: each team's trainer has its own."""
    return f"{record['source']}/{record['team']}" if "team" in record else record["source"]


class MetricsFile:
    """Appends to metrics.jsonl, and takes it back to where a checkpoint left it."""

    def __init__(self, run_dir: Path) -> None:
        self._path = run_dir / METRICS_FILE
        self._file = AppendFile(self._path)

    def write(self, record: Mapping[str, Any]) -> None:
        self._file.write(json.dumps(as_stored(record)).encode() + b"\n")

    def sync(self) -> int:
        """Makes the records so far durable, and returns their size in bytes."""
        os.fsync(self._file.fileno())
        return self._path.stat().st_size

    def rewind(self, size: int, seconds: float) -> None:
        """Keeps the records of a checkpoint of this size and time, and sets the later ones aside."""
        found, kept = self._path.stat().st_size, self._end_of_kept(size, seconds)
        if found < size:
            _LOG.warning(
                "%s was cut off: it has %s of the %s bytes that it had at the checkpoint. "
                "The run goes on, with a gap in its records.",
                *(self._path, f"{found:,}", f"{size:,}"),
            )
        if found > kept:
            try:
                self._set_aside_from(kept)
            except OSError as error:
                _LOG.warning("Could not keep the records from after the checkpoint: %s", error)
            self._file.truncate(kept)

    def close(self) -> None:
        self._file.close()

    def _end_of_kept(self, size: int, seconds: float) -> int:
        """The size alone would not do for a file that was cut off, and has grown again since."""
        for line, end in lines_backwards(self._path, before=size):
            written_at = next(_records_in([line]), {}).get("seconds")
            is_later = isinstance(written_at, float) and written_at > round(seconds, 3)
            if line.endswith(b"\n") and not is_later:
                return end
        return 0

    def _set_aside_from(self, position: int) -> None:
        path = self._path.with_name(_SET_ASIDE_FILE)
        with self._path.open("rb") as file, AppendFile(path) as set_aside:
            whole = (end for line, end in lines_backwards(path) if line.endswith(b"\n"))
            set_aside.truncate(next(whole, 0))
            file.seek(position)
            while lines := file.readlines(_COPY_BYTES):
                if not lines[-1].endswith(b"\n"):
                    _LOG.warning("%s ended in half a record, which is dropped.", self._path)
                    lines.pop()
                set_aside.write(b"".join(lines))


def _records_in(lines: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    for line in lines:
        with contextlib.suppress(ValueError):
            if isinstance(record := json.loads(line), dict):
                yield record
