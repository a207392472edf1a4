"""Keeps a sweep's places filled with runs, until all have ended or a signal comes."""

import collections
import contextlib
import errno
import math
import os
from collections.abc import Callable, Iterator, Sequence
from multiprocessing import connection

from mava_like.errors import UsageError
from mava_like.experiment.config import Experiment
from mava_like.launchers import signals
from mava_like.report.comparison import Metric
from mava_like.runs.study import state_of
from mava_like.studies.capacity import Place
from mava_like.studies.display import Display
from mava_like.studies.folder import StudyFolder
from mava_like.studies.jobs import WAITING, Job
from mava_like.studies.kinds import Kind, Kinds
from mava_like.studies.processes import OwnProcess, SharedProcess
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
        self,
        folder: StudyFolder,
        places: Sequence[Place],
        metric: Metric,
        sources: SameSources,
        kinds: Kinds,
    ) -> None:
        self._folder, self.metric, self._sources, self._kinds = folder, metric, sources, kinds
        self._places = len(places)
        self.at_a_time = len(places) * max(
            (kinds.width(x, len(places)) for x in kinds.found), default=1
        )
        self.obstacle: str | None = None
        self._free = collections.deque(places)
        self._waiting = collections.deque[Job]()
        self._processes: list[OwnProcess | SharedProcess] = []
        self._display = Display(metric.field)
        self._is_impatient = False
        self.jobs: dict[str, Job] = {}
        self.signal: int | None = None

    @property
    def has_room(self) -> bool:
        return len(self._running) + len(self._waiting) < self.at_a_time and not self.is_ending

    @property
    def _running(self) -> list[Job]:
        return [job for process in self._processes for job in process.jobs]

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

    def add(
        self, name: str, experiment: Experiment, may_start: bool = True, pause_at: int | None = None
    ) -> Job:
        """Takes a run of the folder. One that has finished, or may not start, is only listed."""
        if name not in self.jobs:
            entry, path = self._folder.runs[name], self._folder.path / name
            job = self.jobs[name] = Job(experiment, path, entry.seed, self.metric.field, pause_at)
            if (state := state_of(path, entry)) == "finished" or not may_start:
                job.state, job.error = state, entry.error if state == "failed" else None
            else:
                job.kind = self._kinds.of(job.experiment)
                self._waiting.append(job)
        return self.jobs[name]

    def forget(self, name: str) -> None:
        """Lets a run that is over be added again."""
        self.jobs.pop(name, None)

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
                while not self.is_ending and (job := self._next_to_start()):
                    self._waiting.remove(job)
                    self._start(job)
            if not self._running:
                return
            for job in self._running:
                if self._is_impatient:
                    job.kill()
                elif self.signal or self._folder.runs[job.name].pruned:
                    job.stop()
            self._display.update(self.jobs.values(), is_stopping=self.signal is not None)
            shared = (x for x in self._processes if isinstance(x, SharedProcess) and x.jobs)
            connection.wait([each.connection for each in shared], _POLL_SECONDS)

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Hears signals and shows progress meanwhile, and leaves no run behind."""
        with signals.handling(self._on_signal, self._on_second_signal):
            try:
                yield
            finally:
                for process in self._processes:
                    process.close()
                self._display.finish(self.jobs.values())

    def _on_signal(self, number: int) -> None:
        self.signal = number

    def _on_second_signal(self) -> None:
        self._is_impatient = True

    def _sharing(self) -> dict[Kind | None, SharedProcess]:
        """The processes that have room for a further run, by its kind."""
        shared = (each for each in self._processes if isinstance(each, SharedProcess))
        return {x.kind: x for x in shared if x.has_room and self._sources.are_current(x.versions)}

    def _next_to_start(self) -> Job | None:
        """A run whose code a process has compiled goes first, since that saves many seconds."""
        if (sharing := self._sharing()) and (
            job := next((job for job in self._waiting if job.kind in sharing), None)
        ):
            return job
        has_place = self._free or any(not process.jobs for process in self._processes)
        return self._waiting[0] if self._waiting and has_place else None

    def _free_place(self) -> Place | None:
        if not self._free and (idle := next((x for x in self._processes if not x.jobs), None)):
            self._retire(idle)
        return self._free.popleft() if self._free else None

    def _retire(self, process: OwnProcess | SharedProcess) -> None:
        process.close()
        self._processes.remove(process)
        self._free.append(process.place)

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
        if process := self._sharing().get(job.kind):
            process.start(job)
        elif (place := self._free_place()) is None:  # The sources have just changed.
            self._waiting.appendleft(job)
            return
        elif job.kind:
            alike = 1 + sum(each.kind == job.kind for each in (*self._waiting, *self._running))
            width = min(self._kinds.width(job.kind, self._places), math.ceil(alike / self._places))
            self._processes.append(SharedProcess(job, place, dict(self._sources.latest), width))
        else:
            self._processes.append(OwnProcess(job, place))
        self._display.note(job)

    def _collect(self) -> None:
        ended = [(job, x) for x in self._processes for job in x.jobs if job.has_ended()]
        for job, process in ended:
            process.jobs.remove(job)
            if isinstance(process, OwnProcess):
                self._retire(process)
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
