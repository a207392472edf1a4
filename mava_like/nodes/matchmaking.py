"""Keeps the opponents up to date that a run makes of its own weights."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mava_like.compute.acting import JointPolicy
from mava_like.compute.compilation import to_device
from mava_like.compute.learner import from_named_arrays
from mava_like.compute.players import on_device
from mava_like.graph import runtime
from mava_like.nodes.variables import VariableClient
from mava_like.rollout.game import LATEST, PAST, Game, Roster
from mava_like.rollout.players import Weights
from mava_like.rollout.query import Counts
from mava_like.runs.past_policies import PastPolicies


class PastOpponents:
    """Tells the pool how the games went, and takes its policies and their odds."""

    def __init__(self, pool: PastPolicies | None, game: Game, policy: JointPolicy) -> None:
        self._pool, self._size, self._policy = pool, game.pool_size, policy
        self._steps: list[int] = []
        self._like = policy.param_shapes() if self._size else None  # Tracing is slow, so only once.

    def refreshed(self, roster: Roster, loops: Sequence[Any], counts: Counts) -> Roster:
        """Takes the results out of each loop's `playing`."""
        if not (self._size and (pool := self._pool)):
            return roster
        results = np.zeros((self._size, 2), np.float32)
        for loop in loops:
            results += np.asarray((seating := loop.playing.seating).results)
            cleared = seating._replace(results=np.zeros_like(results))
            loop.playing = loop.playing._replace(seating=cleared)
        self._steps, odds, stacked = runtime.wait_until(lambda: pool.exchange(self._steps, results))
        if stacked is not None:
            self._params = to_device(from_named_arrays(self._like, stacked, is_stacked=True))
        weights = Weights(self._params, self._policy.context(counts))
        return roster.with_weights({PAST: weights})._replace(pool_odds=odds)


class Matchmaker:
    """An executor's `latest` and `past`, which are as fresh as its own policy."""

    def __init__(
        self,
        pool: PastPolicies,
        game: Game,
        policy: JointPolicy,
        make_weights: Callable[[], VariableClient],
    ) -> None:
        self._past, self._policy = PastOpponents(pool, game, policy), policy
        self._weights, self._roster = make_weights(), on_device(game.rosters[0])
        self._calls = math.inf

    def __call__(self, loops: Sequence[Any], calls: float) -> Roster:
        self._calls += calls
        if self._calls >= self._weights.update_period:
            self._weights.update(wait=True)
            counts, self._calls = self._weights.counts, 0
            latest = Weights(self._weights.value, self._policy.context(counts))
            roster = self._roster.with_weights({LATEST: latest})
            self._roster = self._past.refreshed(roster, loops, counts)
        return self._roster
