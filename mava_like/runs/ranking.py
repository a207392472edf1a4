"""Which evaluation of a run is the best, and which has reached the target."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from mava_like.runs.events import TargetReached

MAX_EPISODES = 1_000_000  # In one evaluation.


class Ranking(NamedTuple):
    """`--best_by`: a field of the evaluator's records, after a `-` if lower is better."""

    text: str = "mean_return"

    @property
    def field(self) -> str:
        return self.text.removeprefix("-")

    def merit(self, score: float | None) -> float:
        """Higher is better. An evaluation that lacks the field is below any other."""
        if score is None:
            return -math.inf
        return -score if self.text.startswith("-") else score

    def score_of(self, checkpoint_info: Mapping[str, float]) -> float:
        return checkpoint_info.get("score", checkpoint_info["mean_return"])

    def reached(self, score: float | None, target: float | None) -> TargetReached | None:
        if target is None or self.merit(score) < self.merit(target):
            return None
        what = " return" if self.field == "mean_return" else f"'s {self.field}"
        return TargetReached(f"the evaluation{what} reached {target:g}")
