"""Tells which spaces are images, and lays their pixels out for the convolutions."""

import dataclasses
import math
from typing import Any

import numpy as np
from gymnasium import spaces

from mava_like.batch import Image
from mava_like.envs import conform
from mava_like.envs.conventions import Conventions
from mava_like.errors import EnvironmentFault

# Anything smaller is left to dense layers.
_MIN_SIDE = 16
_MAX_DIM_FRAMES = 32  # Fewer may be a fade from black.


def is_bytes(space: Any) -> bool:
    return space.dtype == np.uint8 and bool(np.all(getattr(space, "high", 0) == 255))


@dataclasses.dataclass
class ImageSpace:
    """A Box that holds a picture: grey, or with its channels at one end, and perhaps stacked."""

    box: spaces.Box
    image: Image
    _dim_frames: float = 0  # How many could have been scaled to 0..1, until one is brighter.

    @classmethod
    def of(cls, space: Any, begin: int, conventions: Conventions) -> "ImageSpace | None":
        # A matrix of other numbers than bytes is more often a table than a picture.
        ranks = {2, 3, 4} if is_bytes(space) else {3, 4} if _has_a_pictures_range(space) else set()
        if conventions.only_single_pictures:
            ranks = {2, 3} if is_bytes(space) else set()
        if len(space.shape) not in ranks:
            return None
        *frames, first, second, third = (*space.shape, 1)[: max(len(space.shape), 3)]
        channels_first = first < third
        if min((second, third) if channels_first else (first, second)) < _MIN_SIDE:
            return None
        stacked = math.prod(frames)  # The frames of a stack become further channels.
        shape = (
            (stacked * first, second, third) if channels_first else (first, second, stacked * third)
        )
        return cls(space, Image(begin, shape, channels_first))

    def pixels(self, value: Any, count: int, as_bytes: bool, field: str, xp: Any) -> Any:
        """Returns `[count, size]` bytes, or floats from 0 to 1."""
        value = conform.rows(value, count, self.box.shape, field, xp)
        if xp is np and is_bytes(self.box) and value.dtype != np.uint8:
            self._check_range(value, field)
        if value.ndim == 5 and not self.image.channels_first:
            value = xp.moveaxis(value, 1, 3)
        if as_bytes:
            return value.astype(xp.uint8, copy=False).reshape(count, -1)
        return (value / float(self.box.high.max())).astype(xp.float32).reshape(count, -1)

    def restored(self, pixels: np.ndarray) -> np.ndarray:
        """Undoes `pixels`, except for the type."""
        values, shape = (
            pixels if pixels.dtype == np.uint8 else pixels * self.box.high.max(),
            self.box.shape,
        )
        if len(shape) == 4 and not self.image.channels_first:
            return np.moveaxis(values.reshape(-1, *shape[1:3], shape[0], shape[3]), 3, 1)
        return values.reshape(-1, *shape)

    def check_brightness(self, value: np.ndarray, field: str) -> None:
        """Refuses a picture that is scaled to 0..1 but declares bytes, as which it would be black."""
        if (high := value.max()) > 1:
            self._dim_frames = -math.inf
        elif value.dtype.kind == "f":
            self._dim_frames += bool(np.any(value % 1))
        if self._dim_frames > _MAX_DIM_FRAMES:
            raise EnvironmentFault(
                f"The {field} holds fractions from 0 to {high:.3g}, but its space has uint8 from 0 "
                "to 255. Declare floats from 0 to 1, or multiply it by 255."
            )

    def _check_range(self, value: np.ndarray, field: str) -> None:
        self.check_brightness(value, field)
        if not 0 <= (low := value.min()) <= (high := value.max()) < 256:
            raise EnvironmentFault(
                f"The {field} is {value.dtype} from {low:.3g} to {high:.3g}, "
                "but its space has uint8 from 0 to 255."
            )


def _has_a_pictures_range(space: Any) -> bool:
    if not isinstance(space, spaces.Box) or not np.all(space.low == 0):
        return False
    return bool(
        np.all(space.high == 255) or (space.high.dtype.kind == "f" and np.all(space.high == 1))
    )
