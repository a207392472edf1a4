"""The one interface that every environment API is adapted to."""

from typing import Any, NamedTuple, Protocol

import numpy as np
import tree

from mava_like.batch import Action, Array, Image, Nest, Observations, TeamSpec
from mava_like.envs.infos import InfoReader
from mava_like.errors import EnvironmentFault

NEXT_KEY = np.array([0, 1], np.uint32)  # A key is a seed, and a count of its uses.


class TeamObservation(NamedTuple):
    """What a team sees before a step."""

    observation: Observations
    state: Array


class Match(NamedTuple):
    """In a game against opponents, what the rest of a `Step` hides from the learner."""

    reward: np.ndarray  # [E, agents]; that of both sides.
    is_own: np.ndarray  # [E, agents]
    opponent: np.ndarray  # [E, labels]; which of `Scoring.opponents` the other side counts as.


class Step(NamedTuple):
    """What one step of E environments gave.

    An environment whose episode has ended does one of two things. It shows the last observation,
    and spends its next step, which is not `valid`, on the reset. Or it shows the next episode's
    first observation at once, and the last one is in `final`.
    """

    observed: TeamObservation  # What to act on next.
    first: np.ndarray  # [E]; `observed` begins an episode.
    reward: dict[str, np.ndarray]  # [E, N] for each group
    discount: dict[str, np.ndarray]
    acted: dict[str, np.ndarray]
    valid: np.ndarray  # [E]
    last: np.ndarray  # [E]; this step ended an episode.
    final: TeamObservation | None = None
    left: dict[str, np.ndarray] | None = None  # In a turn-based game, agents whose episode ended.
    info: Array = None  # [E, agents, keys], if any key is asked for. See `InfoReader`.
    match: Match | None = None
    actions: dict[str, Action] | None = None  # Those of all players. `Play` fills it in.


class EnvBatch(Protocol):
    """Copies of an environment, stepped together. What it returns is never changed afterwards."""

    num_envs: int
    infos: InfoReader

    def reset(self, seed: int) -> TeamObservation: ...

    def step(self, actions: dict[str, Action]) -> Step: ...

    def raw(self, index: int, agent: Any) -> tuple[Any, Any]:
        """What one agent of a team is to act on next, in the environment's own values, and its info."""

    def close(self) -> None: ...


def agent_flags(alive: Array, terminated: Array, truncated: Array) -> tuple[Array, Array]:
    """From `[E, agents]` flags of a step: who is present in the next observation, and who acts on it."""
    present = alive & ~terminated
    return present, present & ~truncated


def select_rows(mask: Array, chosen: Nest, other: Nest, xp: Any = np) -> Nest:
    """Takes each row of the nests from `chosen` where the mask holds."""

    def pick(first: Array, second: Array) -> Array:
        return xp.where(mask.reshape(mask.shape + (1,) * (first.ndim - mask.ndim)), first, second)

    return tree.map_structure(pick, chosen, other)


def float_fields(step: Step, spec: TeamSpec) -> dict[str, list[Array]]:
    """The arrays of a step that could hold NaN, by what a message calls them."""
    fields = {"reward": list(step.reward.values()), "observation": [], "global state": []}
    for observed in (step.observed, step.final) if step.final else (step.observed,):
        for name, each in observed.observation.items():
            fields["observation"].append(_floats(each.features, spec.groups[name].images))
        fields["global state"].append(_floats(observed.state, spec.state_images))
    return {name: [array for array in arrays if array.size] for name, arrays in fields.items()}


def check_finite(step: Step, spec: TeamSpec) -> None:
    """Ends the run on NaN or infinity from an environment, before anything is learned from it."""
    for name, arrays in float_fields(step, spec).items():
        if not all(np.isfinite(array).all() for array in arrays):
            raise not_finite(name)


def not_finite(field: str) -> EnvironmentFault:
    return EnvironmentFault(f"The environment's {field} holds NaN or infinity.")


def _floats(features: Array, images: tuple[Image, ...]) -> Array:
    is_packed = features.dtype == np.uint8
    return features[..., images[-1].span.stop :].view(np.float32) if is_packed else features
