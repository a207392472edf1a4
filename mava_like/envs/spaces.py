"""Converts between Gymnasium spaces and the flat arrays that systems see.

`xp` is `numpy`, or `jax.numpy` inside a traced function such as an export.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from mava_like.batch import Action, Image
from mava_like.errors import UsageError

MASK_KEY = "action_mask"

# Anything smaller is left to dense layers.
_MIN_IMAGE_SIDE = 16
_LEAVES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def _leaves(space: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):
            yield from _leaves(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space):
            yield from _leaves(part, (*path, index))
    elif isinstance(space, _LEAVES):
        yield path, space
    else:
        raise UsageError(
            f"--env: the space {space} is not supported. Use Gymnasium's Box, Discrete, "
            "MultiDiscrete or MultiBinary, alone or inside a Dict or Tuple."
        )


def _choices(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """Returns the size and the first value of each part of a discrete space."""
    if isinstance(space, spaces.MultiBinary):
        return np.full(math.prod(space.shape), 2), np.zeros(math.prod(space.shape), int)
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.ravel(sizes).astype(int), np.ravel(space.start).astype(int)


def _is_bytes(space: Any) -> bool:
    return space.dtype == np.uint8 and bool(np.all(getattr(space, "high", 0) == 255))


def _as_image(space: Any, begin: int) -> Image | None:
    """An image is uint8 from 0 to 255: grey, or with its channels or stacked frames at one end."""
    if not _is_bytes(space) or len(space.shape) not in (2, 3):
        return None
    first, second, third = (*space.shape, 1)[:3]
    shape = first, second, third
    channels_first = first < third
    is_large = min(shape[1:] if channels_first else shape[:2]) >= _MIN_IMAGE_SIDE
    return Image(begin, shape, channels_first) if is_large else None


class ObservationCodec:
    """Flattens observations to float32. Discrete parts become one-hot; a mask is left out.

    With `keep_images`, an observation that has any becomes bytes: see `Observation.features`.
    """

    def __init__(self, space: Any, keep_images: bool = False) -> None:
        self.has_mask = isinstance(space, spaces.Dict) and MASK_KEY in space.spaces
        self.images: dict[tuple[Any, ...], Image] = {}
        self._parts: list[tuple[tuple[Any, ...], int, Any, bool]] = []
        self._pixels = floats = 0
        for path, leaf in _leaves(space):
            if path[:1] == (MASK_KEY,):
                continue
            if keep_images and (image := _as_image(leaf, self._pixels)):
                self.images[path], self._pixels = image, image.span.stop
                continue
            width, one_hot = math.prod(leaf.shape), None
            if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
                sizes, starts = _choices(leaf)
                # For each column: the entry that it stands for, and the value that sets it.
                values = np.concatenate(list(map(np.arange, starts, starts + sizes)))
                one_hot = np.repeat(np.arange(width), sizes), values
            self._parts.append((path, width, one_hot, _is_bytes(leaf)))
            floats += len(one_hot[0]) if one_hot else width
        self.size = self._pixels + floats

    def zeros(self, *leading: int) -> np.ndarray:
        if self.images:
            return np.zeros((*leading, self._pixels + 4 * (self.size - self._pixels)), np.uint8)
        return np.zeros((*leading, self.size), np.float32)

    def encode(self, observation: Any, count: int, xp: Any = np) -> Any:
        """Returns `count` observations, or one, as an array like `zeros(count)`."""
        blocks = [
            _part(observation, path, count, math.prod(image.shape), xp).astype(xp.uint8, copy=False)
            for path, image in self.images.items()
        ]
        for path, width, one_hot, is_bytes in self._parts:
            value = _part(observation, path, count, width, xp)
            if one_hot:
                value = value[:, one_hot[0]] == one_hot[1]
            value = (value / 255 if is_bytes else value).astype(xp.float32, copy=False)
            blocks.append(value.ravel().view(xp.uint8).reshape(count, -1) if self.images else value)
        return blocks[0] if len(blocks) == 1 else xp.concatenate(blocks or [self.zeros(count)], 1)


def _part(observation: Any, path: tuple[Any, ...], count: int, width: int, xp: Any) -> Any:
    for key in path:
        observation = observation[key]
    value = xp.asarray(observation).reshape(count, -1)
    if value.shape[1] != width:
        raise ValueError(
            f"The observation{list(path) or ''} has {value.shape[1]} values, "
            f"but its space has {width}."
        )
    return value


class ActionCodec:
    """Splits an action space into discrete parts and continuous dimensions."""

    def __init__(self, space: Any) -> None:
        self._space = space
        self._decoders: dict[tuple[Any, ...], Any] = {}
        sizes: list[int] = []
        self.continuous_size = 0
        for path, leaf in _leaves(space):
            if isinstance(leaf, spaces.Box):
                self._decoders[path] = _BoxDecoder(leaf, self.continuous_size)
                self.continuous_size += math.prod(leaf.shape)
            else:
                self._decoders[path] = _DiscreteDecoder(leaf, len(sizes))
                sizes += _choices(leaf)[0].tolist()
        self.discrete_sizes = tuple(sizes)
        ends = np.cumsum(sizes, dtype=int)
        self._is_first_of_part = np.isin(np.arange(sum(sizes)), ends - sizes)
        self._last_of_part = np.repeat(ends - 1, sizes)

    def decode(self, action: Action) -> Any:
        """Returns members of the space, with the action's leading dimensions on each array."""
        return self._assemble(self._space, (), action)

    def read_mask(self, mask: Any, count: int, xp: Any = np) -> Any:
        """Returns `[count, sum(discrete_sizes)]` booleans from a flat mask or one for each part."""
        legal = _joined(mask, count, xp) != 0
        if legal.shape[1] != sum(self.discrete_sizes):
            raise ValueError(
                f"The action mask has {legal.shape[1]} entries, "
                f"but the action space has {sum(self.discrete_sizes)} choices."
            )
        # A last observation often allows nothing, and a softmax over nothing is NaN.
        so_far = xp.cumsum(legal, axis=1)
        return legal | (self._is_first_of_part & (so_far[:, self._last_of_part] == so_far))

    def _assemble(self, space: Any, path: tuple[Any, ...], action: Action) -> Any:
        if isinstance(space, spaces.Dict):
            return {key: self._assemble(part, (*path, key), action) for key, part in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(self._assemble(part, (*path, i), action) for i, part in enumerate(space))
        return self._decoders[path](action)


def _joined(mask: Any, count: int, xp: Any) -> Any:
    """Parts nest as their spaces do, with None for a Box, as in Gymnasium's `sample(mask)`."""
    if isinstance(mask, Mapping):
        mask = tuple(mask[key] for key in sorted(mask, key=str))
    is_list_of_parts = isinstance(mask, list) and count == 1 and not np.isscalar(mask[0])
    if isinstance(mask, tuple) or is_list_of_parts:
        return xp.concatenate([_joined(part, count, xp) for part in mask if part is not None], 1)
    return xp.asarray(mask).reshape(count, -1)


def _cast(values: Any, dtype: Any) -> Any:
    """Decoders also run inside an exported function, where numbers have 32 bits at most."""
    return values.astype(dtype) if isinstance(values, np.ndarray) or dtype.itemsize <= 4 else values


class _DiscreteDecoder:
    def __init__(self, space: Any, begin: int) -> None:
        self._space = space
        self._starts = _choices(space)[1]
        self._span = slice(begin, begin + len(self._starts))

    def __call__(self, action: Action) -> np.ndarray:
        values = _cast(action.discrete[..., self._span] + self._starts, self._space.dtype)
        return values.reshape(values.shape[:-1] + self._space.shape)


class _BoxDecoder:
    """Maps -1..1 onto the bounds. A dimension that lacks a bound is only clipped."""

    def __init__(self, space: spaces.Box, begin: int) -> None:
        self._space = space
        self._span = slice(begin, begin + math.prod(space.shape))
        bounded = space.bounded_below & space.bounded_above
        low, high = np.where(bounded, space.low, -1.0), np.where(bounded, space.high, 1.0)
        self._middle = low.astype(float) / 2 + high.astype(float) / 2
        self._half = high.astype(float) / 2 - low.astype(float) / 2

    def __call__(self, action: Action) -> np.ndarray:
        space, values = self._space, action.continuous[..., self._span]
        values = self._middle + self._half * values.reshape(values.shape[:-1] + space.shape)
        if not np.issubdtype(space.dtype, np.floating):
            values = values.round()
        return _cast(values.clip(space.low, space.high), space.dtype)
