"""Attributes of the training environments that change between episodes: on a schedule, or at random."""

import contextlib
import dataclasses
import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from mava_like.envs import conform
from mava_like.envs.wrappers import defines, layers
from mava_like.errors import UsageError, listing, suggestion
from mava_like.schedules import Schedule


class Uniform(NamedTuple):
    """A range from which each episode draws."""

    low: float
    high: float


@dataclasses.dataclass
class Curriculum:
    """The schedules and ranges, and how far the run is as this process knows it."""

    schedules: Mapping[str, Schedule]
    ranges: Mapping[str, Uniform]
    integers: frozenset[str]  # The attributes that get whole numbers.
    steps: float = 0

    @classmethod
    def of(cls, env: Any, given: Mapping[str, Schedule | Uniform]) -> "Curriculum":
        """Refuses names that the environment has no number under."""
        schedules = {name: x for name, x in given.items() if isinstance(x, Schedule)}
        ranges = {name: x for name, x in given.items() if isinstance(x, Uniform)}
        integers = {name for name in given if np.asarray(_read(env, name)).dtype.kind in "iu"}
        # A mass that happens to be 1 may still be drawn from 0.5 to 1.5.
        integers -= {name for name, x in ranges.items() if x.low % 1 or x.high % 1}
        return cls(schedules, ranges, frozenset(integers))

    def at(self, steps: Any, xp: Any) -> dict[str, Any]:
        """The values of the schedules."""
        values = {name: each.at(steps, xp) for name, each in self.schedules.items()}
        whole = self.integers.intersection(values)
        return values | {name: xp.round(values[name]).astype(xp.int32) for name in whole}

    def drawn(self, uniform: Any, xp: Any) -> dict[str, Any]:
        """The values of the ranges, given `[ranges, ...]` numbers from 0 to 1."""
        values = {}
        for (name, (low, high)), share in zip(self.ranges.items(), uniform, strict=True):
            if name in self.integers:  # Both ends are as likely as the numbers between.
                values[name] = xp.minimum(low + xp.floor(share * (high - low + 1)), high).astype(
                    xp.int32
                )
            else:
                values[name] = low + share * (high - low)
        return values


class ScheduledEnv:
    """Stands in for an environment in Python, and sets its attributes before each episode."""

    def __init__(self, make: Callable[..., Any], curriculum: Curriculum, **options: Any) -> None:
        self._env, self._curriculum = make(**options), curriculum
        self._random = np.random.default_rng()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def reset(self, **arguments: Any) -> Any:
        if (seed := arguments.get("seed")) is not None:
            self._random = np.random.default_rng([seed, 1])  # Not the environment's own stream.
        self._before_reset(arguments.get("options", {}))
        return self._env.reset(**arguments)

    def _before_reset(self, options: Mapping[str, Any]) -> None:
        for name, value in self._next_values().items():
            _write(self._env, name, value.item())

    def _next_values(self, *shape: int) -> dict[str, Any]:
        curriculum = self._curriculum
        uniform = self._random.random((len(curriculum.ranges), *shape))
        return curriculum.at(curriculum.steps, np) | curriculum.drawn(uniform, np)


class ScheduledVectorEnv(ScheduledEnv):
    """The same for copies that reset by themselves.

    Where they share an attribute, any end sets a scheduled one, and a drawn one becomes an array with
    an entry for each copy.
    """

    def __init__(self, make: Callable[..., Any], curriculum: Curriculum, **options: Any) -> None:
        super().__init__(make, curriculum, **options)
        self._drawn: dict[str, np.ndarray] = {}
        self._has_ended = np.zeros((self.num_envs, 1), bool)  # By copy, and in a team by agent.

    def step(self, actions: Any) -> Any:
        answer = conform.answer(self._env.step(actions), "step")
        for flag in (conform.numbers(False if x is None else x, "end flag") for x in answer[2:4]):
            rows = 1 if flag.size == 1 else self.num_envs
            self._has_ended = self._has_ended | (flag.reshape(rows, -1) != 0)
        if (due := self._has_ended.all(axis=1)).any():
            self._set(due)
        return answer

    def _before_reset(self, options: Mapping[str, Any]) -> None:
        self._set(options.get("reset_mask", np.ones(self.num_envs, bool)))

    def _set(self, due: np.ndarray) -> None:
        copies, self._has_ended[due] = _separate_copies(self._env), False
        for name, value in self._next_values(self.num_envs).items():
            if copies is not None:
                copies.set_attr(name, np.where(due, value, copies.get_attr(name)).tolist())
            elif name in self._curriculum.ranges:
                self._drawn[name] = np.where(due, value, self._drawn.get(name, value))
                _write(self._env, name, self._drawn[name])
            else:
                _write(self._env, name, value.item())


def _read(env: Any, name: str) -> Any:
    value, holders = None, [layer for layer in layers(env) if defines(layer, name)]
    if copies := _separate_copies(env):
        with contextlib.suppress(AttributeError):
            value = copies.get_attr(name)[0]
    elif holders:
        _write(env, name, value := getattr(holders[-1], name))
    if (array := np.asarray(value)).ndim == 0 and array.dtype.kind in "iuf":
        return value
    if value is not None or holders:
        raise UsageError(f"--env_schedule: the environment's '{name}' is {value!r}, not a number.")
    known = {n for x in layers(env) for n, v in vars(x).items() if isinstance(v, numbers.Real)}
    known = {each for each in known if not each.startswith("_")}
    raise UsageError(
        f"--env_schedule: the environment has no attribute '{name}'."
        + (suggestion(name, known) or f" Its numbers are {listing(sorted(known))}.")
    )


def _write(env: Any, name: str, value: Any) -> None:
    """A wrapper may hold a copy of the attribute, or show it as a property that cannot be set."""
    is_set = False
    for layer in layers(env):
        if defines(layer, name):
            with contextlib.suppress(AttributeError):
                object.__setattr__(layer, name, value)
                is_set = True
    if not is_set:
        raise UsageError(f"--env_schedule: the environment's '{name}' cannot be set.")


def _separate_copies(env: Any) -> Any:
    """Returns the one of Gymnasium's vector environments that holds a plain one for each copy."""
    return next((layer for layer in layers(env) if hasattr(type(layer), "set_attr")), None)
