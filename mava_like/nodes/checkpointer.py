"""The checkpointer node."""

import dataclasses
import hashlib
import json
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mava_like.errors import FatalError, UsageError
from mava_like.graph import runtime
from mava_like.nodes.counter import Counter
from mava_like.nodes.metrics import Metrics
from mava_like.nodes.saved_replay import SavedReplay, fitting_parts
from mava_like.replay.saved import Part
from mava_like.replay.table import TableSpec
from mava_like.rollout.query import Counts, with_trainer_steps
from mava_like.runs import history
from mava_like.runs.arrays import Arrays, joined, under
from mava_like.runs.checkpoints import (
    ENVIRONMENTS,
    OPPONENTS,
    POLICY,
    STATE,
    CheckpointFolder,
    next_multiple,
)
from mava_like.runs.folder import read_config
from mava_like.runs.past_policies import PastPolicies
from mava_like.runs.ranking import Ranking
from mava_like.schedules import steps_of

_LOG = logging.getLogger(__name__)

# These say where and for how long a run trains. A change of one leaves it the same experiment.
_INCIDENTAL = (
    "run_dir",
    "launcher",
    "ray_address",
    "max_steps",
    "max_updates",
    "max_seconds",
    "limits",
)


class _Handed(NamedTuple):
    state: Arrays
    policy: Arrays
    trainer_steps: int


class _Work(NamedTuple):
    executor_steps: float
    trainer_steps: float


_NO_WORK = _Work(-1, -1)  # Below that of any checkpoint.


@dataclasses.dataclass(eq=False)
class Checkpointer:
    """Writes the run's checkpoints, and restores the other nodes from the last.

    It restores the counter, the metrics and replay before it answers its first call. The trainer waits
    for that answer and the others wait for the trainer's weights, so no node ever works from a state
    that is half restored.

    With teams, each trainer hands in its own part, and nothing is written until all have.
    """

    directory: Path
    counter: Counter
    metrics: Metrics
    keep: int
    replays: Sequence[SavedReplay] = ()  # Those that are to be saved too.
    snapshot_interval: int | None = None
    best_by: str = "mean_return"
    teams: Sequence[str] = ("",)
    pool: PastPolicies | None = None

    def __post_init__(self) -> None:
        self._folder = CheckpointFolder(self.directory)
        self._handed: dict[str, _Handed] = {}
        self._last: dict[str, _Handed] = {}
        self._snapshots: dict[float, dict[str, tuple[Arrays, float]]] = {}
        self._unread_replay: dict[str, Iterator[Part]] = {}
        self._folder.discard_ahead()
        self._restored = self._folder.latest()
        self._folder.set_aside_after(self._restored)
        info = self._restored.info if self._restored else {}
        self._settings = _digest_of_settings(self.directory.parent)
        self._folder.set_aside_lost(info.get("counts"), self._settings)
        self._folder.protect_replay()
        best, self._ranking = self._folder.best(), Ranking(self.best_by)
        is_real = best and math.isfinite(self._ranking.score_of(best.info))
        self._best, self._best_has_failed = best.info if best and is_real else None, False
        self._saved_work = self._restored_work = _work(info["counts"]) if info else _NO_WORK
        steps = steps_of(info["counts"]) if info else 0
        self._next_snapshot = dict.fromkeys(
            self.teams, next_multiple(steps, self.snapshot_interval)
        )
        self.metrics.rewind(info.get("metrics_bytes", 0), info.get("seconds", 0.0))
        if self._restored:
            if self._restored.lacks_replay:
                _LOG.warning("The saved replay is missing or another user's, so it is refilled.")
            for replay in self.replays:
                replay.restore(self._restored)
            if self.pool and self._restored.parts(OPPONENTS):
                self.pool.restore(self._restored.read(OPPONENTS))
            self.counter.set_totals("checkpoint", info["counts"])

    def restored_state(self, team: str = "") -> Arrays | None:
        return under(self._restored.read(STATE), team) if self._restored else None

    def restored_environments(self) -> Arrays | None:
        has_them = self._restored and self._restored.parts(ENVIRONMENTS)
        return self._restored.read(ENVIRONMENTS) if self._restored and has_them else None

    def next_replay_part(self, learner: str, table: TableSpec) -> Part | None:
        """Gives the compiled loop a learner's saved replay, one part a call, and then None."""
        if self._restored and learner not in self._unread_replay:
            self._unread_replay[learner] = fitting_parts(self._restored, learner, table)
        return next(self._unread_replay.get(learner, iter(())), None)

    def hold_part(self, name: str, part: Arrays) -> None:
        """Takes the compiled loop's environments or a part of its replay, for the next checkpoint."""
        self._folder.write_ahead(name, part)

    def save(self, state: Arrays, policy: Arrays, trainer_steps: int, team: str = "") -> None:
        """Writes a checkpoint now. If that fails, training goes on and the next may succeed."""
        if self._last:  # The parts that wait here may be out of date by now.
            return
        self._handed[team] = _Handed(state, policy, trainer_steps)
        if len(self._handed) == len(self.teams):
            handed, self._handed = self._handed, {}
            try:
                self._write(handed, unless_at=self._saved_work)
            except OSError as error:
                _LOG.warning("Could not write a checkpoint, so the one before stands: %s", error)

    def is_collecting(self) -> bool:
        """Whether a team has handed in its part, and waits for those of the others."""
        return bool(self._handed)

    def has_saved(self, team: str) -> bool:
        """Once a team has stopped, no other waits for it: the last checkpoint takes them all."""
        return runtime.hold_call(lambda: team not in self._handed or bool(self._last))

    def keep_for_last(
        self, state: Arrays, policy: Arrays, trainer_steps: int, team: str = ""
    ) -> None:
        """Holds the trainer's final state until `close`, when the counts are final too."""
        self._last[team] = _Handed(state, policy, trainer_steps)

    def keep_snapshot(self, policy: Arrays, counts: Counts, team: str = "") -> None:
        """Keeps the policy for good, for each multiple of the interval that these counts passed."""
        while (step := self._next_snapshot[team]) <= steps_of(counts):
            self._next_snapshot[team] = next_multiple(step, self.snapshot_interval)
            parts = self._snapshots.setdefault(step, {})
            parts[team] = policy, counts["trainer_steps"]
            if len(parts) == len(self.teams):
                self._write_snapshot(step, self._snapshots.pop(step), counts)

    def offer_best(
        self, policy: Arrays, counts: Counts, mean_return: float, score: float | None = None
    ) -> None:
        """`score` is the field of `best_by`, if that is not the return."""
        info: dict[str, Any] = {"counts": dict(counts), "mean_return": mean_return}
        info |= {"settings": self._settings} | ({} if score is None else {"score": score})
        for field, value in ("mean_return", mean_return), (self._ranking.field, score or 0):
            if not math.isfinite(value):
                raise FatalError(f"The evaluation's {field} became NaN or infinite.")
        merit, score_of = self._ranking.merit, self._ranking.score_of
        if self._best and merit(score_of(info)) < merit(score_of(self._best)):
            return
        try:
            self._folder.write_best(policy, info, self._saved_work.trainer_steps)
            self._best, self._best_has_failed = info, False
        except OSError as error:
            if not self._best_has_failed:  # Evaluations can come many times a second.
                _LOG.warning("Could not write the best checkpoint: %s", error)
            self._best_has_failed = True

    def close(self) -> dict[str, float] | None:
        try:
            if len(self._last) == len(self.teams):
                # A periodic checkpoint of the same steps would lack the last evaluations.
                self._write(self._last, unless_at=self._restored_work)
        except OSError as error:
            raise FatalError(f"Could not write the last checkpoint: {error}") from error
        finally:
            self._folder.discard_ahead()
        return best_result(self._best) if self._best else None

    def _write(self, handed: Mapping[str, _Handed], unless_at: _Work) -> None:
        # The metrics come first, so that no record before this point has higher counts.
        metrics_bytes, seconds = self.metrics.position()
        steps = {team: each.trainer_steps for team, each in handed.items()}
        counts = with_trainer_steps(self.counter.get_counts(), steps)
        self._fill_in_snapshots(handed, counts)
        if _work(counts) == unless_at:
            self._folder.discard_ahead()
            return
        info = {"counts": counts, "metrics_bytes": metrics_bytes, "seconds": seconds}
        self._folder.write(self._parts(handed), info, self.keep)
        self._saved_work = _work(counts)
        self._folder.drop_beaten_bests(counts["trainer_steps"])
        _LOG.debug("Wrote a checkpoint at %s", counts)

    def _fill_in_snapshots(self, handed: Mapping[str, _Handed], counts: Counts) -> None:
        """Writes those that are due, since their steps would not come again after a resume.

        They stay due. The trainers' next weights replace them, as if no checkpoint had come between.
        """
        parts = {team: (each.policy, each.trainer_steps) for team, each in handed.items()}
        step = min(self._next_snapshot.values())
        while step <= steps_of(counts):
            self._write_snapshot(step, parts | self._snapshots.get(step, {}), counts)
            step = next_multiple(step, self.snapshot_interval)

    def _write_snapshot(
        self, step: float, parts: Mapping[str, tuple[Arrays, float]], counts: Counts
    ) -> None:
        """Takes each team's policy and trainer steps."""
        policies = joined({team: policy for team, (policy, _) in parts.items()})
        counts = with_trainer_steps(counts, {team: steps for team, (_, steps) in parts.items()})
        try:
            self._folder.write_snapshot(int(step), policies, {"counts": counts})
        except OSError as error:
            _LOG.warning("Could not write the snapshot of step %d: %s", step, error)

    def _parts(self, handed: Mapping[str, _Handed]) -> Iterator[tuple[str, Arrays]]:
        yield STATE, joined({team: each.state for team, each in handed.items()})
        yield POLICY, joined({team: each.policy for team, each in handed.items()})
        if self.pool:
            yield OPPONENTS, self.pool.export()
        for replay in self.replays:
            yield from replay.parts()


def best_result(info: dict[str, Any]) -> dict[str, float]:
    """What a launch's result says of the best checkpoint."""
    return {"best_return": info["mean_return"]} | (
        {"best_score": info["score"]} if "score" in info else {}
    )


def _work(counts: Counts) -> _Work:
    return _Work(counts["executor_steps"], counts["trainer_steps"])


def _digest_of_settings(run_dir: Path) -> str | None:
    """Tells a best from one that an attempt with other settings, or other code, has left."""
    try:
        config = read_config(run_dir)
    except UsageError:  # A program of the user's own may have no run folder.
        return None
    if config is None:
        return None
    text = json.dumps(history.settings_in(config) | dict.fromkeys(_INCIDENTAL), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()
