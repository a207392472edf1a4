"""What goes into a policy call, and what comes out of it."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from mava_like.batch import Action, Array, Nest, Observations
from mava_like.schedules import steps_of
from mava_like.system import Model

Counts = Mapping[str, float]  # The counter's, by name.
# The name of the one learner in a run without teams. Files, nodes and counts then get no prefix.
LONE = ""
_STEPS_OF = "trainer_steps/"  # Before a team's name, it is the count of that team's updates.
# The rows of a packed context. After the learners' trainer steps come any mapped settings.
EXECUTOR_STEPS, EXECUTOR, FIRST_LEARNER = range(3)


class Query(NamedTuple):
    """All that one policy call needs, besides the weights."""

    carry: Nest
    observation: Observations
    first: Array  # [E]; these environments begin an episode, and their carry starts afresh.
    key_data: Array
    context: Array  # See `pack_context`.
    model: Model | None = None  # For a system that searches.


class Decision(NamedTuple):
    """One learner's answer to a `Query`."""

    actions: dict[str, Action]
    carry: Nest  # The one that the actions were chosen with.
    extras: Nest
    next_carry: Nest


Decisions = dict[str, Decision]  # By learner.


def pack_context(
    counts: Counts, learners: Collection[str] = (LONE,), index: int = 0, executors: int = 1
) -> np.ndarray:
    """Returns the numbers of a `Context` as one array, since each argument slows a compiled call.

    A row holds the two words of a `Count`, or the executor's index and the number of executors.
    """
    steps = steps_of(counts), *(trainer_steps(counts, name) for name in learners)
    rows = [divmod(int(count), 2**32) for count in steps]
    rows.insert(EXECUTOR, (index, executors))
    return np.array(rows, np.uint32)


def trainer_steps(counts: Counts, learner: str) -> int:
    return int(counts.get("trainer_steps" if learner == LONE else _STEPS_OF + learner, 0))


def with_trainer_steps(counts: Counts, steps: Mapping[str, float]) -> dict[str, float]:
    """Sets each learner's trainer steps, and their sum."""
    of_teams = {_STEPS_OF + name: count for name, count in steps.items() if name != LONE}
    return {**counts, **of_teams, "trainer_steps": sum(steps.values())}


def counts_of_learner(counts: Counts, learner: str) -> dict[str, float]:
    """Returns the counts as they would be if this learner trained alone."""
    shared = {name: count for name, count in counts.items() if not name.startswith(_STEPS_OF)}
    return shared | {"trainer_steps": trainer_steps(counts, learner)}
