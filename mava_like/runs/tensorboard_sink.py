"""A run's records as TensorBoard events, in a file for each launch."""

import contextlib
import logging
import os
import struct
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from mava_like.host.appending import AppendFile
from mava_like.runs.metrics import series_of
from mava_like.schedules import steps_of

_LOG = logging.getLogger(__name__)

_PREFIX = "events.out.tfevents."
# An event stands between its length and its checksum. The length has a checksum too.
_LENGTH, _CHECKSUM = struct.Struct("<Q"), struct.Struct("<I")
_HEADER_BYTES = _LENGTH.size + _CHECKSUM.size
_SEARCH_BYTES = 2**20  # At the end of a file, for the header of its last event.


class TensorBoardSink:
    """Plots `source/name` against executor steps.

    It writes events itself. On a full disk, tensorboardX's writers leave half an event, which
    hides all later ones, or lose their thread, after which every call blocks.
    """

    def __init__(self, run_dir: Path) -> None:
        self._path = run_dir / "tensorboard" / f"{_PREFIX}{time.time():.6f}"
        self._file: AppendFile | None = None
        # The later events mean nothing without these, so these wait until the disk takes them.
        self._opening = _framed(file_version="brain.Event:2")

    def write(self, record: Mapping[str, Any]) -> None:
        values = [
            Summary.Value(tag=f"{series_of(record)}/{name}", simple_value=value)
            for name, value in record.items()
            if isinstance(value, int | float) and name != "executor_steps"
        ]
        self._add(_framed(step=int(steps_of(record)), summary=Summary(value=values)))

    def rewind(self, last_step: int) -> None:
        """Tells TensorBoard to forget what earlier launches wrote past `last_step`."""
        restart = SessionLog(status=SessionLog.START)
        self._opening += _framed(step=int(last_step) + 1, session_log=restart)
        with contextlib.suppress(OSError):
            for path in self._path.parent.glob(f"{_PREFIX}*"):
                _drop_half_event(path)
            self._add(b"")

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _add(self, event: bytes) -> None:
        if self._file is None:
            self._path.parent.mkdir(exist_ok=True)
            self._file = AppendFile(self._path)
        self._file.write(self._opening + event)
        self._opening = b""


def _framed(**fields: Any) -> bytes:
    event = Event(wall_time=time.time(), **fields).SerializeToString()
    return _with_checksum(_LENGTH.pack(len(event))) + _with_checksum(event)


def _with_checksum(data: bytes) -> bytes:
    return data + _CHECKSUM.pack(masked_crc32c(data))


def _drop_half_event(path: Path) -> None:
    with path.open("rb") as file:
        begin = file.seek(max(path.stat().st_size - _SEARCH_BYTES, 0))
        tail = file.read()
    end = _end_of_last_event(tail)
    if end < len(tail) and (end or not begin):
        _LOG.warning("%s ended in half an event, which is dropped.", path)
        os.truncate(path, begin + end)


def _end_of_last_event(data: bytes) -> int:
    for start in reversed(range(len(data) - _HEADER_BYTES)):
        (length,) = _LENGTH.unpack_from(data, start)
        end = start + _HEADER_BYTES + length + _CHECKSUM.size
        fits = length and end <= len(data)
        if fits and data.startswith(_with_checksum(_LENGTH.pack(length)), start):
            return end
    return 0
