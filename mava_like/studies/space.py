"""The space of a search or a population: for each name, a range of numbers or a list of choices."""

import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from mava_like.errors import UsageError
from mava_like.experiment.config import Experiment
from mava_like.runs.saved_values import as_json
from mava_like.studies.combinations import (
    Values,
    read_json,
    require_variable,
    saved_value,
    with_values,
)

_EXAMPLE = '{"learning_rate": "log:1e-4:1e-2", "num_epochs": [2, 4, 8]}'
_KINDS = "log", "uniform", "int"


@dataclasses.dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`, drawn evenly, or evenly in their logarithm."""

    low: float
    high: float
    is_log: bool
    is_whole: bool

    @property
    def landmarks(self) -> list[Any]:
        """The values that are checked before the search starts."""
        return [int(end) if self.is_whole else end for end in (self.low, self.high)]

    def draw(self, trial: Any, name: str) -> float:
        suggest = trial.suggest_int if self.is_whole else trial.suggest_float
        return suggest(name, *self.landmarks, log=self.is_log)

    def at(self, share: float) -> float:
        """The value so far along the range."""
        if self.is_log:
            return self._inside(self.low * (self.high / self.low) ** share)
        return self._inside(self.low + share * (self.high - self.low))

    def near(self, value: float, random: np.random.Generator) -> float:
        """Multiplies or divides by 1.1 to 1.5. In an even range, moves by 2% to 10% of the range."""
        change, sign = random.uniform(0.1, 0.5), random.choice([-1, 1])
        step = value * ((1 + change) ** sign - 1)
        step = step if self.is_log else sign * change * (self.high - self.low) / 5
        return self._inside(value + (sign * max(abs(step), 1) if self.is_whole else step))

    def _inside(self, value: float) -> float:
        value = float(f"{value:.4g}") if self.is_log and not self.is_whole else value
        value = min(max(value, self.low), self.high)
        return round(value) if self.is_whole else float(value)


@dataclasses.dataclass(frozen=True)
class Choices:
    """Any values that the setting takes."""

    landmarks: list[Any]

    def draw(self, trial: Any, name: str) -> Any:
        # Optuna stores only plain values, and not a list of layers' sizes.
        by_text = {json.dumps(saved_value(name, value)): value for value in self.landmarks}
        # A journal keeps the spelling that it began with, so a choice is known by its place.
        trials = trial.study.get_trials(False) if hasattr(trial, "study") else [trial]
        earlier = (
            each.distributions[name].choices for each in trials if name in each.distributions
        )
        texts = list(next(earlier, by_text))
        return list(by_text.values())[texts.index(trial.suggest_categorical(name, texts))]

    def at(self, share: float) -> Any:
        return self.landmarks[int(share * len(self.landmarks))]

    def near(self, value: Any, random: np.random.Generator) -> Any:
        """The same choice, or one beside it in the list."""
        place = as_json(self.landmarks).index(as_json(value)) + random.integers(-1, 2)
        return self.landmarks[min(max(place, 0), len(self.landmarks) - 1)]


Space = dict[str, Range | Choices]


def read_space(given: Any, flag: str = "search") -> Space:
    content = read_json(given, flag, _EXAMPLE)
    if not isinstance(content, Mapping) or not content:
        raise UsageError(f"--{flag} takes JSON such as {_EXAMPLE}, but got {given!r}.")
    if "best_by" in content or "env" in content:
        raise UsageError(f"--{flag} cannot vary env or best_by: the scores could not be compared.")
    return {name: _dimension(name, spelled, flag) for name, spelled in content.items()}


def _dimension(name: str, spelled: Any, flag: str) -> Range | Choices:
    require_variable(name, flag)
    if isinstance(spelled, list | tuple) and spelled:
        return Choices(list(spelled))
    try:
        kind, *ends = str(spelled).split(":")
        low, high = map(float, ends)
    except ValueError:
        kind, low, high = "", 0.0, 0.0
    if kind not in _KINDS or not math.isfinite(high - low):
        raise UsageError(
            f"--{flag}: '{name}' takes log:LOW:HIGH, uniform:LOW:HIGH, int:LOW:HIGH or a list of "
            f"choices, but got {spelled!r}."
        )
    if low >= high or (kind == "log" and low <= 0):
        needed = "0 < LOW < HIGH" if kind == "log" else "LOW < HIGH"
        raise UsageError(f"--{flag}: '{name}' needs {needed}, but got {spelled!r}.")
    if kind == "int" and not (low.is_integer() and high.is_integer()):
        raise UsageError(f"--{flag}: '{name}' needs whole numbers, but got {spelled!r}.")
    return Range(low, high, kind == "log", kind == "int")


def fitted(space: Space, experiment: Experiment) -> Space:
    """Draws whole numbers for the settings that take no others, so that `log:16:256` works for them."""
    first, result = landmarks(space)[0], dict(space)
    for name, each in space.items():
        if isinstance(each, Range) and each.low.is_integer() and each.high.is_integer():
            try:
                with_values(experiment, first | {name: each.low + 0.5})
            except UsageError:
                result[name] = dataclasses.replace(each, is_whole=True)
    return result


def landmarks(space: Space) -> list[Values]:
    """Every choice and each end of every range, with the other names at their first value."""
    first = {name: each.landmarks[0] for name, each in space.items()}
    return [first, *(first | {n: v} for n, each in space.items() for v in each.landmarks[1:])]
