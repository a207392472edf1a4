"""The metrics node."""

import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mava_like.graph import runtime
from mava_like.rollout.query import Counts
from mava_like.runs.metrics import MetricsFile, TensorBoardSink, newest_records

_LOG = logging.getLogger(__name__)

_RECENT_BYTES = 2**21  # Of metrics.jsonl, from which a resumed run's console starts.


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
            try:
                sink.write(dict(record))
            except OSError as error:  # A full disk must not cost the run as well.
                if id(sink) not in self._failing:
                    self._failing.add(id(sink))
                    _LOG.warning("%s is losing records: %s", type(sink).__name__, error)
        self._note(record)

    def write_many(self, records: Sequence[tuple[str, Counts, int, dict[str, Any]]]) -> None:
        """Saves a call for each record."""
        for record in records:
            self.write(*record)

    def rewind(self, position: int, seconds: float) -> None:
        """Goes back to a `position()`, so that curves never run backwards after a resume."""
        self._origin -= seconds
        self._file.rewind(position)
        recent = list(newest_records(self._run_dir, max_bytes=_RECENT_BYTES))
        for record in reversed(recent):
            self._note(record)
        self._tensorboard.discard_after(max((x["executor_steps"] for x in recent), default=0))

    def position(self) -> tuple[int, float]:
        return self._file.sync(), time.monotonic() - self._origin

    def last_eval_step(self) -> int | None:
        records = newest_records(self._run_dir, '"eval_step"')
        return next((record["eval_step"] for record in records if "eval_step" in record), None)

    def close(self) -> None:
        for sink in self._sinks:
            if hasattr(sink, "close"):
                with contextlib.suppress(OSError):
                    sink.close()

    def _note(self, record: dict[str, Any]) -> None:
        self._latest = {**self._latest, record["source"]: record}
        runtime.show_status(latest=self._latest)
