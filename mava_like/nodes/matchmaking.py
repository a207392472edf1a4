"""Draws each training episode's opponent and seat, inside an executor."""

import collections
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from mava_like.batch import Action
from mava_like.compute.learner import from_named_arrays
from mava_like.compute.players import LATEST, PAST, NetworkPlayer
from mava_like.envs.step import EnvBatch
from mava_like.envs.team import Team
from mava_like.nodes.interfaces import PoolHandle
from mava_like.nodes.variables import VariableClient
from mava_like.rollout.contests import Opponent, WithOpponents
from mava_like.rollout.players import MakePlayer
from mava_like.system import System

# Each snapshot in play costs a policy call a step. So episodes that begin at about the same time
# share one draw from the pool, and a new draw waits until few enough are left.
_EPISODES_PER_SNAPSHOT, _MAX_SNAPSHOTS = 8, 3


class _Latest(NetworkPlayer):
    """Follows the learner's published weights."""

    weights: VariableClient

    def act(self, *arguments: Any) -> dict[str, Action]:
        self.weights.update()
        self.params, self.counts = self.weights.value, self.weights.counts
        return super().act(*arguments)


class TrainingMatchmaker:
    """Draws a kind of opponent by its share, and asks the pool for snapshots."""

    def __init__(
        self,
        system: System,
        team: Team,
        shares: Mapping[str, float],
        fixed: Mapping[str, MakePlayer],
        pool: PoolHandle,
        make_weights: Callable[[], VariableClient],
        num_envs: int,
    ) -> None:
        self._labels, self._bounds = list(shares), np.cumsum(list(shares.values()))
        self._pool, self._weights = pool, make_weights()
        latest = _Latest(system, None, {}, "sample", team, num_envs)
        latest.weights = self._weights
        self._blank = NetworkPlayer(system, None, {}, "sample", team, num_envs)
        players = {LATEST: latest, **{label: make(team, num_envs) for label, make in fixed.items()}}
        self._standing = {label: Opponent(label, player) for label, player in players.items()}
        self._snapshots: dict[Opponent, int] = {}  # Those in play, with the newest draw last.
        self._results = collections.defaultdict[int, list[float]](lambda: [0.0, 0.0])
        self._episodes_left = 0

    def reseed(self, seed: int) -> None:
        self._random = np.random.default_rng([seed, 1])
        for opponent in self._standing.values():
            opponent.player.reseed(self._new_seed())

    def draw(self, index: int, in_play: Collection[Opponent]) -> tuple[Opponent, int]:
        kind, seat = self._random.random(2)
        label = self._labels[np.searchsorted(self._bounds, kind * self._bounds[-1], side="right")]
        return self._snapshot(in_play) if label == PAST else self._standing[label], int(seat < 0.5)

    def note_result(self, opponent: Opponent, win_share: float) -> None:
        if opponent in self._snapshots:
            results = self._results[self._snapshots[opponent]]
            results[:] = results[0] + win_share, results[1] + 1

    def _snapshot(self, in_play: Collection[Opponent]) -> Opponent:
        self._episodes_left -= 1
        held = {step: opponent for opponent, step in self._snapshots.items() if opponent in in_play}
        if self._episodes_left < 0 and len(held) < _MAX_SNAPSHOTS:
            step, arrays = self._pool.draw(dict(self._results), list(held))
            if arrays is not None:
                params = from_named_arrays(self._weights.value, arrays)
                held[step] = Opponent(PAST, self._blank.with_weights(params, self._weights.counts))
                held[step].player.reseed(self._new_seed())
            held[step] = held.pop(step)
            self._snapshots = {opponent: each for each, opponent in held.items()}
            self._results.clear()
            self._episodes_left = _EPISODES_PER_SNAPSHOT - 1
        return next(reversed(self._snapshots))

    def _new_seed(self) -> int:
        return int(self._random.integers(2**30))


def with_training_opponents(
    make_matchmaker: Callable[[int], TrainingMatchmaker],
    team: Team,
    labels: tuple[str, ...],
    envs: EnvBatch,
) -> EnvBatch:
    return WithOpponents(team, labels, make_matchmaker(envs.num_envs), envs)
