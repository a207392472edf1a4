"""Finds stacks of frames in observations. No space says that it is one, so this looks at some play."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tree

from mava_like.batch import Array
from mava_like.envs.adapters.base import Adapter
from mava_like.envs.random_play import random_steps, until_failure
from mava_like.envs.spaces import ObservationCodec
from mava_like.envs.step import TeamObservation

_MAX_FRAMES = 16
_MIN_FRAME_BYTES = 256  # Sharing a smaller one would cost more time than its memory is worth.
_PROBE_STEPS, _PROBE_SECONDS = 32, 2.0


class FrameStack(NamedTuple):
    """Features, from `begin` on, that are `[outer, frames, inner]` with the newest frame last."""

    group: str | None  # None stands for the global state.
    begin: int
    outer: int
    frames: int
    inner: int

    @property
    def span(self) -> slice:
        return slice(self.begin, self.begin + self.outer * self.frames * self.inner)

    def features_in(self, observed: TeamObservation) -> Any:
        return observed.state if self.group is None else observed.observation[self.group].features

    def frames_in(self, observed: TeamObservation) -> Array:
        """Returns `[..., outer, frames, inner]`, with the features' own leading axes."""
        features = self.features_in(observed)[..., self.span]
        return features.reshape(*features.shape[:-1], self.outer, self.frames, self.inner)


def find_stacks(environment: Adapter) -> tuple[FrameStack, ...]:
    """Returns the arrays whose frames moved on by one at each step of a short random play."""
    team = environment.team
    codecs = [*team.observations.items(), (None, team.state)]
    left = [stack for name, codec in codecs if codec for stack in _candidates(name, codec)]
    if team.spec.turn_based or not left:  # There, a stream skips the other agents' turns.
        return ()
    changed = set()
    steps = until_failure(random_steps(environment, 1, _PROBE_SECONDS, _PROBE_STEPS))
    for before, step in itertools.pairwise(steps):
        for stack in list(left) if step.valid[0] and not step.first[0] else ():
            old, new = _frames_of_present(stack, before.observed, step.observed)
            if not np.array_equal(old[..., 1:, :], new[..., :-1, :]):
                left.remove(stack)
            elif not np.array_equal(old, new):
                changed.add(stack)
        if not left:
            break
    # Of several ways to read one array, the first has the most frames.
    return tuple({(x.group, x.begin): x for x in reversed(left) if x in changed}.values())


def _frames_of_present(stack: FrameStack, *both: TeamObservation) -> list[np.ndarray]:
    """What an absent agent sees is blanked, and so is the state at the end of an episode."""
    present = [
        np.any([group.present.any(axis=1) for group in each.observation.values()], axis=0)
        if stack.group is None
        else each.observation[stack.group].present
        for each in both
    ]
    return [stack.frames_in(each)[present[0] & present[1]] for each in both]


def _candidates(group: str | None, codec: ObservationCodec) -> Iterator[FrameStack]:
    """Frames may lie along an array's first axis or its last."""
    shapes: dict[int, tuple[int, ...]] = {image.begin: image.shape for image in codec.images}
    if not codec.as_bytes:
        shapes = {part.begin: part.shape for part in tree.flatten(codec.parts)} | shapes
    for begin, shape in shapes.items():
        size = math.prod(shape)
        for frames in range(_MAX_FRAMES, 1, -1) if len(shape) > 1 else ():
            if size // frames * (1 if codec.as_bytes else 4) < _MIN_FRAME_BYTES:
                continue
            if shape[0] % frames == 0:
                yield FrameStack(group, begin, 1, frames, size // frames)
            if shape[-1] % frames == 0:
                yield FrameStack(group, begin, size // shape[-1], frames, shape[-1] // frames)
