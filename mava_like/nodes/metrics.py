"""The metrics node."""

import contextlib
import logging
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from mava_like.graph import runtime
from mava_like.rollout.query import Counts
from mava_like.runs.csv_sink import CsvSink
from mava_like.runs.metrics import MetricsFile, newest_records
from mava_like.runs.tensorboard_sink import TensorBoardSink
from mava_like.schedules import steps_of

_LOG = logging.getLogger(__name__)

_RECENT_BYTES = 2**21  # Of metrics.jsonl, from which a resumed run's console starts.
_FULL_DISK_BYTES = 2**20  # With less room than this, the disk counts as full.


class Metrics:
    """Takes every node's records to the run folder and to the user's sinks.

    Args:
        sinks: Each makes an object with `write(record)` and maybe `close()`, as Acme's loggers have.
    """

    def __init__(self, run_dir: Path, sinks: Sequence[Callable[[], Any]] = ()) -> None:
        self._run_dir = run_dir
        self._file = MetricsFile(run_dir)
        self._tensorboard = TensorBoardSink(run_dir)
        self._sinks: list[Any] = [self._file, self._tensorboard, *(make() for make in sinks)]
        self._failing: set[int] = set()
        self._origin = time.monotonic()
        self._latest: dict[str, dict[str, Any]] = {}

    def write(self, source: str, counts: Counts, version: int, values: dict[str, Any]) -> None:
        """Writes one record: `values`, with the counts and the policy version that they belong to."""
        record = {
            "source": source,
            "seconds": round(time.monotonic() - self._origin, 3),
            "executor_steps": counts["executor_steps"],
            "trainer_steps": counts["trainer_steps"],
            "policy_version": version,
        }
        record |= {k: v.item() if hasattr(v, "item") else v for k, v in values.items()}
        for sink in self._sinks:
            with self._outliving_a_full_disk(sink):
                sink.write(dict(record))
        self._note(record)

    def write_many(self, records: Sequence[tuple[str, Counts, int, dict[str, Any]]]) -> None:
        """Saves a call for each record."""
        for record in records:
            self.write(*record)

    def rewind(self, position: int, seconds: float) -> None:
        """Goes back to a `position()`, so that curves never run backwards after a resume."""
        self._origin -= seconds
        self._file.rewind(position, seconds)
        recent = list(newest_records(self._run_dir, max_bytes=_RECENT_BYTES))
        for record in reversed(recent):
            self._note(record)
        self._tensorboard.rewind(int(max(map(steps_of, recent), default=-1)))
        for sink in self._sinks:
            if isinstance(sink, CsvSink):
                with self._outliving_a_full_disk(sink):
                    sink.rewind()

    def position(self) -> tuple[int, float]:
        return self._file.sync(), time.monotonic() - self._origin

    def last_eval_step(self) -> int | None:
        records = newest_records(self._run_dir, '"eval_step"')
        return next((record["eval_step"] for record in records if "eval_step" in record), None)

    def close(self) -> None:
        for sink in self._sinks:
            if hasattr(sink, "close"):
                with self._outliving_a_full_disk(sink):
                    sink.close()

    @contextlib.contextmanager
    def _outliving_a_full_disk(self, sink: Any) -> Iterator[None]:
        """A user's sink may report a full disk with an error of its own, as sqlite3 does."""
        try:
            yield
        except Exception as error:
            is_full = shutil.disk_usage(self._run_dir).free < _FULL_DISK_BYTES
            if not is_full and not isinstance(error, OSError):
                raise
            if id(sink) not in self._failing:
                self._failing.add(id(sink))
                _LOG.warning("%s is losing records: %s", type(sink).__name__, error)

    def _note(self, record: dict[str, Any]) -> None:
        self._latest = {**self._latest, record["source"]: record}
        runtime.show_status(latest=self._latest)
