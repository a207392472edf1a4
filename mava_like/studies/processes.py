"""The sweep's side of the processes that train: one for each run, or one for runs of a kind."""

import contextlib
import multiprocessing
import os
import pickle
import signal
import subprocess
import tempfile
from types import ModuleType
from typing import Any

from mava_like.graph.program import NodeOptions
from mava_like.host import interpreter
from mava_like.launchers.process_variables import process_environment
from mava_like.studies import mapped_worker, worker
from mava_like.studies.capacity import Place
from mava_like.studies.jobs import Job


class _Process:
    def __init__(self, script: ModuleType, job: Job, place: Place, stdin: Any) -> None:
        self.place, self.jobs = place, set[Job]()
        threads = place.cores if job.experiment.launcher == "inline" else None
        devices = job.experiment.trainer_devices
        # Runs share a GPU, so none may take its memory in advance.
        options = NodeOptions(device="auto", num_devices=devices, gpu_share=0.5, threads=threads)
        self._first_output = tempfile.TemporaryFile()  # noqa: SIM115
        self._popen = interpreter.start(
            str(script.__file__),
            [str(os.getpid())],
            os.environ | process_environment(options, has_gpu=True),
            stdin=stdin,
            stdout=self._first_output,
            stderr=subprocess.STDOUT,
        )

    def ending(self) -> tuple[int, str] | None:
        if (code := self._popen.poll()) is None:
            return None
        return code, os.pread(self._first_output.fileno(), 2**20, 0).decode(errors="replace")

    def kill(self) -> None:
        if self._popen.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._popen.pid, signal.SIGKILL)
            self._popen.wait()

    def close(self) -> None:
        self.kill()
        self._first_output.close()


class OwnProcess(_Process):
    """Trains one run, under any launcher."""

    def __init__(self, job: Job, place: Place) -> None:
        with tempfile.TemporaryFile() as order:
            pickle.dump((place.machine, place.cores, job.order()), order)
            order.seek(0)
            super().__init__(worker, job, place, order)
        self.jobs.add(job)
        job.begin(self)

    def stop(self) -> None:
        """A launch never takes SIGHUP for the second, hard signal."""
        self._popen.send_signal(signal.SIGHUP)


class SharedProcess(_Process):
    """Takes up to `width` runs at a time. It stays for further runs, which then compile nothing.

    Args:
        versions: Those of the sources that it will load.
    """

    def __init__(self, first: Job, place: Place, versions: Any, width: int) -> None:
        self.kind, self.versions, self._width = first.kind, versions, width
        self._endings: dict[str, tuple[int, str]] = {}
        self.connection, theirs = multiprocessing.Pipe()
        with theirs:
            super().__init__(mapped_worker, first, place, theirs.fileno())
        self._send(first.kind and first.kind.mapped, width)
        self.start(first)

    @property
    def has_room(self) -> bool:
        return len(self.jobs) < self._width and self._popen.poll() is None

    def start(self, job: Job) -> None:
        self.jobs.add(job)
        job.begin(_SharedRun(self, job.name))
        self._send(job.name, job.order())

    def stop(self, name: str) -> None:
        self._send(name, None)

    def ending_of(self, name: str) -> tuple[int, str] | None:
        """If the process has died, so has each of its runs."""
        own = self.ending()
        with contextlib.suppress(EOFError, OSError):
            while self.connection.poll():
                ended, code, error = self.connection.recv()
                self._endings[ended] = code, error
        return self._endings.pop(name, own)

    def close(self) -> None:
        super().close()
        self.connection.close()

    def _send(self, *message: Any) -> None:
        with contextlib.suppress(OSError):  # `ending_of` tells of the process's death.
            self.connection.send(message)


class _SharedRun:
    """A `RunProcess` for one of the runs in a shared process."""

    def __init__(self, process: SharedProcess, name: str) -> None:
        self._process, self._name, self.kill = process, name, process.kill

    def stop(self) -> None:
        self._process.stop(self._name)

    def ending(self) -> tuple[int, str] | None:
        return self._process.ending_of(self._name)
