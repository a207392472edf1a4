"""What goes into a policy call, and what comes out of it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mava_like.batch import Action, Array, Nest, Observations

Counts = Mapping[str, float]  # The counter's, by name.
TEAM_STEPS = "trainer_steps/"  # Before a team's name, it is the count of that team's trainer.
Version = int | dict[str, float]  # Of the weights that acted; with teams, one for each.


class Query(NamedTuple):
    """All that one policy call needs, besides the weights."""

    carry: Nest
    observation: Observations
    first: Array  # [E]; these environments begin an episode, and their carry starts afresh.
    key_data: Array
    context: Array  # See `pack_context`.


class Decision(NamedTuple):
    """The answer to a `Query`."""

    actions: dict[str, Action]
    carry: Nest  # The one that the actions were chosen with.
    extras: Nest
    next_carry: Nest


def pack_context(counts: Counts, index: int = 0, executors: int = 1) -> np.ndarray:
    """Returns the numeric fields of a `Context` as one array, and then each team's trainer steps."""
    steps = counts.get("executor_steps", 0), counts.get("trainer_steps", 0)
    return np.array([*steps, index, executors, *team_steps(counts).values()], np.float32)


def team_steps(counts: Counts) -> dict[str, float]:
    names = sorted(name for name in counts if name.startswith(TEAM_STEPS))
    return {name.removeprefix(TEAM_STEPS): counts[name] for name in names}


def with_team_steps(counts: Counts, steps: Mapping[str, float]) -> dict[str, float]:
    """Sets each team's trainer steps, and their sum. A run without teams has one, named ""."""
    of_teams = {TEAM_STEPS + team: count for team, count in steps.items() if team}
    return {**counts, **of_teams, "trainer_steps": sum(steps.values())}


def counts_of_team(counts: Counts, team: str) -> dict[str, float]:
    """The counts as they would be if this team trained alone."""
    shared = {name: count for name, count in counts.items() if not name.startswith(TEAM_STEPS)}
    return shared | {"trainer_steps": counts.get(TEAM_STEPS + team, 0)} if team else dict(counts)


class ActorState:
    """The recurrent state and the random stream of some environments."""

    def __init__(self, carry: Nest, seed: int = 0) -> None:
        self.carry = carry
        self.reseed(seed)

    def reseed(self, seed: int) -> None:
        self._seed, self._calls = seed, 0

    def query(self, observation: Observations, first: Array, context: Array) -> Query:
        self._calls += 1
        key_data = np.array([self._seed, self._calls % 2**32], np.uint32)
        return Query(self.carry, observation, first, key_data, context)
