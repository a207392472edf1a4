"""The frames of a stack on the trainer's device, each held once."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from mava_like.batch import Array
from mava_like.compute.ring_counts import surplus
from mava_like.envs.stacks import FrameStack
from mava_like.envs.step import TeamObservation


class Frames(NamedTuple):
    """A `FrameRing`'s state."""

    frames: Array  # [streams * depth + 1, ...]; the last stays blank.
    rows: Array  # Likewise; the number of the row that brought each frame.
    written: Array  # [streams]
    ends: Array  # For each row of the table, its stream's `written` just after it.


@dataclasses.dataclass(frozen=True)
class FrameRing:
    """A ring of frames for each stream, in which each row's stack is a window.

    A row brings one frame if its others are the last that were written, and otherwise all of its own.
    """

    stack: FrameStack
    streams: int
    depth: int

    def empty(self, one: TeamObservation, table_rows: int) -> Frames:
        frame, count = self._by_frame(one, 1)[0, 0], self.streams * self.depth + 1
        zeros = (jnp.zeros(size, jnp.int32) for size in (count, self.streams, table_rows))
        return Frames(jnp.zeros((count, *frame.shape), frame.dtype), *zeros)

    def add(
        self, state: Frames, observed: TeamObservation, keep: Array, numbers: Array, places: Array
    ) -> Frames:
        """Takes `[T, streams]` rows, with their numbers in their streams and their flat places."""
        stacks, size = self._by_frame(observed, 2), self.stack.frames
        streams, offsets = jnp.arange(self.streams)[:, None], jnp.arange(-size, 0)

        def count(before: tuple[Array, Array], row: tuple[Array, Array]) -> Any:
            (written, last), (stack, is_kept) = before, row
            is_same = _bits(stack[:, :-1]) == _bits(last[:, 1:])
            goes_on = is_same.reshape(self.streams, -1).all(axis=1) & (written > 0)
            new = is_kept * jnp.where(goes_on, 1, size)
            last = jnp.where(jnp.expand_dims(is_kept, range(1, last.ndim)), stack, last)
            return (written + new, last), (written + new, new)

        written = state.written - surplus(state.written, self.depth)
        last = state.frames[self._place(streams, written[:, None] + offsets)]
        (written, _), (ends, new) = jax.lax.scan(count, (written, last), (stacks, keep))
        slots = self._place(streams, ends[..., None] + offsets)
        slots = jnp.where(offsets >= -new[..., None], slots, len(state.rows)).ravel()
        return Frames(
            state.frames.at[slots].set(jax.lax.collapse(stacks, 0, 3), mode="drop"),
            state.rows.at[slots].set(jnp.repeat(numbers.ravel(), size), mode="drop"),
            written,
            state.ends.at[places].set(ends.ravel(), mode="drop"),
        )

    def first_whole_row(self, state: Frames, next_row: Array, row_cycle: int) -> Array:
        """For each stream, the number of a row from which on none has lost a frame."""
        oldest = state.rows[self._place(jnp.arange(self.streams), state.written)]
        oldest = next_row - (next_row - oldest) % row_cycle  # Rows may have been renumbered since.
        return jnp.where(state.written > self.depth, oldest + self.stack.frames, 0)

    def taken_out(self, observed: TeamObservation) -> TeamObservation:
        features, span = self.stack.features_in(observed), self.stack.span
        return self._with(observed, features[..., : span.start], features[..., span.stop :])

    def put_back(
        self, observed: TeamObservation, state: Frames, streams: Array, places: Array, inside: Array
    ) -> TeamObservation:
        """Undoes `taken_out`, for the rows in the `[B, T]` places of the `[B]` streams.

        The rows that are not `inside` their episode get blank frames.
        """
        numbers = state.ends[places][..., None] + jnp.arange(-self.stack.frames, 0)
        slots = jnp.where(inside[..., None], self._place(streams[:, None, None], numbers), -1)
        rest, (_, begin, outer, count, inner) = self.stack.features_in(observed), self.stack

        def with_frame(index: Array, stacks: Array) -> Array:
            frames = state.frames[slots[..., index]]
            return jax.lax.dynamic_update_slice_in_dim(stacks, frames, index * inner, -1)

        # XLA would fuse one gather with the reshape, and on a CPU go ten times as slowly.
        blank = jnp.zeros((*rest.shape[:-1], outer, count * inner), rest.dtype)
        stacks = jax.lax.fori_loop(0, count, with_frame, blank).reshape(*rest.shape[:-1], -1)
        return self._with(observed, rest[..., :begin], stacks, rest[..., begin:])

    def _by_frame(self, observed: TeamObservation, leading_axes: int) -> Array:
        return jnp.moveaxis(self.stack.frames_in(observed), -2, leading_axes)

    def _with(self, observed: TeamObservation, *parts: Array) -> TeamObservation:
        features, group = jnp.concatenate(parts, axis=-1), self.stack.group
        if group is None:
            return observed._replace(state=features)
        own = observed.observation[group]._replace(features=features)
        return observed._replace(observation=observed.observation | {group: own})

    def _place(self, streams: Array, numbers: Array) -> Array:
        return streams * self.depth + numbers % self.depth


def _bits(array: Array) -> Array:
    """As floats, -0 would pass for 0."""
    return array if array.dtype == jnp.uint8 else jax.lax.bitcast_convert_type(array, jnp.uint32)
