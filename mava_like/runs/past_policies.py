"""A bounded set of a run's earlier policies, with how the learner fares against each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mava_like.runs.arrays import Arrays, under

_RESULTS = "results"
_MIN_GAP, _GAP_SHARE = 2000, 0.05  # Between two policies: steps, and a share of those so far.
_DECAY = 0.5  # Of the results with each new policy, since the learner has changed.


class Pool(NamedTuple):
    """The past policies, in rows. A policy keeps its row, so that episodes keep their opponent."""

    steps: list[int]  # Of each row in use.
    odds: np.ndarray  # [size]
    stacked: Arrays | None  # [size, ...]; None if the caller has these steps already.


class PastPolicies:
    """Policies by the step at which they were taken."""

    def __init__(self, size: int) -> None:
        self._size, self._rows = size, list[int]()
        self._policies: dict[int, Arrays] = {}
        self._results: dict[int, np.ndarray] = {}  # The learner's wins, and the games.

    def add(self, step: int, policy: Arrays) -> int:
        """Takes the policy if one is due, and returns the step from which the next is."""
        if step >= self._next_step():
            self._results = {held: _DECAY * results for held, results in self._results.items()}
            self._policies[step], self._results[step] = policy, np.zeros(2)
            self._thin()
        return self._next_step()

    def exchange(self, known: Sequence[int], results: np.ndarray) -> Pool | None:
        """Notes the learner's wins and games against the `known` steps, and returns the pool if any.

        The odds are (1 - win rate)^2, as in the prioritised self-play of Vinyals et al. (2019).
        """
        if not self._rows:
            return None
        for step, new in zip(known, results, strict=False):
            if step in self._results:
                self._results[step] = self._results[step] + new
        wins, games = np.transpose([self._results[step] for step in self._rows])
        odds = np.zeros(self._size, np.float32)
        odds[: len(wins)] = (1 - (wins + 0.5) / (games + 1)) ** 2 + 1e-3
        if list(known) == self._rows:
            return Pool(list(self._rows), odds, None)
        policies = [self._policies[step] for step in np.resize(self._rows, self._size)]
        stacked = {name: np.stack([each[name] for each in policies]) for name in policies[0]}
        return Pool(list(self._rows), odds, stacked)

    def spread(self) -> list[Arrays]:
        """The oldest policy, the middle one and the newest. None while the pool is empty."""
        policies = list(self._policies.values())
        return [policies[index] for index in (0, len(policies) // 2, -1) if policies]

    def export(self) -> Arrays:
        arrays = {f"{step}/{_RESULTS}": results for step, results in self._results.items()}
        for step, policy in self._policies.items():
            arrays |= {f"{step}/policy/{name}": array for name, array in policy.items()}
        return arrays

    def restore(self, arrays: Arrays) -> None:
        for step in sorted({int(name.partition("/")[0]) for name in arrays}):
            self._policies[step] = under(arrays, f"{step}/policy")
            self._results[step] = arrays[f"{step}/{_RESULTS}"]
        self._thin()

    def _next_step(self) -> int:
        newest = max(self._policies, default=None)
        return 0 if newest is None else newest + max(_MIN_GAP, int(_GAP_SHARE * newest))

    def _thin(self) -> None:
        """Drops the policy whose neighbours are closest, so that the rest still span the run."""
        while len(steps := list(self._policies)) > self._size:
            dropped = steps[1 + int(np.argmin(np.subtract(steps[2:], steps[:-2])))]
            del self._policies[dropped], self._results[dropped]
        new = iter(sorted(self._policies.keys() - set(self._rows)))
        self._rows = [step if step in self._policies else next(new) for step in self._rows]
        self._rows += new
