"""What is recorded of each episode: its returns, its length, and numbers from its `info`.

An episode's *scores* are a vector with an entry for each of `Scoring.fields`, NaN where it has none.
A record holds each field's mean over the episodes that have it.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mava_like.batch import Array
from mava_like.envs.infos import InfoKey
from mava_like.envs.step import Step


class Running(NamedTuple):
    """What episodes have added up to so far."""

    returns: Array  # [E, agents]
    length: Array  # [E]
    info: Array  # [E, agents, keys]
    reports: Array  # The same; how many values each entry of `info` stands for.
    is_own: Array  # These two are those of a `Match`, and otherwise empty.
    opponent: Array

    def of(self, envs: Array) -> "Running":
        return Running(*(part[envs] for part in self))

    def restarted(self, envs: Array, xp: Any = np) -> "Running":
        sums = (xp.where(envs.reshape(-1, *[1] * (x.ndim - 1)), 0, x) for x in self[:4])
        return Running._make((*sums, *self[4:]))


class ScoreSums(NamedTuple):
    """The scores of some episodes, added up."""

    episodes: Array
    totals: Array  # [fields]
    counts: Array  # [fields]

    @classmethod
    def of(cls, scores: Array, is_counted: Array, xp: Any = np) -> "ScoreSums":
        """Takes `[..., fields]` scores, and a `[...]` mask."""
        has_value = (is_counted[..., None] & ~xp.isnan(scores)).reshape(-1, scores.shape[-1])
        totals = xp.where(has_value, scores.reshape(has_value.shape), 0).sum(axis=0)
        return cls(is_counted.sum(), totals, has_value.sum(axis=0))

    def plus(self, other: "ScoreSums") -> "ScoreSums":
        return ScoreSums(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))


@dataclasses.dataclass(frozen=True)
class Scoring:
    """Pure functions of NumPy or JAX arrays, so that executors and compiled loops score alike."""

    agents: tuple[str, ...]
    info_keys: tuple[InfoKey, ...] = ()
    teams: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    opponents: tuple[str, ...] = ()
    focus: str | None = None

    @property
    def fields(self) -> list[str]:
        of_team = ["total_return", *(f"return/{agent}" for agent in self.agents)]
        return [
            *("mean_return", "episode_length"),
            *(of_team if len(self.agents) > 1 else ()),
            *(f"team/{name}" for name in self.teams),
            *(["win_rate"] if self.opponents else ()),
            *(f"win_rate/{label}" for label in self.opponents),
            *(f"info/{key.name}" for key in self.info_keys),
        ]

    def start(self, num_envs: int, dtype: Any = np.float32) -> Running:
        shape = num_envs, len(self.agents), len(self.info_keys)
        seats = (num_envs, len(self.agents) * bool(self.opponents)), (num_envs, len(self.opponents))
        sums = (np.zeros(each, dtype) for each in (shape[:2], shape[:1], shape, shape))
        return Running(*sums, *(np.zeros(each, bool) for each in seats))

    def no_episodes(self) -> ScoreSums:
        size = len(self.fields)
        return ScoreSums(np.int32(0), np.zeros(size, np.float32), np.zeros(size, np.int32))

    def add(self, running: Running, step: Step, xp: Any = np) -> Running:
        reward, *seats = step.match or (
            xp.concatenate(list(step.reward.values()), 1),
            *running[-2:],
        )
        info, reports = running.info, running.reports
        if self.info_keys:
            now = step.info[..., : len(self.info_keys)]
            is_reported = step.valid[:, None, None] & xp.isfinite(now)
            kinds = np.array([key.reduction for key in self.info_keys])
            merged = xp.where(kinds == "max", xp.maximum(info, now), info + now)
            merged = xp.where((kinds == "last") | (reports == 0), now, merged)
            info, reports = xp.where(is_reported, merged, info), reports + is_reported
        return Running(running.returns + reward, running.length + step.valid, info, reports, *seats)

    def scores(self, running: Running, xp: Any = np) -> Array:
        """Returns `[..., fields]`, for any leading axes."""
        returns, everyone = running.returns, np.ones(len(self.agents), bool)
        played = running.is_own if self.opponents else everyone  # Not by an opponent.
        own = played & np.isin(self.agents, self.teams[self.focus]) if self.focus else played

        def total(among: Array) -> Array:
            return (returns * among).sum(axis=-1, keepdims=True)

        def mean(among: Array) -> Array:
            count = among.sum(axis=-1, keepdims=True)
            return xp.where(count > 0, total(among) / xp.maximum(count, 1), np.nan)

        columns = [mean(own), running.length[..., None]]
        if len(self.agents) > 1:
            columns += [total(own), xp.where(played, returns, np.nan)]
        columns += [mean(played & np.isin(self.agents, each)) for each in self.teams.values()]
        if self.opponents:
            won = win_share(returns, played, xp)[..., None]
            columns += [won, xp.where(running.opponent, won, np.nan)]
        if self.info_keys:
            is_mean = np.array([key.reduction == "mean" for key in self.info_keys])
            by_agent = running.info / xp.where(is_mean, xp.maximum(running.reports, 1), 1)
            reporters = (running.reports > 0).sum(axis=-2)
            columns.append(by_agent.sum(axis=-2) / xp.where(reporters > 0, reporters, np.nan))
        return xp.concatenate(columns, axis=-1)

    def scores_of(self, ended: Sequence[Running]) -> np.ndarray:
        """Returns `[episodes, fields]`, for the episodes of all these together."""
        parts = zip(self.start(0, float), *ended, strict=True)
        return self.scores(Running(*map(np.concatenate, parts)))

    def agent_returns(self, scores: np.ndarray) -> np.ndarray:
        """Picks `[..., agents]` out of `[..., fields]`."""
        first = self.fields.index(f"return/{self.agents[0]}") if len(self.agents) > 1 else 0
        return scores[..., first : first + len(self.agents)]

    def record(self, sums: ScoreSums) -> dict[str, Any]:
        entries = zip(self.fields, sums.totals.tolist(), sums.counts.tolist(), strict=True)
        means = {field: total / count for field, total, count in entries if count}
        return means | {"episodes": int(sums.episodes)}


def win_share(returns: Array, is_own: Array, xp: Any = np) -> Array:
    """The side with the higher return has won, and a draw counts half."""
    ours, theirs = (xp.sum(returns, axis=-1, where=side) for side in (is_own, ~is_own))
    return xp.where(xp.isclose(ours, theirs, rtol=1e-6, atol=0), 0.5, ours > theirs)


class EpisodeTracker:
    """Follows the episodes of a batch of environments in Python, in which nobody has a seat."""

    def __init__(self, scoring: Scoring, num_envs: int) -> None:
        self._scoring = scoring
        self._running = scoring.start(num_envs, float)
        self._ended: list[Running] = []

    def add(self, step: Step) -> None:
        self._running = self._scoring.add(self._running, step)
        if step.last.any():
            self._ended.append(self._running.of(step.last))
            self._running = self._running.restarted(step.last)

    def take(self) -> np.ndarray:
        """Returns the `[episodes, fields]` scores of those that have ended since the last call."""
        ended, self._ended = self._ended, []
        return self._scoring.scores_of(ended)
