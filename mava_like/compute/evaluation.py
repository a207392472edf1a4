"""Plays whole episodes, for the evaluator, a saved policy and a tournament."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from mava_like.batch import Array, Nest
from mava_like.compute.acting import JointPolicy, to_host
from mava_like.compute.compilation import SharedCode, compiled, to_device
from mava_like.compute.context import run_steps
from mava_like.compute.players import on_device
from mava_like.compute.scan import finite_fields, play_traced, require_finite_fields
from mava_like.envs.episodes import Running, ScoreSums, Scoring
from mava_like.graph import runtime
from mava_like.rollout.game import Game, Roster
from mava_like.rollout.play import Playing, play_in_python
from mava_like.rollout.query import Counts
from mava_like.rollout.records import checked_record

_LOG = logging.getLogger(__name__)

_MAX_ENVS, _MAX_TRACED_ENVS = 32, 1024
_STEPS_PER_CALL = 32  # In JAX, between two looks at which episodes are still wanted.

# The next state, and `[steps, E, ...]` arrays: `Step.valid`, `Step.last`, the episodes' sums, and
# if they are kept, what the agents saw before each step and the whole `Step`.
_Stretch = tuple[Playing, Array, Array, Running, Nest]


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The results of whole episodes. A return is undiscounted and averaged over the agents.

    Attributes:
        returns: One for each episode.
        metrics: The fields of an evaluator's record, such as `episode_length` and `info/won`.
    """

    episodes: int
    mean_return: float
    std_return: float
    agent_returns: dict[str, float]
    steps: int
    returns: list[float] = dataclasses.field(default_factory=list)
    metrics: dict[str, float] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, scores: np.ndarray, scoring: Scoring, steps: int) -> "Evaluation":
        """Takes `[episodes, fields]` scores."""
        returns, sums = scores[:, 0], ScoreSums.of(scores, np.ones(len(scores), bool))
        metrics = checked_record(scoring, sums) | {"std_return": float(returns.std())}
        mean, deviation = metrics["mean_return"], metrics["std_return"]
        by_agent = {agent: metrics.get(f"return/{agent}", mean) for agent in scoring.agents}
        return cls(len(returns), mean, deviation, by_agent, steps, returns.tolist(), metrics)


class EvaluationLoop:
    """Shares episodes among copies of a game. A game in JAX is played in compiled calls."""

    def __init__(
        self,
        policy: JointPolicy,
        game: Game,
        num_envs: int,
        max_episode_steps: float = math.inf,
        is_greedy: bool = True,
        code: SharedCode | None = None,
        keeps_steps: bool = False,
    ) -> None:
        self._policy, self._game, self._max_steps = policy, game, max_episode_steps
        self._decide = functools.partial(policy.decide, is_greedy)
        self._keeps_steps = keeps_steps
        self._has_warned, carry = False, policy.blank_carry(1)
        if game.is_traceable:
            code, count = code or SharedCode(), min(num_envs, _MAX_TRACED_ENVS)
            self._play = code.once(
                "evaluation/play", lambda: play_traced(game, count, carry, keeps_steps)
            )
            self._start: Any = code.compiled("evaluation/start", self._play.start, "once")
            self._scan = code.compiled("evaluation/scan", self._scanned)
            self._advance = self._advance_traced
        else:
            self._play = play_in_python(game, min(num_envs, _MAX_ENVS), carry, keeps_steps)
            self._start, self._advance = self._play.start, self._advance_in_python
            self._act = compiled(self._actions, "act")

    def play(
        self,
        params: Nest,
        counts: Counts,
        episodes: int,
        seed: int,
        rosters: Sequence[Roster] = (),
    ) -> Evaluation:
        """Plays that many episodes with each roster, by default with each of the game's own."""
        params, context = to_device((params, self._policy.context(counts)))
        results = [
            self.scores(params, context, on_device(each), episodes, seed)
            for each in rosters or self._game.rosters
        ]
        scores, steps = zip(*results, strict=True)
        return Evaluation.of(np.concatenate(scores), self._play.scoring, sum(steps))

    def scores(
        self,
        params: Nest,
        context: Array,
        roster: Roster,
        episodes: int,
        seed: int,
        take: Callable[..., None] | None = None,
    ) -> tuple[np.ndarray, int]:
        """Returns the `[episodes, fields]` scores, and the steps.

        Args:
            take: With `keeps_steps`, gets each few steps, as `EpisodeCutter.add` does.
        """
        count, ended, steps = self._play.num_envs, list[Running](), 0
        # Each environment has a quota: taking the first to finish would favour short episodes.
        wanted = episodes // count + (np.arange(count) < episodes % count)
        is_waiting = np.ones(count, bool)
        while wanted.any():
            # Environments cannot be reset one by one, so those that were cut wait for the others.
            if not wanted[~is_waiting].any():
                playing, is_waiting[:] = self._start((seed + steps) % 2**30, 0, roster), False
            playing, valid, last, running, kept = self._advance(playing, params, context, roster)
            is_cut = valid & ~last & (running.length >= self._max_steps)
            is_end = last | is_cut
            is_counted = (is_end.cumsum(0) - is_end < wanted) & (is_cut.cumsum(0) == is_cut)
            is_counted &= ~is_waiting
            steps += int(np.sum(valid & is_counted))
            if take:
                take(*kept, valid & is_counted, is_end)
            if (is_end := is_end & is_counted).any():
                ended.append(running.of(is_end))
                wanted -= is_end.sum(axis=0)
                is_waiting |= (is_cut & is_counted).any(axis=0)
            if is_waiting.any() and not self._has_warned:
                _LOG.warning("An episode was cut off at --eval_episode_steps=%d.", self._max_steps)
                self._has_warned = True
            runtime.current().heartbeat()
            runtime.current().check_stop()
        self._play.envs.infos.warn_of_missing()
        return self._play.scoring.scores_of(ended), steps

    def close(self) -> None:
        if not self._game.is_traceable:
            self._play.envs.close()

    def _actions(self, params: Nest, query: Any) -> Any:
        """Leaves out what only training records, so that no critic is computed."""
        decisions = self._decide(params, query).items()
        return {name: each._replace(carry=None, extras=None) for name, each in decisions}

    def _advance_in_python(
        self, playing: Playing, params: Nest, context: Array, roster: Roster
    ) -> _Stretch:
        decisions = self._act(params, self._play.query(playing, context))
        for name, each in decisions.items():
            decisions[name] = each._replace(actions=jax.tree.map(to_host, each.actions))
        before, (playing, step) = playing.observed, self._play.step(playing, decisions, 0, roster)
        kept = jax.tree.map(lambda x: x[None], (before, step)) if self._keeps_steps else None
        return playing, step.valid[None], step.last[None], playing.running.of(np.newaxis), kept

    def _advance_traced(self, playing: Playing, *arguments: Any) -> _Stretch:
        playing, outputs = self._scan(playing, *arguments)
        valid, last, running, kept, is_finite = jax.device_get(outputs)
        require_finite_fields(is_finite)
        return playing, valid, last, running, kept

    def _scanned(self, playing: Playing, params: Nest, context: Array, roster: Roster) -> Any:
        def step(playing: Playing, _: None) -> Any:
            decisions = self._decide(params, self._play.query(playing, context))
            before = playing.observed
            playing, step = self._play.step(playing, decisions, run_steps(context), roster)
            is_finite = finite_fields(step, self._game.environment.team.spec)
            kept = (before, step) if self._keeps_steps else None
            return playing, (step.valid, step.last, playing.running, kept, is_finite)

        return jax.lax.scan(step, playing, None, _STEPS_PER_CALL)
