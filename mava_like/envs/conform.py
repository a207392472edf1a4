"""Brings what an environment returns into the shape and type that it declared, or says why not.

A value may be a Python number, a list, or a NumPy, JAX or PyTorch array, with or without spare axes.
`field` names it in messages. `xp` is `numpy`, or `jax.numpy` inside a traced function.
"""

import contextlib
import dataclasses
import inspect
import math
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from mava_like.errors import EnvironmentFault, listing

_NUMERIC = "biuf"
ANSWERS = {
    "reset": ("observation", "info"),
    "step": ("observation", "reward", "terminated", "truncated", "info"),
}


class Rows(list[Any]):
    """One value for each copy of an environment, not yet stacked."""


def answer(value: Any, method: str) -> Any:
    """Checks that `reset` or `step` returned as many parts as Gymnasium and PettingZoo define."""
    parts = ANSWERS[method]
    if isinstance(value, tuple | list) and len(value) == len(parts):
        return value
    came = f"{len(value)} values" if isinstance(value, tuple) else f"a {type(value).__name__}"
    raise EnvironmentFault(f"{method}() must return ({', '.join(parts)}), but it returned {came}.")


def checked_reset(env: Any, seed: int | None) -> Any:
    """Returns `(observation, info)`. It passes no options, since many environments take none."""
    return answer(seeded_reset(env, seed), "reset")


def seeded_reset(env: Any, seed: int | None) -> Any:
    try:
        return env.reset(seed=seed)
    except TypeError:
        try:
            inspect.signature(env.reset).bind(seed=seed)
        except TypeError:
            raise EnvironmentFault("reset() must take `seed`, as in Gymnasium.") from None
        raise


def reset_needs_key(env: Any) -> bool:
    """Whether `reset` has a required argument, as only the APIs in JAX do."""
    try:
        parameters = inspect.signature(env.reset).parameters.values()
    except (AttributeError, TypeError, ValueError):
        return False
    required = (p for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD)
    return any(parameter.name not in ("seed", "options") for parameter in required)


def close(env: Any) -> None:
    """An environment that does not inherit from its API's class may have no such method."""
    if hasattr(env, "close"):
        env.close()


def mapping(value: Any, field: str) -> Mapping[Any, Any]:
    if type(value) is dict or isinstance(value, Mapping):
        return value
    is_empty = isinstance(value, list | tuple) and all(isinstance(x, dict) and not x for x in value)
    if value is None or is_empty:
        return {}
    raise EnvironmentFault(f"The {field} must be a dict, but it is {reprlib.repr(value)}.")


def entry(value: Any, key: Any, field: str) -> Any:
    if type(value) is Rows:
        return Rows(entry(row, key, field) for row in value)
    try:
        return value[key]
    except (LookupError, TypeError):
        if dataclasses.is_dataclass(value) and hasattr(value, str(key)):
            return getattr(value, key)
        came = (
            f"It has {listing(value)}" if isinstance(value, Mapping) else f"It is {_shown(value)}"
        )
        raise EnvironmentFault(
            f"The {field} has no entry {key!r}, but its space has. {came}."
        ) from None


def at_path(value: Any, path: tuple[Any, ...], field: str) -> Any:
    for key in path:
        value = entry(value, key, field)
    return value


def rows(value: Any, count: int, shape: tuple[int, ...], field: str, xp: Any = np) -> Any:
    """Returns `[count, *shape]` numbers. With a count of 1, the first axis may be missing."""
    if type(value) is Rows:
        with contextlib.suppress(ValueError, TypeError, RuntimeError):
            stacked = np.array(value)
            if stacked.shape[1:] == shape and stacked.dtype.kind in _NUMERIC:
                return stacked
        return np.concatenate([rows(row, 1, shape, field) for row in value])
    if type(value) is not np.ndarray or value.dtype.kind not in _NUMERIC:
        value = numbers(value, field, xp)
    wanted = count, *shape
    if value.shape == wanted:
        return value
    if (count == 1 and value.shape == shape) or _only_differ_in_axes(value.shape, wanted):
        return value.reshape(wanted)
    declared = wanted if count > 1 else shape
    raise EnvironmentFault(f"The {field} has the shape {value.shape}, but it must have {declared}.")


def each(value: Any, count: int, field: str) -> np.ndarray:
    """Returns a number for each of `count` copies or agents. A single one stands for all."""
    if type(value) is np.ndarray and value.shape == (count,) and value.dtype.kind in _NUMERIC:
        return value
    if type(value) is not Rows and (value := numbers(value, field)).size == 1:
        return np.full(count, value.item())
    return rows(value, count, (), field)


def number(value: Any, field: str) -> float:
    return value if isinstance(value, float | int) else rows(value, 1, (), field).item()


def flag(value: Any, field: str) -> bool:
    return value is True or (
        value is not False and value is not None and bool(number(value, field))
    )


def flags(value: Any, count: int, field: str) -> np.ndarray:
    return each(False if value is None else value, count, field).astype(bool, copy=False)


def numbers(value: Any, field: str, xp: Any = np) -> Any:
    """Returns an array of whatever shape the value has."""
    if xp is not np:
        return xp.asarray(value)
    with contextlib.suppress(ValueError, TypeError, EnvironmentFault):
        array = _as_array(value)
        if array.dtype.kind in _NUMERIC:
            return array
        if array.dtype.kind == "V":  # Such as bfloat16.
            return array.astype(np.float32)
    raise EnvironmentFault(f"The {field} must hold numbers, but it is {_shown(value)}.")


def _as_array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):  # PyTorch converts nothing that has a gradient or is on a GPU.
        value = value.detach().cpu()
        try:
            return np.asarray(value)
        except TypeError:  # Nor a type that NumPy lacks.
            return np.asarray(value.tolist())
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    if isinstance(value, list | tuple) and not all(isinstance(x, float | int) for x in value):
        return np.asarray([np.squeeze(numbers(item, "")) for item in value])
    return np.asarray(value)


def _only_differ_in_axes(came: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """Spare axes and flattened ends are harmless. Axes in another order would scramble the values."""
    first, second = ([size for size in shape if size != 1] for shape in (came, wanted))
    while first and second and first[0] == second[0]:
        del first[0], second[0]
    return math.prod(came) == math.prod(wanted) and min(len(first), len(second)) <= 1


def _shown(value: Any) -> str:
    return " ".join(reprlib.repr(value).split())
