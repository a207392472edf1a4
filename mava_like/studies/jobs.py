"""One run of a sweep."""

import contextlib
import dataclasses
import math
import pickle
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

import cloudpickle

from mava_like.errors import UsageError
from mava_like.experiment.config import Experiment
from mava_like.host.appending import tail
from mava_like.runs.folder import read_status
from mava_like.runs.metrics import newest_records
from mava_like.schedules import steps_of
from mava_like.studies import worker
from mava_like.studies.capacity import with_launcher
from mava_like.studies.kinds import Kind

WAITING, RUNNING = "waiting", "running"
_TAIL_BYTES = 4000


class EvaluatorRecord(NamedTuple):
    """`score` is None if the record has no such number."""

    steps: float
    seconds: float
    score: float | None


def pickled(experiment: Experiment) -> bytes:
    try:
        return cloudpickle.dumps(experiment)
    except Exception as error:
        raise UsageError(f"The experiment cannot travel to a run's process: {error}") from error


class RunProcess(Protocol):
    """Where a run is being trained."""

    def stop(self) -> None:
        """Asks for a checkpoint and an end."""

    def kill(self) -> None: ...

    def ending(self) -> tuple[int, str] | None:
        """Once the run has ended: its exit status, and any output that its log lacks."""


class Job:
    """`state` is `waiting` or `running`, and then `finished`, `paused`, `failed`, `stopped` or `pruned`."""

    def __init__(
        self, experiment: Experiment, run_dir: Path, seed: int, field: str, pause_at: int | None
    ) -> None:
        self.experiment = dataclasses.replace(
            with_launcher(experiment), run_dir=str(run_dir), seed=seed
        )
        self.run_dir, self.name = run_dir, run_dir.name
        self._field, self._pause_at = field, pause_at
        self.kind: Kind | None = None
        self.state = WAITING
        self.error: str | None = None
        self._is_told_to_stop = False

    @property
    def is_over(self) -> bool:
        return self.state not in (WAITING, RUNNING)

    def evaluations(self) -> Iterator[EvaluatorRecord]:
        """Yields those so far, the newest first. It reads only as far back as it is asked to."""
        with contextlib.suppress(FileNotFoundError):
            for record in newest_records(self.run_dir, '"evaluator"'):
                if record["source"] == "evaluator":
                    score = record.get(self._field)
                    score = (
                        score if isinstance(score, int | float) and math.isfinite(score) else None
                    )
                    yield EvaluatorRecord(steps_of(record), record["seconds"], score)

    def latest_score(self) -> float | None:
        return next((each.score for each in self.evaluations()), None)

    def order(self) -> bytes:
        """What a worker needs to train this run."""
        script = getattr(sys.modules["__main__"], "__file__", None)
        return pickle.dumps((script, self._pause_at, pickled(self.experiment)))

    def begin(self, process: RunProcess) -> None:
        self._earlier_error = read_status(self.run_dir).get("error")
        self._process, self.state = process, RUNNING

    def stop(self) -> None:
        self._is_told_to_stop = True
        self._process.stop()

    def kill(self) -> None:
        self._is_told_to_stop = True
        self._process.kill()

    def has_ended(self) -> bool:
        """Looks at the process, and sets the state if the run has ended."""
        if (ending := self._process.ending()) is None:
            return False
        status, code = read_status(self.run_dir), ending[0]
        has_paused = steps_of(status["counts"]) >= (self._pause_at or math.inf)
        if status.get("state") == "finished" or (status.get("state") == "paused" and has_paused):
            self.state = status["state"]
        elif code > 128 or (self._is_told_to_stop and code < 0):
            self.state = "stopped"
        else:
            error = status.get("error")
            self.state = "failed"
            self.error = error if error and error != self._earlier_error else self._cause(*ending)
        return True

    def _cause(self, code: int, output: str) -> str:
        text = (tail(self.run_dir / worker.LOG, _TAIL_BYTES) + output)[-_TAIL_BYTES:].strip()
        if code < 0:
            return f"{text}\nIts process was ended by a signal: {signal.strsignal(-code)}.".strip()
        return text if code == 1 and text else f"{text}\nIts process exited with {code}.".strip()
