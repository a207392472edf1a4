"""Gymnasium spaces for environments in JAX, from what they declare and what they return."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from mava_like.batch import Nest
from mava_like.envs.spaces import box_like
from mava_like.errors import EnvironmentFault


def measured(shapes: Nest, declared: Any = None) -> spaces.Space[Any]:
    """Returns the space of traced arrays. Declared shapes are often wrong, so these decide."""
    if dataclasses.is_dataclass(shapes) and not isinstance(shapes, Mapping):
        shapes = {path[0].name: part for path, part in _children(shapes)}
    if isinstance(shapes, Mapping):
        known = declared.spaces if isinstance(declared, spaces.Dict) else {}
        return spaces.Dict({key: measured(part, known.get(key)) for key, part in shapes.items()})
    if isinstance(shapes, tuple | list):
        fits = isinstance(declared, spaces.Tuple) and len(declared) == len(shapes)
        return spaces.Tuple(map(measured, shapes, declared if fits else [None] * len(shapes)))
    if not hasattr(shapes, "shape"):
        raise EnvironmentFault(
            f"An observation must be arrays, alone or in dicts, tuples and dataclasses, "
            f"not a {type(shapes).__name__}."
        )
    if declared is not None and declared.shape == shapes.shape:
        return declared
    return box_like(shapes.shape, shapes.dtype)


def from_gymnax_space(space: Any) -> spaces.Space[Any]:
    """JaxMARL's spaces are gymnax's, with one more."""
    if isinstance(space, spaces.Space):
        return space
    if isinstance(parts := getattr(space, "spaces", space), Mapping):
        return spaces.Dict({key: from_gymnax_space(part) for key, part in parts.items()})
    if isinstance(parts, tuple | list):
        return spaces.Tuple(map(from_gymnax_space, parts))
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    if hasattr(space, "num_categories"):
        return spaces.MultiDiscrete(np.asarray(space.num_categories))
    return box(space.low, space.high, space.shape, space.dtype)


def box(low: Any, high: Any, shape: Any, dtype: Any) -> spaces.Box:
    shape = tuple(map(int, np.ravel(shape)))
    dtype = np.uint8 if np.dtype(dtype) == np.uint8 else np.float32
    bounds = (np.clip(bound, 0, 255) if dtype is np.uint8 else bound for bound in (low, high))
    low, high = (np.broadcast_to(np.asarray(bound, dtype), shape) for bound in bounds)
    return spaces.Box(low, high, shape, dtype)


def action_space_of(space: Any) -> spaces.Space[Any]:
    """As `from_gymnax_space`, but a Box of integers gets integers."""
    converted = from_gymnax_space(space)
    if isinstance(converted, spaces.Box) and np.dtype(space.dtype).kind == "i":
        return spaces.Box(converted.low, converted.high, converted.shape, np.int32)
    return converted


def _children(node: Any) -> Any:
    """The fields of a dataclass that hold arrays, each with its path."""
    children = jax.tree.leaves_with_path(node, is_leaf=lambda part: part is not node)
    if not all(path and hasattr(path[0], "name") for path, _ in children):
        raise EnvironmentFault(
            f"The observation's {type(node).__name__} must be a dataclass that JAX knows by its "
            "fields, such as a flax.struct.dataclass."
        )
    return [(path, part) for path, part in children if part is not None]
