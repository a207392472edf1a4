"""The evaluator node."""

import dataclasses
from typing import Any

from mava_like.compute.acting import JointPolicy
from mava_like.compute.compilation import SharedCode
from mava_like.compute.evaluation import Evaluation, EvaluationLoop
from mava_like.compute.exploitability import EXPLOITABILITY, Exploitability
from mava_like.compute.learner import named_arrays
from mava_like.compute.players import against_snapshots
from mava_like.graph import runtime
from mava_like.nodes.checkpointer import Checkpointer
from mava_like.nodes.counter import Counter, CounterClient
from mava_like.nodes.evaluation_schedule import EvaluationSchedule
from mava_like.nodes.metrics import Metrics
from mava_like.nodes.time_shares import TimeShares
from mava_like.nodes.variable import Variable
from mava_like.nodes.variables import VariableSource
from mava_like.rollout.game import PAST, Game
from mava_like.rollout.spec import node_seed
from mava_like.runs.past_policies import PastPolicies
from mava_like.runs.ranking import Ranking


@dataclasses.dataclass(eq=False)
class Evaluator:
    """Plays published weights, records their score, and offers them as the best."""

    policy: JointPolicy
    game: Game
    seed: int
    counter: Counter
    metrics: Metrics
    variable_source: VariableSource
    checkpointer: Checkpointer
    episodes: int
    max_episode_steps: int
    eval_interval: int | None
    stop_at_return: float | None
    best_by: str
    is_greedy: bool
    pool: PastPolicies | None
    code: SharedCode
    ends_the_run: bool  # Otherwise the launch only pauses it, and no evaluation is final.
    exploitability: Exploitability | None = None

    def __post_init__(self) -> None:
        services = self.variable_source, self.counter, self.metrics
        self._schedule = EvaluationSchedule(self.eval_interval, *services)
        self._counter_client = CounterClient(self.counter)
        how = self.episodes, self.max_episode_steps, self.is_greedy
        self._loop = EvaluationLoop(self.policy, self.game, *how, self.code)
        self._ranking = Ranking(self.best_by)
        self._scored: tuple[int, Evaluation] | None = None
        self._time_shares = TimeShares()

    def step(self) -> None:
        self._score(*self._schedule.wait_for_next())

    def close(self) -> None:
        try:
            runtime.current().check_stop()
            for due in self._schedule.remaining(self.ends_the_run):
                self._score(*due)
        finally:
            self._loop.close()

    def _score(self, policy: Variable, labels: list[dict[str, Any]]) -> None:
        """Plays the policy, unless it was the last one played, and writes a record for each label."""
        if self._scored is None or self._scored[0] != policy.version:
            self._scored = policy.version, self._play(policy)
        values = self._scored[1].metrics | self._time_shares.since_last()
        for label in labels:
            self.metrics.write("evaluator", policy.counts, policy.version, values | label)
            self._schedule.note_recorded(label)
        if reason := self._ranking.reached(values.get(self._ranking.field), self.stop_at_return):
            runtime.stop_program(reason)

    def _play(self, policy: Variable) -> Evaluation:
        runtime.show_status(policy_version=policy.version)
        seed, rosters = node_seed(self.seed, policy.version), self.game.rosters
        if self.pool and PAST in self.game.opponents:
            snapshots, context = (
                runtime.wait_until(self.pool.spread),
                self.policy.context(policy.counts),
            )
            rosters = against_snapshots(self.game, snapshots, policy.value, context)
        result = self._loop.play(policy.value, policy.counts, self.episodes, seed, rosters)
        if self.exploitability:
            result.metrics[EXPLOITABILITY] = self.exploitability.of(policy.value, policy.counts)
        self._schedule.note_played(policy, result.steps)
        self._counter_client.add(evaluator_steps=result.steps, evaluator_episodes=result.episodes)
        offer = named_arrays(policy.value), policy.counts, result.mean_return
        if self._ranking == Ranking():
            self.checkpointer.offer_best(*offer)
        elif self._ranking.field in result.metrics:
            self.checkpointer.offer_best(*offer, result.metrics[self._ranking.field])
        return result
