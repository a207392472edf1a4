"""Converts between Gymnasium spaces and the flat arrays that systems see.

`xp` is `numpy`, or `jax.numpy` inside a traced function such as an export.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from mava_like.batch import Action, Nest, Part
from mava_like.envs import conform
from mava_like.envs.conventions import Conventions
from mava_like.envs.images import ImageSpace, is_bytes
from mava_like.errors import EnvironmentFault, UsageError

MASK_KEY = "action_mask"

# A bound of this size stands for none: a policy could not aim within such a range.
NO_BOUND = 1e6
_LEAVES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def leaves(space: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):
            yield from leaves(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space):
            yield from leaves(part, (*path, index))
    elif isinstance(space, _LEAVES):
        yield path, space
    else:
        raise UsageError(
            f"--env: the space {space} is not supported. Use Gymnasium's Box, Discrete, "
            "MultiDiscrete or MultiBinary, alone or inside a Dict or Tuple."
        )


def map_space(function: Callable[[Any], Any], space: Any) -> Nest:
    """Returns dicts and tuples that nest as the space does, with the function of each leaf in them."""
    return map_with_path(lambda path, leaf: function(leaf), space)


def map_with_path(function: Callable[..., Any], space: Any, path: tuple[Any, ...] = ()) -> Nest:
    if isinstance(space, spaces.Dict):
        return {key: map_with_path(function, part, (*path, key)) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map_with_path(function, part, (*path, i)) for i, part in enumerate(space))
    return function(path, space)


def field_name(name: str, path: tuple[Any, ...]) -> str:
    return name + "".join(f"[{key!r}]" for key in path)


def box_like(shape: tuple[int, ...], dtype: Any) -> spaces.Box:
    """The space of an array that declares none. Bytes with several axes are taken for pixels."""
    if dtype == np.uint8 and len(shape) > 1:
        return spaces.Box(0, 255, shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, shape)


def highest(scores: Any, discrete_sizes: tuple[int, ...], xp: Any = np) -> Any:
    """Returns each discrete part's choice with the highest score. Of a mask, the first legal one."""
    parts = xp.split(scores, np.cumsum(discrete_sizes, dtype=int), axis=-1)[:-1]
    choices = [part.argmax(axis=-1, keepdims=True) for part in parts]
    return xp.concatenate([scores[..., :0], *choices], axis=-1).astype(np.int32)


def _choices(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """Returns the size and the first value of each part of a discrete space."""
    if isinstance(space, spaces.MultiBinary):
        return np.full(math.prod(space.shape), 2), np.zeros(math.prod(space.shape), int)
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.ravel(sizes).astype(int), np.ravel(space.start).astype(int)


class _Leaf(NamedTuple):
    path: tuple[Any, ...]
    field: str
    space: Any
    image: ImageSpace | None
    # For each one-hot column: the entry that it stands for, and the value that sets it.
    one_hot: tuple[np.ndarray, np.ndarray] | None
    is_bytes: bool


class ObservationCodec:
    """Flattens observations to float32, images first. Discrete parts become one-hot; a mask is left out.

    Where all images are bytes, the result is bytes too: see `Observation.features`.

    Args:
        name: What messages call an observation.
        codes: The fields that are declared from 0 to 255 but hold small codes, which are not scaled.
    """

    def __init__(
        self,
        space: Any,
        name: str = "observation",
        conventions: Conventions = Conventions(),
        codes: Collection[str] = (),
    ) -> None:
        self.has_mask = isinstance(space, spaces.Dict) and MASK_KEY in space.spaces
        self._leaves: list[_Leaf] = []
        self._pixels = floats = 0
        finds_images = not conventions.only_single_pictures or name == "observation"
        for path, leaf in leaves(space):
            if path[:1] == (MASK_KEY,):
                continue
            field = field_name(name, path)
            may_be_image = finds_images and field not in codes
            image = ImageSpace.of(leaf, self._pixels, conventions) if may_be_image else None
            one_hot = None
            if image:
                self._pixels = image.image.span.stop
            elif isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
                sizes, starts = _choices(leaf)
                values = np.concatenate(list(map(np.arange, starts, starts + sizes)))
                one_hot = np.repeat(np.arange(len(sizes)), sizes), values
                floats += len(values)
            else:
                floats += math.prod(leaf.shape)
            is_scaled = is_bytes(leaf) and field not in codes
            self._leaves.append(_Leaf(path, field, leaf, image, one_hot, is_scaled))
        self._leaves.sort(key=lambda part: part.image is None)
        self.space, self._name, self.size = space, name, self._pixels + floats
        self.images = tuple(part.image.image for part in self._leaves if part.image)
        self.as_bytes = bool(self.images) and all(p.is_bytes for p in self._leaves if p.image)
        places = dict(_places(self._leaves))
        self.parts = map_with_path(lambda path, _: places.get(path), space)
        if self.has_mask:
            del self.parts[MASK_KEY]

    def divided_by_255(self) -> dict[str, ImageSpace | None]:
        """Returns the fields that are divided, each with its image if that is kept as bytes."""
        scaled = (x for x in self._leaves if x.is_bytes or (x.image and x.space.high.max() == 255))
        return {leaf.field: leaf.image if leaf.is_bytes else None for leaf in scaled}

    def spans(self) -> dict[str, slice]:
        """Where each field lies among the features, if those are floats."""
        parts = zip(self._leaves, _places(self._leaves), strict=True)
        return {x.field: slice(p.begin, p.begin + math.prod(p.shape)) for x, (_, p) in parts}

    def zeros(self, *leading: int) -> np.ndarray:
        if self.as_bytes:
            return np.zeros((*leading, self._pixels + 4 * (self.size - self._pixels)), np.uint8)
        return np.zeros((*leading, self.size), np.float32)

    def encode(self, observation: Any, count: int, xp: Any = np) -> Any:
        """Returns `count` observations, or one, as an array like `zeros(count)`."""
        blocks = []
        for part in self._leaves:
            value = conform.at_path(observation, part.path, self._name)
            if part.image:
                blocks.append(part.image.pixels(value, count, self.as_bytes, part.field, xp))
                continue
            value = _floats(part, value, count, xp)
            if self.as_bytes:
                value = value.ravel().view(xp.uint8).reshape(count, -1)
            blocks.append(value)
        return blocks[0] if len(blocks) == 1 else xp.concatenate(blocks or [self.zeros(count)], 1)

    def decode(self, features: np.ndarray, legal: np.ndarray | None) -> Nest:
        """Undoes `encode` for `[count, ...]` features. An `action_mask` comes from `legal`."""
        count, values, shift = len(features), {}, 0
        pixels = floats = features
        if self.as_bytes:
            floats, shift = (
                np.ascontiguousarray(features[:, self._pixels :]).view(np.float32),
                self._pixels,
            )
        for part, (_, place) in zip(self._leaves, _places(self._leaves), strict=True):
            begin = place.begin - shift
            if part.image:
                values[part.path] = part.image.restored(pixels[:, part.image.image.span])
            else:
                values[part.path] = _from_floats(
                    part, floats[:, begin : begin + math.prod(place.shape)]
                )
        for path, leaf in leaves(self.space[MASK_KEY], (MASK_KEY,)) if self.has_mask else ():
            assert legal is not None
            values[path], legal = np.split(legal, [math.prod(leaf.shape)], axis=1)

        def typed(path: tuple[Any, ...], leaf: Any) -> np.ndarray:
            value = values[path].reshape(count, *leaf.shape)
            is_rounded = value.dtype.kind == "f" and leaf.dtype.kind != "f"
            return (value.round() if is_rounded else value).astype(leaf.dtype)

        return map_with_path(typed, self.space)


def _from_floats(part: _Leaf, floats: np.ndarray) -> np.ndarray:
    if not part.one_hot:
        return floats * 255 if part.is_bytes else floats
    sizes, starts = _choices(part.space)
    return highest(floats, tuple(sizes)) + starts


def _places(in_order: list[_Leaf]) -> Iterator[tuple[tuple[Any, ...], Part]]:
    begin = 0
    for leaf in in_order:
        shape = leaf.space.shape
        if leaf.one_hot:
            sizes = _choices(leaf.space)[0]
            is_grid = len(shape) > 1 and len(set(sizes)) == 1
            shape = (*shape, int(sizes[0])) if is_grid else (int(sizes.sum()),)
        is_folded = bool(leaf.image and len(shape) == 4 and not leaf.image.image.channels_first)
        yield leaf.path, Part(begin, shape, is_folded)
        begin += math.prod(shape)


def _floats(part: _Leaf, value: Any, count: int, xp: Any) -> Any:
    given = value = conform.rows(value, count, part.space.shape, part.field, xp).reshape(count, -1)
    if part.one_hot:
        value = given[:, part.one_hot[0]] == part.one_hot[1]
        if xp is np and np.count_nonzero(value) != given.size:
            wrong = given[value.sum(axis=1) < given.shape[1]][0].reshape(part.space.shape)
            raise EnvironmentFault(f"The {part.field} is {wrong}, outside its space {part.space}.")
    return (value / 255 if part.is_bytes else value).astype(xp.float32, copy=False)


class ActionCodec:
    """Splits an action space into discrete parts and continuous dimensions."""

    def __init__(self, space: Any, conventions: Conventions = Conventions()) -> None:
        self._space = space
        no_bound = math.inf if conventions.scale_to_huge_bounds else NO_BOUND
        self._decoders: dict[tuple[Any, ...], Any] = {}
        sizes: list[int] = []
        self.continuous_size = 0
        for path, leaf in leaves(space):
            if isinstance(leaf, spaces.Box):
                self._decoders[path] = _BoxDecoder(leaf, self.continuous_size, no_bound)
                self.continuous_size += math.prod(leaf.shape)
            else:
                self._decoders[path] = _DiscreteDecoder(leaf, len(sizes))
                sizes += _choices(leaf)[0].tolist()
        self.discrete_sizes = tuple(sizes)
        self.is_bounded = all(getattr(x, "is_bounded", True) for x in self._decoders.values())
        ends = np.cumsum(sizes, dtype=int)
        self._is_first_of_part = np.isin(np.arange(sum(sizes)), ends - sizes)
        self._last_of_part = np.repeat(ends - 1, sizes)

    def decode(self, action: Action) -> Any:
        """Returns members of the space, with the action's leading dimensions on each array."""
        return map_with_path(lambda path, _: self._decoders[path](action), self._space)

    def units(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the `middle` and `half` with which a continuous action a becomes middle + half a.

        They have the shape of a space that is one Box, and are otherwise flat.
        """
        boxes = [(x.middle, x.half) for x in self._decoders.values() if isinstance(x, _BoxDecoder)]
        middle, half = (np.concatenate(each, axis=None) for each in zip(*boxes, strict=True))
        shape = self._space.shape if isinstance(self._space, spaces.Box) else (-1,)
        return middle.astype(np.float32).reshape(shape), half.astype(np.float32).reshape(shape)

    def encode(self, action: Any, count: int | None = None) -> Action:
        """Undoes `decode`, for one action or for `count` of them."""
        discrete = np.zeros((count or 1, len(self.discrete_sizes)), np.int32)
        continuous = np.zeros((count or 1, self.continuous_size), np.float32)
        for path, leaf in leaves(self._space):
            value = conform.at_path(action, path, "action")
            value = conform.rows(value, len(discrete), leaf.shape, "action")
            into = continuous if isinstance(leaf, spaces.Box) else discrete
            self._decoders[path].undo(value.reshape(len(into), -1), into)
        return Action(discrete, continuous) if count else Action(discrete[0], continuous[0])

    def read_mask(self, mask: Any, count: int, xp: Any = np) -> Any:
        """Returns `[count, sum(discrete_sizes)]` booleans from a flat mask or one for each part."""
        width = sum(self.discrete_sizes)
        if type(mask) is conform.Rows:
            joined = [np.ones((1, width)) if m is None else _joined(m, 1, width, np) for m in mask]
            legal = np.concatenate(joined) != 0
        else:
            legal = _joined(mask, count, width, xp) != 0
        # A last observation often allows nothing, and a softmax over nothing is NaN.
        so_far = xp.cumsum(legal, axis=1)
        return legal | (self._is_first_of_part & (so_far[:, self._last_of_part] == so_far))

    def first_legal(self, mask: Any, count: int) -> Any:
        """Returns `count` members of the space: the first legal choices, and the middle of each Box."""
        discrete = highest(self.read_mask(mask, count), self.discrete_sizes)
        return self.decode(Action(discrete, np.zeros((count, self.continuous_size))))


def _joined(mask: Any, count: int, width: int, xp: Any) -> Any:
    parts = [conform.numbers(part, "action mask", xp) for part in _mask_parts(mask, count)]
    entries = sum(part.size for part in parts)
    if entries != count * width:
        raise EnvironmentFault(
            f"The action mask has {entries / count:g} entries, "
            f"but the action space has {width} choices."
        )
    parts = [conform.rows(x, count, (x.size // count,), "action mask", xp) for x in parts]
    return parts[0] if len(parts) == 1 else xp.concatenate(parts, 1)


def _mask_parts(mask: Any, count: int) -> list[Any]:
    """Parts nest as their spaces do, with None for a Box, as in Gymnasium's `sample(mask)`."""
    if isinstance(mask, Mapping):
        mask = tuple(mask[key] for key in sorted(mask, key=str))
    is_list_of_parts = isinstance(mask, list) and count == 1 and not all(map(np.isscalar, mask))
    if isinstance(mask, tuple) or is_list_of_parts:
        return [leaf for part in mask if part is not None for leaf in _mask_parts(part, count)]
    return [mask]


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

    def undo(self, values: np.ndarray, into: np.ndarray) -> None:
        choices = values - self._starts
        is_outside = (choices % 1 != 0) | (choices < 0) | (choices >= _choices(self._space)[0])
        for wrong in values[is_outside.any(axis=1)][:1]:
            raise EnvironmentFault(f"The action {wrong} is outside its space {self._space}.")
        into[:, self._span] = choices


def bound_warnings(action_space: Any) -> Iterator[str]:
    """Says how bounds are read where the user may have meant the other thing."""
    for box in (leaf for _, leaf in leaves(action_space) if isinstance(leaf, spaces.Box)):
        is_finite, is_none = box.bounded_below & box.bounded_above, _stands_for_none(box, NO_BOUND)
        if np.any(is_finite & is_none):
            yield (
                f"The action space {box} has a bound of {NO_BOUND:g} or more, which is taken for "
                "none: those actions are not scaled. If it is real, rescale it in the environment."
            )
        if np.any(_stands_for_none(box, NO_BOUND / 100) & ~is_none):
            yield f"Actions are scaled to the wide bounds of {box}. If they stand for none, use np.inf."


def _stands_for_none(space: spaces.Box, limit: float) -> np.ndarray:
    """A range that lies wholly outside -1..1 must be scaled to, however large its bounds are."""
    low, high = space.low.astype(float), space.high.astype(float)
    return (np.maximum(-low, high) >= limit) & (low <= 1) & (high >= -1)


class _BoxDecoder:
    """Maps -1..1 onto the bounds. A dimension that lacks a bound is only clipped."""

    def __init__(self, space: spaces.Box, begin: int, no_bound: float) -> None:
        self._space = space
        self._span = slice(begin, begin + math.prod(space.shape))
        bounded = space.bounded_below & space.bounded_above & ~_stands_for_none(space, no_bound)
        self.is_bounded = bool(bounded.all())
        low, high = np.where(bounded, space.low, -1.0), np.where(bounded, space.high, 1.0)
        self.middle = low.astype(float) / 2 + high.astype(float) / 2
        self.half = high.astype(float) / 2 - low.astype(float) / 2

    def __call__(self, action: Action) -> np.ndarray:
        space, values = self._space, action.continuous[..., self._span]
        values = self.middle + self.half * values.reshape(values.shape[:-1] + space.shape)
        if not np.issubdtype(space.dtype, np.floating):
            values = values.round()
        return _cast(values.clip(space.low, space.high), space.dtype)

    def undo(self, values: np.ndarray, into: np.ndarray) -> None:
        for wrong in values[~np.isfinite(values).all(axis=1)][:1]:
            raise EnvironmentFault(f"The action {wrong} holds NaN or infinity.")
        half = np.where(self.half, self.half, 1)
        into[:, self._span] = (values - self.middle.ravel()) / half.ravel()
