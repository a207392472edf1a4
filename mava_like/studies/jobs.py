"""One run of a sweep, and the process that trains it."""

import contextlib
import dataclasses
import math
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cloudpickle

from mava_like.errors import UsageError
from mava_like.experiment.config import Experiment
from mava_like.graph.program import NodeOptions
from mava_like.host import interpreter
from mava_like.host.appending import tail
from mava_like.launchers.process_variables import process_environment
from mava_like.runs.folder import read_status
from mava_like.runs.metrics import newest_records
from mava_like.studies import worker
from mava_like.studies.capacity import Place, with_launcher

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


class Job:
    """`state` is `waiting` or `running`, and then `finished`, `failed`, `stopped` or `pruned`."""

    def __init__(self, experiment: Experiment, run_dir: Path, seed: int, field: str) -> None:
        self.experiment = dataclasses.replace(
            with_launcher(experiment), run_dir=str(run_dir), seed=seed
        )
        self.run_dir, self.name = run_dir, run_dir.name
        self._field = field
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
                    yield EvaluatorRecord(record["executor_steps"], record["seconds"], score)

    def latest_score(self) -> float | None:
        return next((each.score for each in self.evaluations()), None)

    def start(self, place: Place) -> None:
        threads = place.cores if self.experiment.launcher == "inline" else None
        devices = self.experiment.trainer_devices
        # Runs share a GPU, so none may take its memory in advance.
        options = NodeOptions(device="auto", num_devices=devices, gpu_share=0.5, threads=threads)
        script = getattr(sys.modules["__main__"], "__file__", None)
        self._earlier_error = read_status(self.run_dir).get("error")
        self._first_output = tempfile.TemporaryFile()  # noqa: SIM115
        with tempfile.TemporaryFile() as order:
            pickle.dump((script, place.machine, place.cores), order)
            order.write(pickled(self.experiment))
            order.seek(0)
            self._process = interpreter.start(
                worker.__file__,
                [str(os.getpid())],
                os.environ | process_environment(options, has_gpu=True),
                stdin=order,
                stdout=self._first_output,
                stderr=subprocess.STDOUT,
            )
        self.state = RUNNING

    def stop(self) -> None:
        """Asks for a checkpoint and an end. A launch never takes SIGHUP for the second, hard signal."""
        self._is_told_to_stop = True
        self._process.send_signal(signal.SIGHUP)

    def kill(self) -> None:
        self._is_told_to_stop = True
        if self._process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def has_ended(self) -> bool:
        """Looks at the process, and sets the state if it has ended."""
        if (code := self._process.poll()) is None:
            return False
        status = read_status(self.run_dir)
        if status.get("state") == "finished":
            self.state = "finished"
        elif code > 128 or (self._is_told_to_stop and code < 0):
            self.state = "stopped"
        else:
            error = status.get("error")
            self.state = "failed"
            self.error = error if error and error != self._earlier_error else self._cause(code)
        self._first_output.close()
        return True

    def _cause(self, code: int) -> str:
        first_output = os.pread(self._first_output.fileno(), 2**20, 0).decode(errors="replace")
        text = (tail(self.run_dir / worker.LOG, _TAIL_BYTES) + first_output)[-_TAIL_BYTES:].strip()
        if code < 0:
            return f"{text}\nIts process was ended by a signal: {signal.strsignal(-code)}.".strip()
        return text if code == 1 and text else f"{text}\nIts process exited with {code}.".strip()
