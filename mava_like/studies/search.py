"""An Optuna search. Its trials are runs of the pool, and its finalists are run again on fresh seeds."""

import dataclasses
import itertools
import json
import logging
import os
import threading
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mava_like.errors import UsageError, import_extra
from mava_like.experiment.config import Experiment
from mava_like.report import statistics
from mava_like.report.comparison import Metric
from mava_like.report.style import listed, number, printable, with_interval
from mava_like.runs.study import BEST_FLAGS, CONFIRMATION, JOURNAL, SEARCH, Entry
from mava_like.runs.whole_files import write_whole
from mava_like.studies.combinations import Values, describe, with_values
from mava_like.studies.flag_file import as_flag_file
from mava_like.studies.folder import StudyFolder
from mava_like.studies.jobs import EvaluatorRecord, Job
from mava_like.studies.pool import JobPool
from mava_like.studies.space import Space

_LOG = logging.getLogger(__name__)

_NAME = "search"
_PARTS, _UNJUDGED_PARTS = 10, 3  # Trials are compared at each tenth of a run, from the third on.
_RANDOM_TRIALS, _UNPRUNED_TRIALS = 6, 3


@dataclasses.dataclass
class _Trial:
    optuna: Any
    jobs: list[Job]
    reported_parts: int = 0


class Search:
    """Each trial trains on all `seeds`, and scores the interquartile mean of their final evaluations."""

    def __init__(
        self,
        folder: StudyFolder,
        pool: JobPool,
        experiment: Experiment,
        space: Space,
        seeds: Sequence[int],
        metric: Metric,
    ) -> None:
        self._folder, self._pool, self._experiment = folder, pool, experiment
        self._space, self._seeds, self._metric = space, seeds, metric
        self._optuna = import_extra("optuna", "search")
        self._states = self._optuna.trial.TrialState
        self._open: list[_Trial] = []
        self._open_storage(folder.path / JOURNAL)

    def explore(self, trials: int) -> bool:
        """Goes on with the trials that were cut short, and adds new ones until there are `trials`.

        Returns whether all are over. A signal, to the sweep or to a single run, leaves some open.
        """
        for frozen in self._study.trials:
            if frozen.state == self._states.RUNNING:
                study_id = self._storage.get_study_id_from_name(_NAME)
                own = self._storage.get_trial_id_from_study_id_trial_number(study_id, frozen.number)
                self._seed_sampler(frozen.number)
                self._begin(self._optuna.Trial(self._study, own))
            elif frozen.params.keys() == self._space.keys():
                self._add_runs(frozen, SEARCH, self._seeds, may_start=False)

        def steer() -> None:
            self._open = [trial for trial in self._open if not self._settle(trial)]
            while self._pool.has_room and (count := len(self._study.get_trials(False))) < trials:
                self._seed_sampler(count)
                self._begin(self._study.ask())
                # Its runs may be over already, if the journal had lost the trial.
                self._open = [trial for trial in self._open if not self._settle(trial)]

        self._pool.run(steer)
        return not self._open and not self._pool.is_ending

    def confirm(self, finalists: int, seeds: Sequence[int]) -> Values | None:
        """The best of many trials was partly lucky, so fresh seeds decide among the best few."""
        ranked = sorted(
            self._study.get_trials(states=[self._states.COMPLETE]),
            key=lambda trial: -self._metric.sign * trial.value,
        )
        distinct: dict[str, Any] = {}
        for trial in ranked:
            distinct.setdefault(describe(self._values(trial)), trial)
        chosen = list(distinct.values())[:finalists]
        runs = [self._add_runs(trial, CONFIRMATION, seeds) for trial in chosen]
        self._pool.run()
        finals = zip(map(_final_scores, runs), chosen, strict=True)
        confirmed = [(np.array(scores), trial) for scores, trial in finals if scores]
        if not confirmed or self._pool.is_ending:
            return None
        sign = self._metric.sign
        (scores, trial), *others = sorted(confirmed, key=lambda x: -sign * statistics.iqm(x[0]))
        values, score = self._values(trial), statistics.pooled_iqm([scores], len(chosen))
        comments = [
            f"Trial {trial.number} scored {number(trial.value)} in the search.",
            f"On the fresh seeds {', '.join(map(str, seeds))}, its final {self._metric.title} is "
            f"{with_interval(score)}, from the scores {listed(scores)}.",
        ]
        if others and not statistics.is_ahead([sign * scores], [[sign * x] for x, _ in others]):
            comments.append("Its lead over the other finalists may be chance.")
        text = as_flag_file(with_values(self._experiment, values), comments)
        write_whole(self._folder.path / BEST_FLAGS, text.encode())
        _LOG.info("%s", printable(" ".join([f"The best is {describe(values)}.", *comments])))
        return values

    def _open_storage(self, path: Path) -> None:
        optuna = self._optuna
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        if path.exists():
            _keep_whole_records(path)
        # The study's lock keeps other writers out. Optuna's own would outlast a kill.
        backend = optuna.storages.journal.JournalFileBackend(str(path), threading.Lock())
        self._storage = optuna.storages.JournalStorage(backend)
        self._study = optuna.create_study(
            storage=self._storage,
            study_name=_NAME,
            load_if_exists=True,
            direction="maximize" if self._metric.sign > 0 else "minimize",
            pruner=optuna.pruners.MedianPruner(_UNPRUNED_TRIALS, _UNJUDGED_PARTS),
        )

    def _seed_sampler(self, trial: int) -> None:
        """With one seed for the whole search, a resumed one would draw its first trials again."""
        seed = int(np.random.SeedSequence([trial, *self._seeds]).generate_state(1)[0])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", self._optuna.exceptions.ExperimentalWarning)
            # The liar keeps trials that train at the same time apart.
            self._study.sampler = self._optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=_RANDOM_TRIALS, constant_liar=True
            )
            # A trial that a cut-off journal has lost gets the values that its runs were trained with.
            if params := next((each.params for each in self._entries(trial) if each.params), None):
                fixed = self._optuna.samplers.PartialFixedSampler
                self._study.sampler = fixed(params, self._study.sampler)

    def _entries(self, trial: int) -> list[Entry]:
        return [x for x in self._folder.runs.values() if (x.stage, x.trial) == (SEARCH, trial)]

    def _values(self, trial: Any) -> Values:
        """A trial that has its values gives the same again."""
        return {name: each.draw(trial, name) for name, each in self._space.items()}

    def _begin(self, trial: Any) -> None:
        entries = self._entries(trial.number)
        was_ended = any(entry.pruned for entry in entries)
        jobs = self._add_runs(trial, SEARCH, self._seeds, may_start=not was_ended)
        if was_ended:  # The journal has lost that news.
            has_failed = any(entry.error for entry in entries)
            self._study.tell(trial, state=self._states.FAIL if has_failed else self._states.PRUNED)
            return
        if not jobs:
            _LOG.warning("Trial %d is not run: its settings do not go together.", trial.number)
            self._study.tell(trial, state=self._states.FAIL)
            return
        reported = self._study.get_trials(False)[trial.number].intermediate_values
        self._open.append(_Trial(trial, jobs, max(reported, default=0)))

    def _add_runs(
        self, trial: Any, stage: str, seeds: Sequence[int], may_start: bool = True
    ) -> list[Job]:
        values = self._values(trial)
        try:
            experiment = with_values(self._experiment, values)
        except UsageError:  # Only the space's landmarks were checked.
            return []
        names = [self._folder.enter(experiment, values, s, stage, trial.number) for s in seeds]
        for name in names:
            self._folder.runs[name].params = trial.params
        if may_start:
            self._folder.save()
        return [self._pool.add(name, experiment, may_start) for name in names]

    def _settle(self, trial: _Trial) -> bool:
        """Tells Optuna what the trial's runs have shown, and returns whether the trial is over."""
        has_news = self._report_progress(trial)
        states = {job.state for job in trial.jobs}
        if states == {"finished"} and (scores := _final_scores(trial.jobs)):
            self._study.tell(trial.optuna, float(statistics.iqm(scores)))
        elif "failed" in states or states == {"finished"}:
            if "failed" not in states:
                _LOG.warning("Trial %d has no final %s.", trial.optuna.number, self._metric.title)
            self._pool.prune(trial.jobs)
            self._study.tell(trial.optuna, state=self._states.FAIL)
        elif has_news and trial.optuna.should_prune():
            self._pool.prune(trial.jobs)
            self._study.tell(trial.optuna, state=self._states.PRUNED)
        else:
            return False
        return True

    def _report_progress(self, trial: _Trial) -> bool:
        """The first seed speaks for the trial, since the others may still be waiting for a place."""
        job, before = trial.jobs[0], trial.reported_parts
        settings = job.experiment
        by_time = settings.max_seconds if not settings.last_step else None
        length = by_time or settings.planned_steps

        def parts_done(each: EvaluatorRecord) -> int:
            return min(int(_PARTS * (each.seconds if by_time else each.steps) / length), _PARTS - 1)

        scored = (each for each in job.evaluations() if each.score is not None)
        new = list(itertools.takewhile(lambda each: parts_done(each) > before, scored))
        for each in reversed(new):  # Each part gets the first score from then on.
            for part in range(trial.reported_parts + 1, parts_done(each) + 1):
                trial.optuna.report(each.score, part)
                trial.reported_parts = part
        return trial.reported_parts > before


def _keep_whole_records(journal: Path) -> None:
    """A power cut or a full disk may have left part of a record. What follows it is found again."""
    with journal.open("rb+") as file:
        size = 0
        for line in file:
            try:
                json.loads(line)
            except ValueError:
                break
            size += len(line) * line.endswith(b"\n")
        if size < file.seek(0, os.SEEK_END):
            _LOG.warning("%s is cut off. Its last trials are restored from their runs.", journal)
            file.truncate(size)


def _final_scores(jobs: Sequence[Job]) -> list[float] | None:
    """None unless every run has one: the mean of the survivors would flatter settings that crash."""
    scores = [job.latest_score() for job in jobs if job.state == "finished"]
    found = [score for score in scores if score is not None]
    return found if len(found) == len(jobs) else None
