"""The evaluator scores published weights without exploration."""

from collections.abc import Sequence
from typing import Any

from mava_like.acting import Evaluation, Player
from mava_like.graph import context
from mava_like.learner import named_arrays
from mava_like.nodes.counter import Tally
from mava_like.nodes.setup import Setup
from mava_like.nodes.shares import Shares
from mava_like.nodes.variables import POLICY, Variable
from mava_like.stepping import return_fields
from mava_like.system import System

# At leisure, the run takes this many steps for each of the evaluator's. Counting steps instead of
# seconds keeps `inline` repeatable.
_LEISURE_RATIO = 5


class Evaluator:
    def __init__(
        self,
        system: System,
        setup: Setup,
        *,
        variable_source: Any,
        counter: Any,
        checkpointer: Any,
        metrics: Any,
        episodes: int,
        max_episode_steps: int,
        by_interval: bool,
        stop_at_return: float | None,
    ) -> None:
        self._setup = setup
        self._variables, self._counter = variable_source, counter
        self._checkpointer, self._metrics = checkpointer, metrics
        self._episodes = episodes
        self._by_interval = by_interval
        self._stop_at_return = stop_at_return
        self._tally = Tally(counter)
        self._envs = setup.source.make_batch(min(episodes, Player.MAX_ENVS))
        self._player = Player(system, self._envs, max_episode_steps)
        self._scored: tuple[int, Evaluation] | None = None
        self._scored_step: int | None = None
        self._due_at_progress = 0.0
        self._shares = Shares()

    def step(self) -> None:
        if self._by_interval:
            context.wait_until(self._score_snapshot)
            return
        context.wait_until(lambda: self._counter.wait_for_progress(self._due_at_progress))
        policy = self._newest(self._scored[0] if self._scored else None)
        evaluation = self._score(policy, [{}])
        progress = policy.counts["executor_steps"] + policy.counts["trainer_steps"]
        self._due_at_progress = progress + _LEISURE_RATIO * evaluation.steps

    def close(self) -> None:
        try:
            context.current().check_stop()
            while self._by_interval and self._score_snapshot():
                pass
            self._score(self._newest(None), [{"final": True}])
        finally:
            self._envs.close()

    def _newest(self, known_version: int | None) -> Variable:
        return context.wait_until(lambda: self._variables.fetch(POLICY, known_version, True))

    def _score_snapshot(self) -> bool:
        if self._scored_step is None:
            self._newest(None)  # Weights come after a restore, so the metrics are rewound too.
            scored = self._metrics.last_eval_step()
            self._scored_step = -1 if scored is None else scored
        snapshot = self._variables.oldest_snapshot(self._scored_step)
        if snapshot is None:
            return False
        steps, policy = snapshot
        self._score(policy, [{"eval_step": step} for step in steps])
        self._scored_step = steps[-1]
        return True

    def _score(self, policy: Variable, labels: Sequence[dict[str, Any]]) -> Evaluation:
        """Plays the policy, unless it was the last one played, and writes a record for each label."""
        if self._scored is None or self._scored[0] != policy.version:
            self._scored = policy.version, self._play(policy)
        result = self._scored[1]
        values = {
            "mean_return": result.mean_return,
            "std_return": result.std_return,
            "episodes": result.episodes,
            **return_fields(result.agent_returns.items()),
            **self._shares.since_last(),
        }
        for label in labels:
            self._metrics.write("evaluator", policy.counts, policy.version, values | label)
        if self._stop_at_return is not None and result.mean_return >= self._stop_at_return:
            context.stop_program(f"the evaluation return reached {self._stop_at_return:g}")
        return result

    def _play(self, policy: Variable) -> Evaluation:
        node = context.current()

        def after_step() -> None:
            node.heartbeat()
            node.check_stop()

        context.show_status(policy_version=policy.version)
        seed = self._setup.node_seed(policy.version)
        result = self._player.play(policy.value, policy.counts, self._episodes, seed, after_step)
        self._tally.add(evaluator_steps=result.steps, evaluator_episodes=result.episodes)
        self._checkpointer.offer_best(named_arrays(policy.value), policy.counts, result.mean_return)
        return result
