"""Plays a game in JAX for a whole block of steps, as one traced function."""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mava_like.batch import Array, Nest, TeamSpec
from mava_like.compute.acting import JointPolicy
from mava_like.compute.compilation import caching_everything
from mava_like.compute.context import run_steps, unpack_context
from mava_like.envs.episodes import ScoreSums
from mava_like.envs.step import Step, TeamObservation, float_fields, not_finite
from mava_like.rollout.backend import Backend, Uniform
from mava_like.rollout.game import LATEST, Game, Roster
from mava_like.rollout.play import Play, Playing
from mava_like.rollout.players import Weights
from mava_like.rollout.recorders import Recorders, Row
from mava_like.rollout.spec import RunSpec

_FIELDS = "reward", "observation", "global state"


def _uniform(key_data: Array) -> Uniform:
    draws = itertools.count()
    return lambda shape: jax.random.uniform(jax.random.fold_in(key_data, next(draws)), shape)


def when(is_true: Array, function: Any, otherwise: Nest) -> Nest:
    """A condition that is known while tracing leaves no branch in the compiled code."""
    return function() if is_true is True else jax.lax.cond(is_true, function, lambda: otherwise)


JAX = Backend(jnp, _uniform, when, np.float32)


def play_traced(game: Game, num_envs: int, carry: Nest, with_state: bool = False) -> Play:
    environment: Any = game.environment
    with caching_everything():
        return Play(game, environment.traced(num_envs, with_state), carry, JAX)


def finite_fields(step: Step, spec: TeamSpec) -> Array:
    """Takes one step or a block of them. A sum is finite only if all its terms are."""
    fields = float_fields(step, spec)
    if step.match:  # An opponent's reward is hidden from the other fields.
        fields["reward"].append(step.match.reward)
    return jnp.stack([jnp.isfinite(sum(jnp.sum(0 * x) for x in fields[name])) for name in _FIELDS])


def require_finite_fields(is_finite: np.ndarray) -> None:
    """Takes what `finite_fields` gave, with any leading axes. It names the first that was not."""
    for *_, field in np.argwhere(~is_finite)[:1]:
        raise not_finite(_FIELDS[field])


class Totals(NamedTuple):
    """What a block adds up to."""

    steps: Array
    scores: ScoreSums
    is_finite: Array  # See `finite_fields`.


class Collector:
    """Plays blocks, and records them as an executor would."""

    def __init__(self, policy: JointPolicy, spec: RunSpec, num_envs: int, length: int) -> None:
        self._policy, self._team, self._length = policy, spec.game.environment.team.spec, length
        self._play = play_traced(spec.game, num_envs, spec.carry, spec.uses_state)
        self.recorders = Recorders(spec.learners, num_envs, jnp)
        self._has_latest = LATEST in spec.game.players

    def start(self, seed: Array, context: Array, roster: Roster) -> tuple[Playing, Nest]:
        """Also returns the recorders' state."""
        return self._play.start(seed, run_steps(context), roster), self.recorders.initial_state()

    def block(
        self,
        playing: Playing,
        recording: Nest,
        params: Nest,
        context: Array,
        roster: Roster,
        versions: Nest = None,
    ) -> tuple[Playing, Nest, dict[str, Row], Totals]:
        """Returns the next states, each learner's `[rows, streams, ...]` rows, and their totals.

        `versions` are those of the weights, by learner, where they are older than the context.
        """
        places = enumerate(self._policy.systems)
        versions = versions or {n: unpack_context(context, False, i).version for i, n in places}
        if self._has_latest:
            roster = roster.with_weights({LATEST: Weights(params, context)})

        def step(state: Nest, _: None) -> tuple[Nest, Nest]:
            before, recording = state
            decisions = self._policy.decide(False, params, self._play.query(before, context))
            playing, step = self._play.step(before, decisions, run_steps(context), roster)
            recording, rows = self.recorders.rows(recording, before.seen, decisions, versions, step)
            outcome = step.valid, step.last, playing.running, finite_fields(step, self._team)
            return (playing, recording), (rows, outcome)

        state, (rows, outcomes) = jax.lax.scan(step, (playing, recording), None, self._length)
        valid, last, running, is_finite = outcomes
        scores = ScoreSums.of(self._play.scoring.scores(running, jnp), last, jnp)
        merged = {
            name: jax.tree.map(lambda *x: jax.lax.collapse(jnp.stack(x, 1), 0, 2), *each)
            for name, each in rows.items()
        }
        return state[0], state[1], merged, Totals(valid.sum(), scores, is_finite.all(axis=0))

    def upcoming(self, playing: Playing, recording: Nest) -> dict[str, TeamObservation]:
        """What each learner's streams show next."""
        return self.recorders.upcoming(recording, playing.seen)
