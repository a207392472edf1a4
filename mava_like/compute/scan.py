"""Acts in an environment in JAX for a whole block of steps, as one traced function."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mava_like.batch import Array, Nest
from mava_like.compute.acting import blank_carry, decide
from mava_like.compute.compilation import caching_everything
from mava_like.envs.episodes import Running, ScoreSums, Scoring
from mava_like.envs.step import Step, TeamObservation, float_fields, not_finite, select_rows
from mava_like.envs.traced import NEXT_KEY, EnvState, TracedEnvs
from mava_like.rollout.query import Decision, Query
from mava_like.rollout.recorders import Row, make_recorder
from mava_like.rollout.spec import RolloutSpec
from mava_like.system import System

_FIELDS = "reward", "observation", "global state"


class Playing(NamedTuple):
    """Environments in mid-play, with the policy's memory of them."""

    envs: EnvState
    observed: TeamObservation
    first: Array
    carry: Nest
    running: Running
    key: Array  # The seed, and a count of policy calls.


class Totals(NamedTuple):
    """What some steps add up to."""

    steps: Array
    scores: ScoreSums
    is_finite: Array  # For each of `_FIELDS`.

    @classmethod
    def zero(cls, scoring: Scoring) -> "Totals":
        return cls(np.int32(0), scoring.no_episodes(), np.ones(len(_FIELDS), bool))

    def plus(self, other: "Totals") -> "Totals":
        scores = self.scores.plus(other.scores)
        return Totals(self.steps + other.steps, scores, self.is_finite & other.is_finite)

    def require_finite(self) -> None:
        for field, is_finite in zip(_FIELDS, self.is_finite, strict=True):
            if not is_finite:
                raise not_finite(field)


def traced(environment: Any, num_envs: int, with_state: bool = False) -> TracedEnvs:
    with caching_everything():
        return environment.traced(num_envs, with_state)


class Player:
    """A system's policy, and the environments that it acts in."""

    def __init__(self, system: System, envs: TracedEnvs, evaluation: bool) -> None:
        self._system, self._envs, self._evaluation = system, envs, evaluation

    def start(self, seed: Array, run_steps: Array = 0) -> Playing:
        count = self._envs.num_envs
        carry, key = blank_carry(self._system, count), jnp.uint32([1, 0]) * seed
        envs, observed = self._envs.reset(seed, run_steps)
        return Playing(
            envs, observed, jnp.ones(count, bool), carry, self._envs.scoring.start(count), key
        )

    def step(
        self, params: Nest, playing: Playing, context: Array
    ) -> tuple[Playing, Decision, Step]:
        """`running` in the result still holds the episodes that this step ended."""
        key = playing.key + NEXT_KEY
        query = Query(playing.carry, playing.observed.observation, playing.first, key, context)
        decision = decide(self._system, self._evaluation, params, query)
        envs, step = self._envs.step(playing.envs, decision.actions, context[0])
        scoring = self._envs.scoring
        running = select_rows(playing.first, scoring.start(1), playing.running, jnp)
        running = scoring.add(running, step, jnp)
        carry = jax.tree.map(
            lambda new, old: new.astype(old.dtype), decision.next_carry, playing.carry
        )
        return Playing(envs, step.observed, step.first, carry, running, key), decision, step

    def totals(self, step: Step, running: Running) -> Totals:
        """Takes one step or a block of them. A sum is finite only if all its terms are."""
        fields = float_fields(step, self._system.spec)
        is_finite = [jnp.isfinite(sum(jnp.sum(0 * x) for x in fields[name])) for name in _FIELDS]
        scores = ScoreSums.of(self._envs.scoring.scores(running, jnp), step.last, jnp)
        return Totals(step.valid.sum(), scores, jnp.stack(is_finite))


class Collector:
    """Plays blocks, and records them as an executor would."""

    def __init__(self, system: System, spec: RolloutSpec, num_envs: int, length: int) -> None:
        self._player = Player(
            system, traced(spec.environment, num_envs, spec.data.uses_state), False
        )
        self._recorder = make_recorder(spec, num_envs, jnp)
        self._length, self.num_streams = length, self._recorder.num_streams

    def start(self, seed: Array, run_steps: Array = 0) -> Nest:
        return self._player.start(seed, run_steps), self._recorder.initial_state()

    def block(
        self, state: Nest, params: Nest, context: Array, version: Array
    ) -> tuple[Nest, Row, TeamObservation, Totals]:
        """Returns the next state, `[rows, streams, ...]` rows, what the streams show next, and totals."""

        def step(state: Nest, _: None) -> tuple[Nest, Nest]:
            before, recording = state
            playing, decision, step = self._player.step(params, before, context)
            recording, rows = self._recorder.rows(
                recording, before.observed, decision, version, step
            )
            if len(rows) == 1:  # Its row has all that the totals need, so nothing is kept twice.
                return (playing, recording), (rows, step.last, playing.running)
            return (playing, recording), (rows, None, self._player.totals(step, playing.running))

        state, (rows, last, by_step) = jax.lax.scan(step, state, None, self._length)
        upcoming = self._recorder.upcoming(state[1], state[0].observed)
        if last is None:
            sums = jax.tree.map(lambda x: x.sum(axis=0), by_step)
            totals = sums._replace(is_finite=by_step.is_finite.all(axis=0))
            merged = jax.tree.map(lambda *each: jax.lax.collapse(jnp.stack(each, 1), 0, 2), *rows)
            return state, merged, upcoming, totals
        observed, record, *_ = rows[0]
        outcome = record.reward, record.discount, record.acted, record.valid
        steps = Step(observed, last, *outcome, last, final=upcoming)
        return state, rows[0], upcoming, self._player.totals(steps, by_step)
