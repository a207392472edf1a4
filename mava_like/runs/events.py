"""What the console is told about a run. It never reads meaning out of a message's wording."""

from typing import NamedTuple


class RunStarted(NamedTuple):
    """What a launch is about to do."""

    name: str
    num_executors: int
    envs_per_executor: int
    replay_size: tuple[int, int] | None  # In sequences and in bytes. A queue has none.
    resumed_at_step: float | None
    max_steps: int | None
    max_seconds: float | None
    best_by: str = "mean_return"  # The field, without its sign.
    dataset: str | None = None  # What it learns from, in words.

    @property
    def unit(self) -> str:
        return "updates" if self.dataset else "steps"


class TargetReached(str):
    """The reason to stop that `--stop_at_return` gives. Resuming needs that flag changed."""
