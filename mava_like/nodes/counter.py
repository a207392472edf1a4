"""The counts of a whole run, and the limits that end it."""

import math

from mava_like.errors import FatalError
from mava_like.graph import runtime
from mava_like.rollout.query import Counts

COUNT_NAMES = (
    "executor_steps",
    "executor_episodes",
    "trainer_steps",
    "trainer_walltime",
    "evaluator_steps",
    "evaluator_episodes",
    "get_variables_calls",
)


def reached_limit(counts: Counts, limits: Counts) -> str | None:
    for name, limit in limits.items():
        if counts.get(name, 0) >= limit:
            return f"{name} reached {limit:,.10g}"
    return None


def rest_at_limit(counts: Counts, limits: Counts) -> None:
    """Does no more work past a limit, while the counter's stop is on its way."""
    if reached_limit(counts, limits):
        runtime.sleep(math.inf)


class Counter:
    """Adds up named counts, and stops the program when one reaches its limit."""

    def __init__(self, limits: Counts | None = None) -> None:
        self._limits = dict(limits or {})
        self._counts: dict[str, float] = dict.fromkeys(COUNT_NAMES, 0)
        self._totals: dict[str, Counts] = {}

    def increment(self, **amounts: float) -> dict[str, float]:
        """Adds to counts, and returns all of them. This makes it a parent for Acme's `Counter`."""
        for name, amount in amounts.items():
            number = amount.item() if hasattr(amount, "item") else amount
            if not math.isfinite(count := self._counts.get(name, 0) + number):
                raise FatalError(f"The count '{name}' became NaN or infinite.")
            self._counts[name] = count
        counts = self.get_counts()
        runtime.show_status(counts=counts)
        if reason := reached_limit(counts, self._limits):
            runtime.stop_program(reason)
        return counts

    def set_totals(self, source: str, totals: Counts) -> dict[str, float]:
        """Takes all that `source` has counted so far, so a call that arrives twice counts once."""
        before, self._totals[source] = self._totals.get(source, {}), dict(totals)
        return self.increment(**{name: n - before.get(name, 0) for name, n in totals.items()})

    def get_counts(self) -> dict[str, float]:
        return dict(self._counts)

    def wait_for_progress(self, steps: float) -> bool:
        """Whether executor and trainer steps together have reached `steps`. Holds on a moment."""
        counts = self._counts
        return runtime.hold_call(
            lambda: counts["executor_steps"] + counts["trainer_steps"] >= steps
        )


class CounterClient:
    """One node's share of the counts. A restarted node gets a new share."""

    def __init__(self, counter: Counter) -> None:
        node = runtime.current()
        self._counter = counter
        self._name = f"{node.name}#{node.incarnation}"
        self._totals: dict[str, float] = {}

    def add(self, **amounts: float) -> dict[str, float]:
        """Adds to the counts, and returns those of the whole run."""
        for name, amount in amounts.items():
            self._totals[name] = self._totals.get(name, 0) + amount
        return self._counter.set_totals(self._name, self._totals)
