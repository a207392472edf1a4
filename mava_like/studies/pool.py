"""Keeps a sweep's places filled with runs, until all have ended or a signal comes."""

import collections
import contextlib
import errno
import os
import time
from collections.abc import Callable, Iterator, Sequence

from mava_like.errors import UsageError
from mava_like.experiment.config import Experiment
from mava_like.launchers import signals
from mava_like.report.comparison import Metric
from mava_like.runs.study import state_of
from mava_like.studies.capacity import Place
from mava_like.studies.display import Display
from mava_like.studies.folder import StudyFolder
from mava_like.studies.jobs import WAITING, Job
from mava_like.studies.sources import SameSources

_POLL_SECONDS = 0.1
_NO_ROOM = os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT)


class JobPool:
    """Starts the runs that are added to it, in that order. A failure ends only its own run.

    Args:
        metric: What is shown as a run's score.

    Attributes:
        obstacle: Why no further run may start, such as a full disk. Those in progress go on.
    """

    def __init__(
        self, folder: StudyFolder, places: Sequence[Place], metric: Metric, sources: SameSources
    ) -> None:
        self._folder, self.metric, self._sources = folder, metric, sources
        self.obstacle: str | None = None
        self._free = collections.deque(places)
        self._waiting = collections.deque[Job]()
        self._running: dict[Job, Place] = {}
        self._display = Display(metric.field)
        self._is_impatient = False
        self.jobs: dict[str, Job] = {}
        self.signal: int | None = None

    @property
    def has_room(self) -> bool:
        return len(self._free) > len(self._waiting) and not self.is_ending

    @property
    def is_ending(self) -> bool:
        return self.signal is not None or self.obstacle is not None

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Turns a write that fails into the sweep's obstacle."""
        try:
            yield
        except OSError as error:
            self._note_full_disk(str(error))

    def add(self, name: str, experiment: Experiment, may_start: bool = True) -> Job:
        """Takes a run of the folder. One that has finished, or may not start, is only listed."""
        if name not in self.jobs:
            entry, path = self._folder.runs[name], self._folder.path / name
            job = self.jobs[name] = Job(experiment, path, entry.seed, self.metric.field)
            if (state := state_of(path, entry)) == "finished" or not may_start:
                job.state, job.error = state, entry.error if state == "failed" else None
            else:
                self._waiting.append(job)
        return self.jobs[name]

    def prune(self, jobs: Sequence[Job]) -> None:
        """Ends these runs for good."""
        for job in jobs:
            if job.state not in ("finished", "failed"):
                self._folder.runs[job.name].pruned = True
            if job.state == WAITING:
                self._waiting.remove(job)
                job.state = "pruned"
        self._folder.save()

    def run(self, steer: Callable[[], None] = lambda: None) -> None:
        """Returns when no run is left. `steer` is called between looks, and may add or prune runs."""
        while True:
            self._collect()
            with self.writing():
                if not self.is_ending:
                    steer()
                while self._waiting and self._free and not self.is_ending:
                    self._start(self._waiting.popleft())
            if not self._running:
                return
            for job in self._running:
                if self._is_impatient:
                    job.kill()
                elif self.signal or self._folder.runs[job.name].pruned:
                    job.stop()
            self._display.update(self.jobs.values(), is_stopping=self.signal is not None)
            time.sleep(_POLL_SECONDS)

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Hears signals and shows progress meanwhile, and leaves no run behind."""
        with signals.handling(self._on_signal, self._on_second_signal):
            try:
                yield
            finally:
                for job in self._running:
                    job.kill()
                self._display.finish(self.jobs.values())

    def _on_signal(self, number: int) -> None:
        self.signal = number

    def _on_second_signal(self) -> None:
        self._is_impatient = True

    def _start(self, job: Job) -> None:
        try:
            job.experiment = self._sources.pinned(job.experiment)
        except UsageError as error:
            self.obstacle = str(error)
            return
        entry = self._folder.runs[job.name]
        if entry.error or entry.pruned or entry.finished:
            entry.error, entry.pruned, entry.finished = None, False, False
            self._folder.save()
        job.start(self._free[0])
        self._running[job] = self._free.popleft()
        self._display.note(job)

    def _collect(self) -> None:
        for job in [job for job in self._running if job.has_ended()]:
            self._free.append(self._running.pop(job))
            entry = self._folder.runs[job.name]
            if job.state == "failed" and self.signal:  # A scheduler signals every process at once.
                job.state, job.error = "stopped", None
            if job.state == "stopped" and entry.pruned:
                job.state = "pruned"
            # A full disk says nothing of the run's settings, so a search must try them again.
            if cause := next((text for text in _NO_ROOM if text in (job.error or "")), None):
                self._note_full_disk(cause)
                job.state, job.error = "stopped", None
            if job.error or job.state == "finished":
                entry.error, entry.finished = job.error, job.state == "finished"
                with self.writing():
                    self._folder.save()
            self._display.note(job)

    def _note_full_disk(self, cause: str) -> None:
        self.obstacle = self.obstacle or (
            f"The sweep could not write: {cause}. Make room on the disk of {self._folder.path}, and "
            "give the same command again. Finished runs are kept, and the others go on from their "
            "last checkpoints."
        )
