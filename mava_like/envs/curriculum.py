"""Attributes of the training environments that follow a schedule, and change between episodes."""

import contextlib
import dataclasses
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mava_like.envs import conform
from mava_like.envs.wrappers import defines, layers
from mava_like.errors import UsageError, listing, suggestion
from mava_like.schedules import Schedule


@dataclasses.dataclass
class Curriculum:
    """The schedules, and how far the run is as this process knows it."""

    schedules: Mapping[str, Schedule]
    integers: frozenset[str]  # The attributes that are rounded.
    steps: float = 0

    @classmethod
    def of(cls, env: Any, schedules: Mapping[str, Schedule]) -> "Curriculum":
        """Refuses names that the environment has no number under."""
        values = {name: _read(env, name) for name in schedules}
        integers = (name for name, x in values.items() if np.asarray(x).dtype.kind in "iu")
        return cls(schedules, frozenset(integers))

    def at(self, steps: Any, xp: Any) -> dict[str, Any]:
        values = {n: each.at(steps, xp) for n, each in self.schedules.items()}
        return values | {name: xp.round(values[name]).astype(xp.int32) for name in self.integers}

    def now(self) -> dict[str, float]:
        return {name: value.item() for name, value in self.at(self.steps, np).items()}


class ScheduledEnv:
    """Stands in for an environment in Python, and sets its attributes before each episode."""

    def __init__(self, make: Callable[..., Any], curriculum: Curriculum, **options: Any) -> None:
        self._env, self._curriculum = make(**options), curriculum

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def reset(self, **arguments: Any) -> Any:
        for name, value in self._curriculum.now().items():
            _write(self._env, name, value)
        return self._env.reset(**arguments)


class ScheduledVectorEnv(ScheduledEnv):
    """The same for copies that reset by themselves. Where they share an attribute, any end sets it."""

    def reset(self, **arguments: Any) -> Any:
        self._set(arguments.get("options", {}).get("reset_mask", np.ones(self.num_envs, bool)))
        return self._env.reset(**arguments)

    def step(self, actions: Any) -> Any:
        answer = conform.answer(self._env.step(actions), "step")
        flags = (conform.numbers(False if x is None else x, "end flag") for x in answer[2:4])
        if (ended := np.logical_or(*(x.T for x in flags))).any():
            self._set(ended if ended.shape == (self.num_envs,) else np.ones(self.num_envs, bool))
        return answer

    def _set(self, due: np.ndarray) -> None:
        copies = _separate_copies(self._env)
        for name, value in self._curriculum.now().items():
            if copies is None:
                _write(self._env, name, value)
            else:
                copies.set_attr(name, np.where(due, value, copies.get_attr(name)).tolist())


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
