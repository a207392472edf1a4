"""Plays whole episodes, for the evaluator and for a saved policy."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mava_like.batch import Nest
from mava_like.compute.acting import Actor
from mava_like.compute.compilation import compiled, to_device
from mava_like.compute.learner import from_named_arrays
from mava_like.compute.players import NetworkPlayer, Rivals
from mava_like.compute.scan import Player, Playing, Totals, traced
from mava_like.envs.adapters.base import Adapter
from mava_like.envs.episodes import ScoreSums, Scoring
from mava_like.envs.step import select_rows
from mava_like.envs.traced import TracedEnvs
from mava_like.graph import runtime
from mava_like.rollout.contests import BothSeats, Opponent, WithOpponents
from mava_like.rollout.query import Counts, pack_context
from mava_like.rollout.records import checked_record
from mava_like.rollout.whole_episodes import MAX_ENVS, WholeEpisodes, warning_of_cut
from mava_like.system import System

_MAX_TRACED_ENVS = 1024
_STEPS_PER_CALL = 64  # Between two looks for a stop.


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
    """Plays a system's weights in an environment that is stepped from Python."""

    def __init__(
        self,
        system: System,
        environment: Adapter,
        num_envs: int,
        max_episode_steps: float = math.inf,
        is_greedy: bool = True,
    ) -> None:
        self._episodes = WholeEpisodes(environment, num_envs, max_episode_steps)
        self._scoring, self.num_envs = environment.scoring, self._episodes.envs.num_envs
        self._actor = Actor(system, self.num_envs, 0, evaluation=is_greedy)

    def play(self, params: Nest, counts: Counts, episodes: int, seed: int) -> Evaluation:
        scores, steps = self._scores(params, counts, episodes, seed)
        return Evaluation.of(scores, self._scoring, steps)

    def close(self) -> None:
        self._episodes.envs.close()

    def _scores(
        self, params: Nest, counts: Counts, episodes: int, seed: int
    ) -> tuple[np.ndarray, int]:
        params, context = to_device((params, pack_context(counts)))
        self._actor.reseed(seed)
        return self._episodes.play(
            functools.partial(self._actor.act, params, context=context), episodes, seed
        )


class OpponentEvaluationLoop(EvaluationLoop):
    """Plays that many episodes against each opponent, half from each seat."""

    def __init__(self, rivals: Rivals, system: System, environment: Adapter, *options: Any) -> None:
        self._seats, self._rivals = BothSeats(), rivals
        wrap = functools.partial(WithOpponents, environment.team, rivals.labels, self._seats)
        super().__init__(
            system, environment.with_contest(opponents=rivals.labels, wrap=wrap), *options
        )
        self._fixed = [
            Opponent(label, make(environment.team, self.num_envs))
            for label, make in rivals.fixed.items()
        ]
        self._past = NetworkPlayer(system, None, {}, "sample", environment.team, self.num_envs)

    def _scores(
        self, params: Nest, counts: Counts, episodes: int, seed: int
    ) -> tuple[np.ndarray, int]:
        snapshots = {} if self._fixed else self._rivals.snapshots()
        past = [
            Opponent(label, self._past.with_weights(from_named_arrays(params, arrays), counts))
            for label, arrays in snapshots.items()
        ]
        results = []
        for opponent in self._fixed + past:
            self._seats.opponent = opponent
            results.append(super()._scores(params, counts, episodes, seed))
        return np.concatenate([scores for scores, _ in results]), sum(steps for _, steps in results)


class CompiledEvaluationLoop:
    """The same for an environment in JAX, whose episodes are played on the device."""

    def __init__(
        self, system: System, envs: TracedEnvs, max_episode_steps: float, is_greedy: bool
    ) -> None:
        self._scoring, self._infos, self._num_envs = envs.scoring, envs.infos, envs.num_envs
        self._max_steps = int(min(max_episode_steps, 2**31 - 1))
        self._warn_of_cut = warning_of_cut(max_episode_steps)
        self._player = Player(system, envs, evaluation=is_greedy)
        self._start, self._advance = compiled(self._player.start, "once"), compiled(self._steps)

    def play(self, params: Nest, counts: Counts, episodes: int, seed: int) -> Evaluation:
        params, context = to_device((params, pack_context(counts)))
        scores, steps = [], 0
        # The copies play one episode each, so that a short one is no more likely than a long one.
        for begin in range(0, episodes, self._num_envs):
            playing = self._start(np.uint32((seed + begin) % 2**30))
            running, sums = np.arange(self._num_envs) < episodes - begin, playing.running
            while running.any():
                playing, sums, *outputs = self._advance(params, context, playing, running, sums)
                running, totals, was_cut = jax.device_get(outputs)
                totals.require_finite()
                steps += int(totals.steps)
                if was_cut:
                    self._warn_of_cut()
                runtime.current().heartbeat()
                runtime.current().check_stop()
            on_host = jax.tree.map(lambda x: np.asarray(x, float), sums)
            scores.append(self._scoring.scores(on_host)[: episodes - begin])
        self._infos.warn_of_missing()
        return Evaluation.of(np.concatenate(scores), self._scoring, steps)

    def close(self) -> None:
        """It holds nothing."""

    def _steps(self, params: Nest, context: Any, playing: Playing, running: Any, sums: Any) -> Any:
        def step(now: Nest) -> Nest:
            count, playing, sums, running, totals, was_cut = now
            playing, _, step = self._player.step(params, playing, context)
            totals = totals.plus(self._player.totals(step._replace(valid=running), sums))
            sums = select_rows(running, playing.running, sums, jnp)
            is_cut = running & ~step.last & (playing.envs.steps >= self._max_steps)
            running &= ~step.last & ~is_cut
            return count + 1, playing, sums, running, totals, was_cut | is_cut.any()

        start = 0, playing, sums, running, Totals.zero(self._scoring), False
        return jax.lax.while_loop(lambda x: x[3].any() & (x[0] < _STEPS_PER_CALL), step, start)[1:]


def open_evaluation(
    system: System,
    environment: Adapter,
    episodes: int,
    max_episode_steps: float,
    mode: str,
    rivals: Rivals | None = None,
) -> EvaluationLoop | CompiledEvaluationLoop:
    """Returns the loop that suits the environment, with as many copies as the episodes can use."""
    how = max_episode_steps, mode == "greedy"
    if rivals:
        return OpponentEvaluationLoop(rivals, system, environment, min(episodes, MAX_ENVS), *how)
    if environment.is_compiled:
        return CompiledEvaluationLoop(
            system, traced(environment, min(episodes, _MAX_TRACED_ENVS)), *how
        )
    return EvaluationLoop(system, environment, min(episodes, MAX_ENVS), *how)
