"""Cuts the steps of a batch of environments into whole episodes."""

import collections
from collections.abc import Callable

import numpy as np
import tree

from mava_like.batch import Array, Nest
from mava_like.datasets.episodes import Episode
from mava_like.envs.step import Step, TeamObservation, select_rows

_STEPS_AT_A_TIME = 32  # Cutting after each single step would cost more than the play.


class EpisodeCutter:
    """Gives each few finished episodes to `write`. `close` gives the last."""

    def __init__(self, write: Callable[[list[Episode]], None]) -> None:
        self._write, self._stretches = write, list[Nest]()
        self._open = collections.defaultdict[int, list[Nest]](list)  # By environment.

    def add(self, before: TeamObservation, step: Step, is_counted: Array, is_end: Array) -> None:
        """All arrays are `[steps, E, ...]`. The counted steps of each environment make whole episodes."""
        fields = step.actions, step.reward, step.discount, step.acted, step.left or {}
        self._stretches.append((is_counted, is_end, before, _following(step), fields))
        if sum(len(each[0]) for each in self._stretches) >= _STEPS_AT_A_TIME:
            self.close()

    def close(self) -> None:
        stretches, self._stretches, finished = self._stretches, [], []
        if not stretches:
            return
        is_counted, is_end, *rest = _joined(stretches)
        for env in np.flatnonzero(is_counted.any(axis=0)):
            steps = np.flatnonzero(is_counted[:, env])
            for own in filter(len, np.split(steps, np.flatnonzero(is_end[steps, env]) + 1)):
                before, *piece = tree.map_structure(lambda x, at=(own, env): x[at], rest)
                first = tree.map_structure(lambda x: x[:1].copy(), before)
                self._open[env].append([first, *piece])
                if is_end[own[-1], env]:
                    finished.append(_episode(self._open.pop(env)))
        self._write(finished)


def _following(step: Step) -> TeamObservation:
    """What followed each step in its own episode. In a turn-based game, with the views of those who left."""
    if step.final is None:
        return step.observed
    following = select_rows(step.last, step.final, step.observed)
    for name, left in (step.left or {}).items():
        own = following.observation[name]
        following.observation[name] = select_rows(left, step.final.observation[name], own)
    return following


def _joined(nests: list[Nest]) -> Nest:
    return tree.map_structure(lambda *parts: np.concatenate(parts), *nests)


def _episode(pieces: list[Nest]) -> Episode:
    observed = _joined([pieces[0][0], *(piece[1] for piece in pieces)])
    action, reward, discount, acted, left = _joined([piece[2] for piece in pieces])
    return Episode(observed, action, reward, discount, acted, left or None)
