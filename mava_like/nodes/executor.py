"""An executor steps many environments with one policy call, and writes blocks to replay."""

from typing import Any

import jax
import numpy as np
import tree

from mava_like.acting import Actor, ReturnTracker, check_finite, context_numbers
from mava_like.envs.team import Step
from mava_like.graph import context
from mava_like.nodes.counter import Tally, rest_at_limit
from mava_like.nodes.setup import Setup
from mava_like.nodes.variables import VariableClient
from mava_like.replay.layout import Happened
from mava_like.replay.writer import SequenceWriter

# Steps of all its environments that an executor collects for replay before it writes them.
_REPLAY_BLOCK_STEPS = 64


class Executor:
    def __init__(
        self,
        setup: Setup,
        *,
        variable_source: Any,
        replay: Any,
        counter: Any,
        metrics: Any,
        index: int,
        num_executors: int,
        num_envs: int,
        update_period: int,
        log_interval: int,
        stall_seconds: float,
        limits: dict[str, float],
    ) -> None:
        data = setup.system.data
        self._setup, self._replay, self._metrics = setup, replay, metrics
        self._place = index, num_executors
        self._log_interval = log_interval
        self._limits = limits
        self._tally = Tally(counter)
        self._policy = VariableClient(
            variable_source,
            update_period=update_period,
            give_up_seconds=stall_seconds,
            transform=jax.device_put,
        )
        self._envs = setup.source.make_batch(num_envs, data.uses_state)
        num_envs = self._envs.num_envs
        self._on_policy = data.kind == "queue"
        self._block_calls = data.length if self._on_policy else -(-_REPLAY_BLOCK_STEPS // num_envs)
        stride = None if self._on_policy else data.stride
        self._writer = SequenceWriter(setup.layout, num_envs, stride, data.burn_in)
        self._actor = Actor(setup.system, num_envs, 0, evaluation=False)
        self._tracker = ReturnTracker(num_envs, len(setup.system.spec.agents))
        self._first = np.ones(num_envs, bool)
        self._past_return = setup.source.team.per_agent(num_envs, np.float32)
        self._unlogged_returns: list[float] = []
        self._counts: dict[str, float] = {}

    def step(self) -> None:
        if not self._counts:
            self._begin()
        rest_at_limit(self._counts, self._limits)
        if self._on_policy:
            context.wait_until(self._replay.wants_rollouts)
            self._policy.update(wait=True)
        steps, episodes = self._collect_block()
        items = self._writer.flush(self._seen)
        # Counted first, so that weights trained on these steps never carry a lower count.
        self._counts = self._tally.add(executor_steps=steps, executor_episodes=episodes)
        self._log(steps)
        while len(items):
            items = items[context.wait_until(lambda: self._replay.insert(items)) :]  # noqa: B023

    def close(self) -> None:
        self._envs.close()

    def _begin(self) -> None:
        self._policy.update(wait=True)  # Weights come after a restore, so the counts are there too.
        self._counts = self._tally.add()
        seed = self._setup.node_seed(self._counts["executor_steps"])
        self._actor.reseed(seed)
        self._seen = self._envs.reset(seed)

    def _collect_block(self) -> tuple[int, int]:
        node, count = context.current(), self._envs.num_envs
        numbers = jax.device_put(context_numbers(self._counts, *self._place))
        steps, returns = 0, []
        for _ in range(self._block_calls):
            node.check_stop()
            self._policy.update()
            actions, carry, extras = self._actor.act(
                self._policy.value, self._seen.observation, self._first, numbers
            )
            step = self._envs.step(actions)
            check_finite(step)
            version = np.full(count, self._policy.version, np.int32)
            happened = Happened(
                actions,
                step.reward,
                step.discount,
                step.acted,
                self._track_past_return(step),
                extras,
                step.valid,
                version,
            )
            self._writer.add(self._seen, happened, carry)
            if step.final:
                nothing = tree.map_structure(np.zeros_like, happened)
                self._writer.add(step.final, nothing, carry, keep=step.last)
            self._seen, self._first = step.seen, step.first
            steps += np.count_nonzero(step.valid)
            returns.append(self._tracker.add(step))
            node.heartbeat()
        finished = np.concatenate(returns).mean(axis=1).tolist()
        self._unlogged_returns += finished
        return int(steps), len(finished)

    def _track_past_return(self, step: Step) -> dict[str, np.ndarray]:
        if (discount := self._setup.system.data.return_discount) is None:
            return {}
        kept = np.float32(discount) * ~self._first[:, None]
        self._past_return = {
            g: kept * past + step.reward[g] for g, past in self._past_return.items()
        }
        return self._past_return

    def _log(self, steps: int) -> None:
        """The executor whose block passes a multiple writes, so more executors log no more."""
        if self._counts["executor_steps"] % self._log_interval >= steps:
            return
        if returns := self._unlogged_returns:
            values = {
                "mean_return": float(np.mean(returns)),
                "episodes": len(returns),
                "policy_lag": max(self._counts["trainer_steps"] - self._policy.version, 0),
            }
            self._metrics.write("executor", self._counts, self._policy.version, values)
            self._unlogged_returns = []
