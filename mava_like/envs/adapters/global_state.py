"""Finds the global state that an environment in Python offers through `state()`."""

from typing import Any

import numpy as np
from gymnasium import spaces

from mava_like.envs import conform, wrappers
from mava_like.envs.conventions import Conventions
from mava_like.envs.spaces import box_like
from mava_like.errors import EnvironmentFault


def has_state(env: Any) -> bool:
    """Many of Gymnasium's environments have an array of that name, which is not offered."""
    return callable(getattr(wrappers.owner_of(env, "state"), "state", None))


def state_of(env: Any) -> Any:
    """Gymnasium's wrappers pass no method on, so this asks the outermost layer that has one."""
    return wrappers.owner_of(env, "state").state()


def state_space(env: Any, conventions: Conventions) -> Any:
    """Returns None if there is no state. The environment must have been reset."""
    try:
        state = state_of(env)
    except (NotImplementedError, AttributeError, TypeError):
        return None
    declared = getattr(env, "state_space", None)
    if conventions.unbounded_state:
        is_measured = isinstance(state, np.ndarray | list) and np.asarray(state).dtype != np.uint8
        return spaces.Box(-np.inf, np.inf, np.shape(state)) if is_measured else declared
    if state is None or (declared is not None and not isinstance(declared, spaces.Box)):
        return None if state is None else declared
    # Arrays are measured, because many environments declare no `state_space`, or a wrong one.
    try:
        array = conform.numbers(state, "global state")
    except EnvironmentFault:  # Its `state` is something else than a critic's input.
        return declared
    if declared is not None and declared.shape == array.shape:
        return declared
    return box_like(array.shape, array.dtype)


def batched_state_space(env: Any) -> Any:
    """The same for a vector environment, whose state has a row for each copy."""
    if not has_state(env):
        return None
    state = conform.numbers(state_of(env), "global state")
    return box_like(state.shape[1:], state.dtype)
