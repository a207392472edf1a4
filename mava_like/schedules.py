"""Numbers that move with a run's steps."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any


@dataclasses.dataclass(frozen=True, repr=False)
class Schedule:
    """Goes from one end to the other, along a line or half a cosine wave, and then stays."""

    text: str  # As the user wrote it, such as linear:3e-4:0.
    ends: tuple[float, float]
    steps: int | None  # None until `ending_at` fills in --max_steps.

    def __repr__(self) -> str:
        return self.text

    def ending_at(self, max_steps: int | None) -> "Schedule":
        return dataclasses.replace(self, steps=self.steps or max_steps)

    def at(self, executor_steps: Any, xp: Any) -> Any:
        share = xp.minimum(executor_steps / float(self.steps or math.inf), 1)
        if self.text.startswith("cosine"):
            share = (1 - xp.cos(math.pi * share)) / 2
        return (1 - share) * self.ends[0] + share * self.ends[1]


def steps_of(counts: Mapping[str, float]) -> float:
    """What schedules, intervals and curves follow: executor steps, or with a dataset alone, updates."""
    return counts.get("executor_steps") or counts.get("trainer_steps", 0)
