"""Reads the numbers that `--log_info` and `--reward_from_info` name out of an environment's `info`."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mava_like.batch import Array
from mava_like.envs import conform
from mava_like.errors import EnvironmentFault, UsageError, listing, suggestion

_LOG = logging.getLogger(__name__)

_REDUCTIONS = "last", "sum", "mean", "max"


class InfoKey(NamedTuple):
    """A key of `info`, and how its values over an episode make one."""

    name: str
    reduction: str


def parse_info_keys(texts: Sequence[str]) -> tuple[InfoKey, ...]:
    keys: dict[str, InfoKey] = {}
    for text in texts:
        name, colon, reduction = (part.strip() for part in str(text).partition(":"))
        key = InfoKey(name, reduction.lower() if colon else "last")
        if not name or key.reduction not in _REDUCTIONS:
            raise UsageError(
                f"--log_info takes KEY, KEY:sum, KEY:mean or KEY:max, but got {text!r}."
                + suggestion(reduction, _REDUCTIONS)
            )
        if keys.setdefault(name, key) != key:
            raise UsageError(f"--log_info names '{name}' twice, and a record has one info/{name}.")
    return tuple(keys.values())


class InfoReader:
    """Gives `[copies, agents, keys]` values, with NaN where none was reported.

    A value stands under its key, for all agents or for each, or in an agent's own dict. A key with
    slashes may lead through nested dicts. The `rewarded` keys come after the `logged` ones.
    """

    def __init__(
        self, logged: Sequence[InfoKey], agents: Sequence[Any], rewarded: Collection[str] = ()
    ) -> None:
        self._names, self._agents = [*(key.name for key in logged), *rewarded], list(agents)
        self._rewarded, self.missing, self._seen = rewarded, set(self._names), set[str]()

    def __bool__(self) -> bool:
        return bool(self._names)

    def read(self, info: Any, count: int, xp: Any = np) -> Array:
        if type(info) is conform.Rows:
            return np.concatenate([self.read(each, 1) for each in info])
        info = conform.mapping(info, "info")
        if self.missing:
            self._seen.update(self._paths(info))
        return xp.stack([self._values(info, name, count, xp) for name in self._names], axis=-1)

    def warn_of_missing(self) -> None:
        """Says once which keys have not come so far."""
        for name in sorted(self.missing):
            _LOG.warning("--log_info: %s", self.describe_missing(name))
        self.missing.clear()

    def describe_missing(self, name: str) -> str:
        return (
            f"'{name}' has not appeared in the environment's info.{suggestion(name, self._seen)} "
            f"The info has held: {listing(sorted(self._seen)) or 'nothing'}."
        )

    def _values(self, info: Mapping[Any, Any], name: str, count: int, xp: Any) -> Array:
        value, is_given = _find(info, name)
        if value is None:
            each = [_find(info.get(agent), name) for agent in self._agents]
        elif isinstance(value, Mapping) and any(agent in value for agent in self._agents):
            each = [_find(value, agent) for agent in self._agents]
        else:
            return self._numbers(value, is_given, name, (count, len(self._agents)), xp)
        return xp.concatenate([self._numbers(*found, name, (count, 1), xp) for found in each], 1)

    def _numbers(self, value: Any, is_given: Any, name: str, shape: Any, xp: Any) -> Array:
        if value is None:
            return xp.full(shape, np.nan, np.float32)
        self.missing.discard(name)
        if getattr(value, "dtype", None) == np.object_:
            value = [np.nan if each is None else each for each in value]
        field = f"info's '{name}'"
        flag = "--reward_from_info" if name in self._rewarded else "--log_info"
        if isinstance(value, Mapping):
            inner = listing(f"{name}/{key}" for key in self._paths(value))
            raise EnvironmentFault(f"The {field} is a dict. {flag} can name one of: {inner}.")
        array = conform.numbers(value, field, xp).astype(np.float32)
        if array.size not in (1, shape[0], shape[0] * shape[1]):
            raise EnvironmentFault(
                f"The {field} has the shape {array.shape}, but {flag} needs one number, or one "
                "for each agent."
            )
        array = array.reshape(min(array.size, shape[0]), -1)
        return xp.where(xp.asarray(is_given).reshape(-1, 1), xp.broadcast_to(array, shape), np.nan)

    def _paths(self, info: Mapping[Any, Any]) -> Iterator[str]:
        for key, value in info.items():
            inner = list(self._paths(value)) if isinstance(value, Mapping) else None
            if key in self._agents:
                yield from inner or ()
            elif not str(key).startswith("_"):
                yield from (f"{key}/{path}" for path in inner) if inner else [str(key)]


def _find(info: Any, name: Any) -> tuple[Any, Any]:
    """Returns the value, and Gymnasium's flags of which copies gave it."""
    if not isinstance(info, Mapping):
        return None, True
    if name in info:
        return info[name], info.get(f"_{name}", True)
    outer, slash, rest = str(name).partition("/")
    return _find(info.get(outer), rest) if slash else (None, True)
