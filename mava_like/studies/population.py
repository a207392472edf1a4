"""Population-based training (Jaderberg et al. 2017, arXiv 1711.09846).

All members train to the end of a generation and pause. The worst then take over the state of the
best, with changed settings, and all go on. Each generation is an ordinary launch of each run.
"""

import logging
import math
from collections.abc import Sequence

import numpy as np

from mava_like.errors import UsageError
from mava_like.experiment.config import Experiment
from mava_like.report.style import number, printable
from mava_like.runs.checkpoints import next_multiple
from mava_like.runs.folder import read_config, read_status
from mava_like.runs.study import MEMBER
from mava_like.runs.takeover import take_over
from mava_like.schedules import steps_of
from mava_like.studies.combinations import OF_SYSTEM, Values, describe, full_name, with_values
from mava_like.studies.folder import StudyFolder
from mava_like.studies.jobs import Job
from mava_like.studies.pool import JobPool
from mava_like.studies.space import Space
from mava_like.systems import find_system

_LOG = logging.getLogger(__name__)

_REPLACED_SHARE = 0.3
GENERATIONS = 10  # Without --pbt_interval.


def require_changeable(space: Space, experiment: Experiment) -> None:
    """A member is resumed with each new value, and its scores must stay comparable."""
    if (
        experiment.max_seconds
        or experiment.stop_at_return is not None
        or experiment.limits
        or (experiment.max_updates and not experiment.dataset)
    ):
        raise UsageError("--pbt compares members at equal steps, so it ends only at --max_steps.")
    for name in space:
        path = full_name(name).split(".")
        system = experiment.system if full_name(name).startswith(OF_SYSTEM) else None
        if path[0] == "teams" and len(path) == 4 and path[2] == "config":
            system = experiment.teams.get(path[1], {}).get("system")
        if system is None:
            raise UsageError(f"--pbt varies the settings of a system, and '{name}' is none.")
        field = find_system(system).Config.__dataclass_fields__.get(path[-1])  # type: ignore[attr-defined]
        if field and field.metadata.get("fixed"):
            raise UsageError(f"--pbt: '{name}' cannot change in a run. --search can vary it.")


class Population:
    """The members of one seed. study.json holds their values, and the end of their generation."""

    def __init__(
        self, folder: StudyFolder, experiment: Experiment, space: Space, seed: int, size: int
    ) -> None:
        self._folder, self._space, self._seed = folder, space, seed
        self._experiment = experiment
        self._last_step = experiment.planned_steps
        self.names = [
            folder.enter(experiment, {}, seed * size + index, MEMBER, index)
            for index in range(size)
        ]
        # Each member begins in its own part of each range, so that few members cover all of it.
        random = np.random.default_rng(seed)
        shares = {name: (random.permutation(size) + random.random(size)) / size for name in space}
        for index, member in enumerate(self.names):
            first = {name: each.at(shares[name][index]) for name, each in space.items()}
            folder.runs[member].params = folder.runs[member].params or first
        self._jobs: list[Job] = []

    def steer(self, pool: JobPool, interval: int) -> None:
        """Starts the next generation once the last is over."""
        ends, key = self._folder.generation_ends, str(self._seed)
        if not self._jobs:
            ends.setdefault(key, self._next_end(interval))
            self._folder.save()
            self._launch(pool, ends[key])
        while ends[key] < self._last_step and self._is_paused():
            self._exploit(pool, ends[key])
            ends[key] = self._next_end(interval)
            self._folder.save()  # Until this, a second try at `_exploit` would decide the same.
            self._launch(pool, ends[key])

    def best(self, sign: int) -> tuple[Job, Values] | None:
        """The member with the best final evaluation, once all have ended."""
        ranked = [job for job in self._ranked(sign) if job.state == "finished"]
        if not ranked or any(job.state not in ("finished", "failed") for job in self._jobs):
            return None
        return ranked[0], self._values(ranked[0].name)

    def _values(self, member: str) -> Values:
        return self._folder.runs[member].params or {}

    def _steps(self, member: str) -> int:
        return int(steps_of(read_status(self._folder.path / member)["counts"]))

    def _next_end(self, interval: int) -> int:
        return int(min(next_multiple(max(map(self._steps, self.names)), interval), self._last_step))

    def _launch(self, pool: JobPool, end: int) -> None:
        states = {name: self._folder.state(name) for name in self.names}
        is_last, self._jobs = end >= self._last_step, []
        # A member that failed waits to be replaced, unless no other could replace it.
        retries_failed = is_last or set(states.values()) == {"failed"}
        for name, state in states.items():
            is_there = state == "paused" and self._steps(name) >= end and not is_last
            is_lost = bool(self._folder.runs[name].error) and not retries_failed
            experiment = with_values(self._experiment, self._values(name))
            pool.forget(name)
            job = pool.add(name, experiment, not (is_there or is_lost), None if is_last else end)
            self._jobs.append(job)

    def _is_paused(self) -> bool:
        states = {job.state for job in self._jobs}
        return "paused" in states and states <= {"paused", "failed"}

    def _ranked(self, sign: int) -> list[Job]:
        def merit(job: Job) -> float:
            score = None if job.state == "failed" else job.latest_score()
            return -math.inf if score is None else sign * score

        return sorted(self._jobs, key=lambda job: (job.state != "failed", merit(job)), reverse=True)

    def _exploit(self, pool: JobPool, end: int) -> None:
        ranked, random = self._ranked(pool.metric.sign), np.random.default_rng([self._seed, end])
        count = max(round(_REPLACED_SHARE * len(ranked)), 1)
        healthy = sum(job.state == "paused" for job in ranked)
        donors, changed = ranked[: min(count, healthy)], {}
        for loser in ranked[min(len(ranked) - count, healthy) :]:
            donor = donors[random.integers(len(donors))]
            values = self._values(donor.name)
            # Where nothing tells two members apart, a copy would only lose one's settings.
            is_level = loser.state == "paused" and loser.latest_score() == donor.latest_score()
            if is_level or not read_config(loser.run_dir):
                continue
            changed[loser.name] = {n: x.near(values[n], random) for n, x in self._space.items()}
            take_over(loser.run_dir, donor.run_dir, self._experiment.keep_checkpoints)
            text = f"{loser.name} takes over from {donor.name} ({number(donor.latest_score())})"
            _LOG.info("%s", printable(f"At step {end:,}, {text}: {describe(changed[loser.name])}."))
        for job in ranked:
            entry = self._folder.runs[job.name]
            entry.params, entry.error = changed.get(job.name, entry.params), None


def evolve(populations: Sequence[Population], pool: JobPool, interval: int) -> Values | None:
    """Trains to the end. Returns the last values of the best member, unless something is left to do."""

    def steer() -> None:
        for population in populations:
            population.steer(pool, interval)

    pool.run(steer)
    found = [best for each in populations if (best := each.best(pool.metric.sign))]
    for job, values in found:
        score = f"a final {pool.metric.title} of {number(job.latest_score())}"
        text = f"The best member is {job.name}, with {score}. It ended at {describe(values)}."
        _LOG.info("%s", printable(text))
    if len(found) < len(populations):
        return None
    return max(found, key=lambda each: pool.metric.sign * (each[0].latest_score() or 0))[1]
