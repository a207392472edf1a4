"""Metrics on disk: metrics.jsonl, and the same records as TensorBoard events."""

import contextlib
import json
import math
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from mava_like.runs.tail import lines_backwards

METRICS_FILE = "metrics.jsonl"
_SET_ASIDE_FILE = "metrics.set_aside.jsonl"


def read_records(run_dir: Path) -> Iterator[dict[str, Any]]:
    """Yields a run's records, without a line that a crash or a full disk cut short."""
    with (run_dir / METRICS_FILE).open("rb") as file:
        for line in file:
            with contextlib.suppress(ValueError):
                yield json.loads(line)


def newest_records(
    run_dir: Path, marker: str = "", max_bytes: float = math.inf
) -> Iterator[dict[str, Any]]:
    """Yields records from the last backwards. Only the lines that hold `marker` are parsed."""
    for line, _ in lines_backwards(run_dir / METRICS_FILE, marker.encode(), max_bytes):
        with contextlib.suppress(ValueError):
            yield json.loads(line)


def series_of(record: Mapping[str, Any]) -> str:
    """Names the curves that a record belongs to: each team's trainer has its own."""
    return f"{record['source']}/{record['team']}" if "team" in record else record["source"]


class MetricsFile:
    """Appends to metrics.jsonl, and takes it back to where a checkpoint left it."""

    def __init__(self, run_dir: Path) -> None:
        self._run_dir = run_dir
        self._file: BinaryIO = (run_dir / METRICS_FILE).open("ab+", buffering=0)

    def write(self, record: Mapping[str, Any]) -> None:
        line, size = json.dumps(record).encode() + b"\n", self._size()
        if self._file.write(line) != len(line):
            self._file.truncate(size)
            raise OSError("No space left on device")

    def sync(self) -> int:
        """Makes the records so far durable, and returns their size in bytes."""
        os.fsync(self._file.fileno())
        return self._size()

    def rewind(self, size: int) -> None:
        """Moves what lies past `size` bytes to a file of its own."""
        if self._size() > size:
            self._file.seek(size)
            with (self._run_dir / _SET_ASIDE_FILE).open("ab") as set_aside:
                shutil.copyfileobj(self._file, set_aside)
                self._file.seek(-1, os.SEEK_END)
                set_aside.write(b"" if self._file.read(1) == b"\n" else b"\n")
            self._file.truncate(size)

    def close(self) -> None:
        self._file.close()

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size


class TensorBoardSink:
    """Plots `source/name` against executor steps.

    It writes events directly: `SummaryWriter` has a thread that dies on a full disk, after which
    its queue fills and every call blocks.
    """

    def __init__(self, run_dir: Path) -> None:
        folder = run_dir / "tensorboard"
        folder.mkdir(exist_ok=True)
        self._writer = RecordWriter(str(folder / f"events.out.tfevents.{time.time():.6f}"))
        self._add(file_version="brain.Event:2")

    def write(self, record: Mapping[str, Any]) -> None:
        values = [
            Summary.Value(tag=f"{series_of(record)}/{name}", simple_value=value)
            for name, value in record.items()
            if isinstance(value, int | float) and name != "executor_steps"
        ]
        self._add(step=int(record["executor_steps"]), summary=Summary(value=values))

    def discard_after(self, step: int) -> None:
        """Tells TensorBoard to forget what earlier launches wrote past `step`."""
        self._add(step=int(step) + 1, session_log=SessionLog(status=SessionLog.START))

    def close(self) -> None:
        self._writer.close()

    def _add(self, **fields: Any) -> None:
        self._writer.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._writer.flush()
