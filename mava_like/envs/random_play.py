"""Legal actions at random, to find out about an environment before anything is trained."""

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from mava_like.batch import Action, Array, Observations, TeamSpec
from mava_like.envs.episodes import EpisodeTracker
from mava_like.envs.step import Step, check_finite
from mava_like.host.clock import awake_seconds

if TYPE_CHECKING:
    from mava_like.envs.adapters.base import Adapter

PROBE_COPIES = 4  # Probes that agree on it share one compilation of an environment in JAX.
MAX_PROBE_SECONDS = 15.0  # Only a slow environment reaches it before the counts.
_MAX_STEPS, _MAX_MOVES = 400, 3000


def random_actions(
    spec: TeamSpec, observation: Observations, random: np.random.Generator
) -> dict[str, Action]:
    return legal_actions(spec, observation, random.random, np)


def legal_actions(
    spec: TeamSpec, observation: Observations, uniform: Callable[[Any], Array], xp: Any
) -> dict[str, Action]:
    """All are equally likely. `uniform` draws numbers between 0 and 1, in the shape that it is given."""
    actions = {}
    for name, (_, legal, present) in observation.items():
        group = spec.groups[name]
        scores = xp.where(legal, uniform(legal.shape), -1)
        parts = xp.split(scores, np.cumsum(group.discrete_sizes, dtype=int), axis=-1)[:-1]
        choices = [part.argmax(axis=-1, keepdims=True) for part in parts]
        discrete = xp.concatenate([scores[..., :0], *choices], axis=-1)
        continuous = 2 * uniform((*present.shape, group.continuous_size)) - 1
        actions[name] = Action(discrete.astype(np.int32), continuous.astype(np.float32))
    return actions


def random_steps(
    environment: "Adapter", num_envs: int, seconds: float
) -> Generator[Step, None, None]:
    """Plays for a while, not counting the first step, which may have to be compiled."""
    spec, random = environment.team.spec, np.random.default_rng(0)
    with contextlib.closing(environment.make_batch(num_envs, with_state=True)) as envs:
        observed = envs.reset(0)
        for count in itertools.count():
            step = envs.step(random_actions(spec, observed.observation, random))
            check_finite(step, spec)
            if count == 0:
                deadline = awake_seconds() + seconds
            yield step
            observed = step.observed
            if awake_seconds() > deadline:
                return


def random_returns(environment: "Adapter") -> Iterator[np.ndarray]:
    scoring, tracker = environment.scoring, None
    returns = np.zeros((0, len(scoring.agents)))
    # Random play seldom decides a game such as chess, and one move is less work than a team's step.
    limit = _MAX_MOVES if environment.team.spec.turn_based else _MAX_STEPS
    with contextlib.closing(random_steps(environment, PROBE_COPIES, MAX_PROBE_SECONDS)) as steps:
        for step in itertools.islice(steps, limit):
            tracker = tracker or EpisodeTracker(scoring, len(step.valid))
            tracker.add(step)
            if step.last.any():
                returns = np.concatenate([returns, scoring.agent_returns(tracker.take())])
                yield returns


def opposed_agents(spec: TeamSpec, steps: list[np.ndarray]) -> tuple[str, str] | None:
    """Returns two agents of whom one gains when the other loses, given `[envs, agents]` rewards."""
    rewards = np.concatenate(steps).astype(float)
    signs, norms = np.sign(rewards), np.linalg.norm(rewards, axis=0)
    both_paid = np.abs(signs).T @ np.abs(signs)
    # Signs find opposed rewards beside an agent's own large ones. Sizes find them beside a small cost
    # that all pay at each step.
    by_sign = (both_paid >= 2) & (signs.T @ signs < -0.5 * both_paid)
    by_size = rewards.T @ rewards < -0.5 * np.outer(norms, norms)
    pairs = np.argwhere(by_sign | by_size)
    return (spec.agents[pairs[0, 0]], spec.agents[pairs[0, 1]]) if len(pairs) else None
