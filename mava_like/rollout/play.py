"""The one step of play, for training, evaluation and tournaments, in Python or inside a trace."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tree

from mava_like.batch import Action, Array, Nest
from mava_like.envs.episodes import Running
from mava_like.envs.shaping import shaped
from mava_like.envs.step import NEXT_KEY, Step, TeamObservation, check_finite
from mava_like.rollout.backend import NUMPY, Backend
from mava_like.rollout.game import Game, Roster
from mava_like.rollout.players import Turn
from mava_like.rollout.query import Decisions, Query
from mava_like.rollout.seats import Seating, Seats
from mava_like.system import Model


class Playing(NamedTuple):
    """Environments in mid-play, with the policies' memory of them."""

    envs: Nest
    observed: TeamObservation  # Of all agents.
    shown: TeamObservation | None  # What the learners see, where opponents are hidden from them.
    first: Array
    carry: dict[str, Nest]  # By learner.
    running: Running  # It still holds the episodes that the last step ended.
    seating: Seating | None
    key_data: Array  # The seed, and the number of the next policy call.

    @property
    def seen(self) -> TeamObservation:
        return self.shown or self.observed


class Play:
    """Steps copies of a game with the learners' decisions.

    Args:
        envs: As `TracedEnvs`.
        carry: Each learner's recurrent state, for a batch of one environment.
    """

    def __init__(self, game: Game, envs: Any, carry: Mapping[str, Nest], backend: Backend) -> None:
        self.envs, self.num_envs, self.scoring = envs, envs.num_envs, game.scoring
        self._carry, self._backend, self._environment = dict(carry), backend, game.environment
        self._seats = Seats(game, envs.num_envs, backend) if game.players else None

    def start(self, seed: Array, run_steps: Array, roster: Roster) -> Playing:
        """`run_steps` is for a curriculum."""
        xp, count = self._backend.xp, self.num_envs
        key_data = xp.asarray(seed, np.uint32) * np.array([1, 0], np.uint32)
        envs, observed = self.envs.reset(seed, run_steps)
        carry = tree.map_structure(lambda leaf: leaf.repeat(count, 0), self._carry)
        seating = self._seats.start(roster, key_data) if self._seats else None
        running = self.scoring.start(count, self._backend.sums)
        now = self._shown(seating, observed), xp.ones(count, bool), carry, running, seating
        return Playing(envs, observed, *now, key_data + NEXT_KEY)

    def query(self, playing: Playing, context: Array) -> Query:
        asked = playing.carry, playing.seen.observation, playing.first, playing.key_data
        return Query(*asked, context, self.envs.model(playing.envs))

    def step(
        self, playing: Playing, decisions: Decisions, run_steps: Array, roster: Roster
    ) -> tuple[Playing, Step]:
        """Returns the step as the learners see it."""
        xp, seats, seating, key_data = self._backend.xp, self._seats, *playing[-2:]
        actions = {name: x for each in decisions.values() for name, x in each.actions.items()}
        if seats and seating:
            turn = Turn(
                playing.observed.observation, playing.first, key_data, self.envs.model(playing.envs)
            )
            raw: Any = getattr(self.envs, "raw", None)
            seating, actions = seats.act(seating, roster, turn, actions, raw)
        envs, step = self.envs.step(playing.envs, actions, run_steps)
        step, observed, running = step._replace(actions=actions), step.observed, playing.running
        if xp is not np or playing.first.any():
            running = running.restarted(playing.first, xp)
        if seats and seating:
            step = seats.match(seating, step)
        running = self.scoring.add(running, step, xp)
        if self._environment.reward_weights:  # After the scores, which keep the own rewards.
            step = shaped(step, self._environment, run_steps, xp)
        if seats and seating:
            seating = seats.after(seating, roster, step, running.returns, key_data)
        if shown := self._shown(seating, observed):
            step = step._replace(observed=shown)
        carry = {name: each.next_carry for name, each in decisions.items()}
        now = shown, step.first, carry, running, seating
        return Playing(envs, observed, *now, key_data + NEXT_KEY), step

    def _shown(self, seating: Any, observed: TeamObservation) -> TeamObservation | None:
        seats = self._seats if self.scoring.opponents else None
        return seats.shown(seating, observed) if seats else None


class _InPython:
    """Gives an `EnvBatch`, which holds its own state, the methods of `TracedEnvs`."""

    def __init__(self, game: Game, num_envs: int, with_state: bool) -> None:
        self._envs = game.environment.make_batch(num_envs, with_state)
        self._spec = game.environment.team.spec

    def __getattr__(self, name: str) -> Any:
        return getattr(self._envs, name)

    def model(self, state: None) -> Model | None:
        return self._envs.model() if hasattr(self._envs, "model") else None

    def reset(self, seed: int, run_steps: float) -> tuple[None, TeamObservation]:
        return None, self._envs.reset(seed)

    def step(self, state: None, actions: dict[str, Action], run_steps: float) -> tuple[None, Step]:
        check_finite(step := self._envs.step(actions), self._spec)
        return None, step


def play_in_python(
    game: Game, num_envs: int, carry: Mapping[str, Nest], with_state: bool = False
) -> Play:
    return Play(game, _InPython(game, num_envs, with_state), carry, NUMPY)
