"""Shows a sweep's progress: one live table on a terminal, and plain lines elsewhere."""

import collections
import logging
import math
import shutil
import sys
import time
from collections.abc import Collection

from rich.table import Table
from rich.text import Text

from mava_like.host.console import LiveView, aligned, last_line
from mava_like.report.style import number, printable
from mava_like.runs.folder import read_status
from mava_like.schedules import steps_of
from mava_like.studies.jobs import RUNNING, WAITING, Job

_LOG = logging.getLogger(__name__)

_LIVE_SECONDS, _PLAIN_SECONDS = 0.5, 30.0
_FIRST_SHOWN = RUNNING, "failed", WAITING


class Display:
    """`field` names the column of each run's latest evaluation."""

    def __init__(self, field: str) -> None:
        self._headings = "Run", "State", "Steps", printable(field)
        self._live = LiveView() if sys.stderr.isatty() else None
        self._shown_at = -math.inf if self._live else time.monotonic()
        self._has_said_stopping, self._started = False, set[str]()

    def note(self, job: Job) -> None:
        """Tells that a run has started or ended."""
        if job.error:
            _LOG.info("%s failed: %s", job.name, printable(last_line(job.error)))
        elif not self._live and job.state != "paused":
            if job.state != RUNNING or job.name not in self._started:  # A member starts many times.
                _LOG.info("%s %s.", job.name, "started" if job.state == RUNNING else job.state)
            self._started.add(job.name)

    def update(self, jobs: Collection[Job], is_stopping: bool) -> None:
        if is_stopping and not self._has_said_stopping:
            self._has_said_stopping = True
            _LOG.info("Stopping, once each run has written its checkpoint.")
        period = _LIVE_SECONDS if self._live else _PLAIN_SECONDS
        if time.monotonic() - self._shown_at < period:
            return
        self._shown_at = time.monotonic()
        if self._live:
            self._live.draw(self._as_table(jobs, shutil.get_terminal_size().lines - 4))
        else:
            self._log_table([job for job in jobs if job.state == RUNNING], jobs)

    def finish(self, jobs: Collection[Job]) -> None:
        if self._live:
            self._live.close()
        self._log_table(jobs, jobs)
        for job in (job for job in jobs if job.error):
            self.note(job)

    def _as_table(self, jobs: Collection[Job], height: int) -> Table:
        urgency = {state: place for place, state in enumerate(_FIRST_SHOWN)}
        shown = set(sorted(jobs, key=lambda job: urgency.get(job.state, len(urgency)))[:height])
        table = Table(box=None, caption=_tally(jobs), caption_justify="left", pad_edge=False)
        for place, heading in enumerate(self._headings):
            side = "left" if place < 2 else "right"
            table.add_column(Text(heading), justify=side, no_wrap=place > 0, overflow="fold")  # type: ignore[arg-type]
        for job in (job for job in jobs if job in shown):
            table.add_row(*map(Text, _row(job)), style="red" if job.error else None)
        return table

    def _log_table(self, shown: Collection[Job], jobs: Collection[Job]) -> None:
        lines = aligned([self._headings, *map(_row, shown)], left=2)
        _LOG.info("%s", "\n".join([*lines, _tally(jobs)]))


def _row(job: Job) -> tuple[str, str, str, str]:
    steps = steps_of(read_status(job.run_dir)["counts"])
    of = f" of {job.experiment.last_step:,}" if job.experiment.last_step and not job.is_over else ""
    return job.name, job.state, f"{steps:,.0f}{of}", number(job.latest_score())


def _tally(jobs: Collection[Job]) -> str:
    states = collections.Counter(job.state for job in jobs)
    return "Runs: " + ", ".join(f"{count} {state}" for state, count in states.items()) + "."
