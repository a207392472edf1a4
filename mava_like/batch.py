"""The one batch type, and the description of a team. A single agent is a team of one.

Agents that share a network form a group, and per-agent arrays come as a dict by group. In shapes,
B counts sequences (or environments), T steps and N a group's agents.
"""

import dataclasses
import math
from typing import Any, NamedTuple

Array = Any  # NumPy on the host, JAX inside a system.
Nest = Any  # Dicts, tuples and named tuples of arrays.


@dataclasses.dataclass(frozen=True)
class Image:
    """Where an image lies among the features."""

    begin: int
    shape: tuple[int, int, int]
    channels_first: bool

    @property
    def span(self) -> slice:
        return slice(self.begin, self.begin + math.prod(self.shape))


@dataclasses.dataclass(frozen=True)
class Part:
    """Where one array of an observation lies among the features, and the shape that it had."""

    begin: int
    shape: tuple[int, ...]
    frames_are_channels: bool = False  # A stack of pictures lies there with its first axis third.


@dataclasses.dataclass(frozen=True)
class GroupSpec:
    """What a system needs to know about the agents of one group."""

    agents: tuple[str, ...]
    feature_size: int
    discrete_sizes: tuple[int, ...]  # The number of choices in each discrete part of the action.
    continuous_size: int
    images: tuple[Image, ...] = ()  # They come first among the features, scaled to 0..1.
    parts: Nest = dataclasses.field(default=(), compare=False)  # The observation's, as it nests.
    encoder: Any = "auto"  # A built-in one's name, or the user's function.
    # Some continuous action lacks a bound, so -1..1 covers only a part of its range.
    has_unbounded_actions: bool = dataclasses.field(default=False, compare=False)

    @property
    def num_pixels(self) -> int:
        return self.images[-1].span.stop if self.images else 0

    @property
    def size(self) -> int:
        return len(self.agents)

    @property
    def action_size(self) -> int:
        """The length of an action as a vector, with its discrete parts one-hot."""
        return sum(self.discrete_sizes) + self.continuous_size


@dataclasses.dataclass(frozen=True)
class TeamSpec:
    """An environment as systems see it. Groups are sorted by name, as JAX sorts dicts."""

    groups: dict[str, GroupSpec]
    state_size: int  # Of the environment's own global state; 0 if it has none.
    turn_based: bool = False  # Then one agent is present at a time, and a sequence has its moves.
    state_images: tuple[Image, ...] = ()  # As a group's `images`, within the global state.
    state_parts: Nest = dataclasses.field(default=(), compare=False)
    state_encoder: Any = "auto"
    time_limit: int | None = dataclasses.field(default=None, compare=False)  # If it declares one.
    # The agents' returns differ but always have the same sum, so their mean says nothing.
    zero_sum: bool = dataclasses.field(default=False, compare=False)

    @property
    def agents(self) -> tuple[str, ...]:
        return tuple(agent for group in self.groups.values() for agent in group.agents)

    @property
    def has_images(self) -> bool:
        return any(group.images for group in self.groups.values())


class Observation(NamedTuple):
    """What the agents of one group see."""

    # [..., N, feature_size] float32. With images, the framework holds them as bytes until they are
    # on the device: one for each pixel, then four for each other feature.
    features: Array
    legal: Array  # [..., N, sum(discrete_sizes)] bool; each part has a legal choice.
    # [..., N] bool. True at the last observation of an agent that a time limit cut off, so that
    # values bootstrap from it. False once it has terminated or left, and before it joins.
    present: Array


Observations = dict[str, Observation]  # By group.


class Action(NamedTuple):
    """What the agents of one group do."""

    discrete: Array  # [..., N, len(discrete_sizes)] int32
    continuous: Array  # [..., N, continuous_size] float32; -1 and 1 are the bounds of the space.


class Batch(NamedTuple):
    """Sequences of steps. Step t leads from observation t to observation t + 1.

    A step that is not `valid` is padding, or leads from an episode's last observation to the next
    episode's first. Recurrent state starts afresh after it.
    """

    observation: dict[str, Observation]  # [B, T+1, N, ...]
    state: Array  # [B, T+1, state_size]; see `learning.inputs.global_state`.
    action: dict[str, Action]  # [B, T, N, ...]
    reward: dict[str, Array]  # [B, T, N]
    discount: dict[
        str, Array
    ]  # [B, T, N]; 0 on termination and for the absent; else 1, or dm_env's.
    acted: dict[str, Array]  # [B, T, N] bool
    past_return: dict[str, Array]  # [B, T, N]; empty without `DataSpec.return_discount`.
    extras: Nest  # [B, T, ...]; what `act` returned.
    valid: Array  # [B, T] bool
    version: Array  # [B, T]; the trainer step of the weights that acted.
    carry: Nest  # [B, ...]; recurrent state before the first step.
    weight: Array  # [B]; importance weights, all 1 unless replay is prioritised.
