"""Scores each run by its final evaluation, and ranks the methods on each task and over all."""

import collections
import dataclasses
import functools
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mava_like.errors import UsageError, listing, suggestion
from mava_like.report import curves, readers, statistics
from mava_like.report.curves import Key, Recorded
from mava_like.report.folders import STAGE, Run, find_runs
from mava_like.report.groups import Group, group_runs, with_labels
from mava_like.report.labels import Labels
from mava_like.report.statistics import Estimate
from mava_like.runs.ranking import Ranking
from mava_like.runs.study import CONFIRMATION

DEFAULT_METRIC = Ranking().field
THRESHOLDS = np.linspace(0, 1, 101)  # Of a performance profile.


class Metric(NamedTuple):
    """What runs are ranked by. `sign` is -1 if lower is better."""

    source: str
    field: str
    sign: int

    @classmethod
    def of_evaluator(cls, text: str) -> "Metric":
        ranking = Ranking(text)
        return cls("evaluator", ranking.field, int(ranking.merit(1)))

    @classmethod
    def shared_by(cls, best_by: Iterable[str]) -> "Metric":
        """The one that all runs pick their best by, or else the return."""
        chosen = set(best_by)
        return cls.of_evaluator(chosen.pop() if len(chosen) == 1 else DEFAULT_METRIC)

    @property
    def key(self) -> Key:
        return self.source, self.field

    @property
    def title(self) -> str:
        if self.field == DEFAULT_METRIC and self.source in ("evaluator", "executor"):
            return "evaluation return" if self.source == "evaluator" else "training return"
        return self.field if self.source == "evaluator" else f"{self.source}/{self.field}"


@dataclasses.dataclass(frozen=True, eq=False)
class Standing:
    """How a group did. Only its finished runs have a score; `left_out` counts the others by state."""

    group: Group
    scores: np.ndarray
    iqm: Estimate | None
    left_out: dict[str, int]

    @property
    def tally(self) -> str:
        scored = f"{len(self.scores)} run{'s' * (len(self.scores) != 1)}"
        others = [f"{count} {state}" for state, count in self.left_out.items()]
        return ", ".join([scored] * bool(len(self.scores)) + others)


@dataclasses.dataclass(frozen=True)
class Overall:
    """A method over all tasks, with its normalised scores on each. Higher is always better."""

    method: str
    scores: list[np.ndarray]
    iqm: Estimate

    @property
    def profile(self) -> Estimate:
        return statistics.performance_profile(self.scores, THRESHOLDS)


class Comparison:
    """Runs, with their curves, their scores and their ranking by one metric."""

    def __init__(
        self, runs: list[Run], recorded: dict[Run, Recorded], metric: Metric, labels: Labels
    ) -> None:
        self.runs, self.recorded, self.metric = runs, recorded, metric
        self.groups = with_labels(group_runs(runs), labels)
        self.tasks = list(dict.fromkeys(group.task for group in self.groups))
        self.methods = list(dict.fromkeys(group.method for group in self.groups))
        self.ranking = sorted(
            map(self._standing, self.groups),
            key=lambda each: -metric.sign * each.iqm.value if each.iqm else np.inf,
        )

    def score(self, run: Run) -> float | None:
        """The metric of the final policy. An earlier evaluation never stands in for it."""
        last = self.recorded[run].last.get(self.metric.source, {})
        is_of_last_weights = last.get("trainer_steps", 0) >= run.status["counts"].get(
            "trainer_steps", 0
        )
        is_final = self.metric.source != "evaluator" or last.get("final") or is_of_last_weights
        return last.get(self.metric.field) if run.state == "finished" and is_final else None

    @property
    def steps_label(self) -> str:
        kinds = {
            "Updates" if run.settings.get("dataset") else "Environment steps" for run in self.runs
        }
        return kinds.pop() if len(kinds) == 1 else "Environment steps, or updates"

    def scored_on(self, task: str) -> list[Standing]:
        """Best first."""
        return [each for each in self.ranking if each.group.task == task and each.iqm]

    def competing_on(self, task: str) -> list[Standing]:
        """Those that can win. A search's own scores flatter the trials that they picked."""
        standings = self.scored_on(task)
        return [x for x in standings if x.group.settings.get(STAGE) == CONFIRMATION] or standings

    def rank(self, standing: Standing) -> int | None:
        """Its place on its own task. Equal scores share a place."""
        if not (own := standing.iqm):
            return None
        others = [each.iqm.value for each in self.scored_on(standing.group.task) if each.iqm]
        return 1 + sum(self.metric.sign * (value - own.value) > 0 for value in others)

    def drawn_runs(self, group: Group, key: Key) -> list[Run]:
        """Those behind a group's line. One that ended early would cut the line short for all."""
        having = [run for run in group.runs if key in self.recorded[run].curves]
        return [run for run in having if run.state == "finished"] or having

    def band(
        self, group: Group, key: Key, against: str, limit: int = curves.TREND_POINTS
    ) -> curves.Band | None:
        trends = [self.recorded[run].curves[key].trend for run in self.drawn_runs(group, key)]
        return curves.band(trends, against, limit)

    @functools.cached_property
    def overall(self) -> list[Overall]:
        """The methods that have scores on every task that has any, best first."""
        by_method = collections.defaultdict(list)
        tasks = [standings for task in self.tasks if (standings := self.scored_on(task))]
        for standings in tasks:
            everyone = np.concatenate([each.scores for each in standings])
            worst, best = (everyone.min(), everyone.max())[:: self.metric.sign]
            for each in standings:
                by_method[each.group.method].append(statistics.normalised(each.scores, worst, best))
        complete = {method: own for method, own in by_method.items() if len(own) == len(tasks)}
        found = [Overall(m, own, statistics.pooled_iqm(own)) for m, own in complete.items()]
        return sorted(found, key=lambda entry: -entry.iqm.value)

    @property
    def has_several_tasks(self) -> bool:
        """Whether there is something to say over tasks."""
        return len(self.overall) > 1 and len(self.overall[0].scores) > 1

    @functools.cached_property
    def improvements(self) -> dict[str, Estimate]:
        """The probability that the leading method improves on each other one."""
        return {
            other.method: statistics.probability_of_improvement(
                self.overall[0].scores, other.scores, len(self.overall) - 1
            )
            for other in self.overall[1:]
        }

    def _standing(self, group: Group) -> Standing:
        by_run = {run: self.score(run) for run in group.runs}
        scores = np.array([score for score in by_run.values() if score is not None])
        left_out = collections.Counter(
            "unscored" if run.state == "finished" else run.state
            for run, score in by_run.items()
            if score is None
        )
        iqm = statistics.pooled_iqm([scores]) if len(scores) else None
        return Standing(group, scores, iqm, dict(left_out))


def compare(
    folders: Sequence[Path], metric: str | None = None, labels: Labels | None = None
) -> Comparison:
    runs = find_runs(folders)
    recorded = dict(zip(runs, readers.read_all([run.path for run in runs]), strict=True))
    if metric:
        keys = dict.fromkeys(key for each in recorded.values() for key in each.curves)
        chosen = _find_metric(metric, keys)
    else:
        chosen = Metric.shared_by(run.settings["best_by"] for run in runs)
    return Comparison(runs, recorded, chosen, labels or {})


def _find_metric(text: str, keys: Collection[Key]) -> Metric:
    """Takes a field of the evaluator, one that only one other source has, or SOURCE/FIELD."""
    metric = Metric.of_evaluator(text)
    if metric.key in keys or not keys:
        return metric
    found = [key for key in keys if metric.field in (key[1], "/".join(key))]
    if len(found) == 1:
        return Metric(*found[0], metric.sign)
    if found:
        raise UsageError(f"--metric: say which: {listing(map('/'.join, found))}.")
    known = [field if source == "evaluator" else f"{source}/{field}" for source, field in keys]
    raise UsageError(
        f"--metric: no run has recorded '{metric.field}'.{suggestion(metric.field, known)} "
        f"The evaluator has {listing(f for s, f in keys if s == 'evaluator') or 'no records'}."
    )
