"""An environment's spaces as a dataset holds them. A team's are a Dict by agent, and all keys are text."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from mava_like.batch import Nest
from mava_like.envs.spaces import NO_BOUND, field_name
from mava_like.envs.team import SINGLE_AGENT, Team


def is_single(team: Team) -> bool:
    return list(team.agent_spaces) == [SINGLE_AGENT]


def joined(team: Team, by_agent: Mapping[Any, Nest]) -> Nest:
    """Returns the agents' values in the dataset's form."""
    return _with_text_keys(by_agent[SINGLE_AGENT] if is_single(team) else by_agent)


def spaces_of(team: Team, change: Callable[[Any], Any] = lambda leaf: leaf) -> tuple[Any, Any]:
    """Returns the dataset's observation space and action space, with `change` applied to each leaf."""

    def stored(space: Any) -> Any:
        if isinstance(space, Mapping):
            return spaces.Dict({str(key): stored(part) for key, part in space.items()})
        return (
            spaces.Tuple(map(stored, space)) if isinstance(space, spaces.Tuple) else change(space)
        )

    def of(field: str) -> Any:
        by_agent = {agent: getattr(own, field) for agent, own in team.agent_spaces.items()}
        return stored(by_agent[SINGLE_AGENT] if is_single(team) else by_agent)

    return of("observation"), of("action")


def with_keys_of(space: Any, value: Nest) -> Nest:
    """Turns a stored value's keys back into those of the environment's space."""
    if isinstance(space, spaces.Dict):
        return {key: with_keys_of(part, value[str(key)]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(with_keys_of, space, value))
    return np.asarray(value)


def differences(found: Any, wanted: Any, name: str, path: tuple[Any, ...] = ()) -> Iterator[str]:
    """Says where the dataset's space is not the environment's. Number types may differ."""
    is_nested = isinstance(wanted, spaces.Dict | spaces.Tuple) and type(found) is type(wanted)
    if is_nested and _keys(found) == _keys(wanted):
        for key in _keys(wanted):
            yield from differences(found[key], wanted[key], name, (*path, key))
    elif is_nested or not _are_alike(found, wanted, needs_bounds=name == "action"):
        yield f"its {field_name(name, path)} is {found}, but the environment's is {wanted}"


def _keys(space: Any) -> list[Any]:
    return sorted(space.spaces) if isinstance(space, spaces.Dict) else list(range(len(space)))


def _are_alike(found: Any, wanted: Any, needs_bounds: bool) -> bool:
    """Suites declare one task's observations with bounds or without, so only two real ones can differ."""
    if type(found) is not type(wanted) or found.shape != wanted.shape:
        return False
    if isinstance(wanted, spaces.Box):
        ours, theirs = (
            np.clip(np.array([x.low, x.high], float), -NO_BOUND, NO_BOUND) for x in (found, wanted)
        )
        is_compared = needs_bounds | (np.maximum(abs(ours), abs(theirs)) < NO_BOUND)
        return bool(np.isclose(ours, theirs, rtol=1e-5)[is_compared].all())
    fields = "n", "nvec", "start"
    return all(np.array_equal(getattr(found, x, 0), getattr(wanted, x, 0)) for x in fields)


def _with_text_keys(value: Nest) -> Nest:
    if isinstance(value, Mapping):
        return {str(key): _with_text_keys(part) for key, part in value.items()}
    return tuple(map(_with_text_keys, value)) if isinstance(value, tuple) else value
