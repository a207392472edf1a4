"""An executor steps many environments with one policy call, and writes blocks to replay."""

import contextlib
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol

import numpy as np

from mava_like.graph import context
from mava_like.nodes.counter import Tally, rest_at_limit
from mava_like.nodes.lane import Lane
from mava_like.nodes.setup import Setup
from mava_like.nodes.shares import Shares
from mava_like.stepping import Decision, Query, context_numbers, return_fields

# Steps of all its environments that an executor collects for replay before it writes them.
_REPLAY_BLOCK_STEPS = 64

# Waits for a decision, and returns it with the version of the weights that made it.
Answer = Callable[[], tuple[Decision, int]]


class PolicyClient(Protocol):
    """An executor's way to the policy: its own copy, or the inference node."""

    def catch_up(self) -> None:
        """Waits until the newest weights are in use."""

    def ask(self, query: Query) -> Answer: ...


class CentralPolicy:
    """Asks the inference node in the background, so that the executor can step another lane."""

    def __init__(self, inference: Any) -> None:
        self._inference = inference

    def catch_up(self) -> None:
        self._inference.catch_up()

    def ask(self, query: Query) -> Answer:
        node = context.current()
        future = node.submit(lambda: self._inference.decide(query))
        return lambda: node.result_of(future)


class Executor:
    def __init__(
        self,
        setup: Setup,
        *,
        make_policy: Callable[[], PolicyClient],
        replay: Any,
        counter: Any,
        metrics: Any,
        index: int,
        num_executors: int,
        num_envs: int,
        num_lanes: int,
        log_interval: int,
        limits: dict[str, float],
    ) -> None:
        self._setup, self._replay, self._metrics = setup, replay, metrics
        self._place = index, num_executors
        self._log_interval = log_interval
        self._limits = limits
        self._tally = Tally(counter)
        self._policy = make_policy()
        self._lanes = [Lane(setup, num_envs // num_lanes) for _ in range(num_lanes)]
        self._on_policy = setup.data.kind == "queue"
        replay_calls = -(-_REPLAY_BLOCK_STEPS // sum(lane.num_envs for lane in self._lanes))
        self._block_calls = setup.data.length if self._on_policy else replay_calls
        self._version = 0
        self._shares = Shares()
        self._unlogged_returns: list[np.ndarray] = []
        self._counts: dict[str, float] = {}
        self._insertion: Future[None] | None = None

    def step(self) -> None:
        if not self._counts:
            self._begin()
        rest_at_limit(self._counts, self._limits)
        if self._on_policy:
            context.wait_until(self._replay.wants_rollouts)
            self._policy.catch_up()
        self._play(self._block_calls)
        blocks, steps, returns = zip(*(lane.flush() for lane in self._lanes), strict=True)
        finished = np.concatenate(returns)
        self._unlogged_returns.append(finished)
        self._finish_insertion()
        # Counted first, so that weights trained on these steps never carry a lower count.
        self._counts = self._tally.add(executor_steps=sum(steps), executor_episodes=len(finished))
        self._log(sum(steps))
        items = np.concatenate(blocks) if len(blocks) > 1 else blocks[0]
        if self._on_policy:  # Whether another rollout is wanted depends on this one.
            self._insert(items)
        else:
            self._insertion = context.current().submit(lambda: self._insert(items))

    def close(self) -> None:
        with contextlib.suppress(context.Stopped):
            self._finish_insertion()
        for lane in self._lanes:
            lane.close()

    def _insert(self, items: np.ndarray) -> None:
        def attempt() -> int:
            taken: int = self._replay.insert(items)
            if not taken and context.current().closing:
                raise context.Stopped  # The trainer may never make room again.
            return taken

        while len(items):
            items = items[context.wait_until(attempt) :]

    def _finish_insertion(self) -> None:
        """One block travels to replay while the next is played."""
        insertion, self._insertion = self._insertion, None
        if insertion:
            context.current().result_of(insertion)

    def _begin(self) -> None:
        self._policy.catch_up()  # Weights come after a restore, so the counts are there too.
        self._counts = self._tally.add()
        for number, lane in enumerate(self._lanes):
            lane.reset(self._setup.node_seed(self._counts["executor_steps"], number))
        if self._setup.data.max_policy_lag:
            # Out of step, executors hand in their rollouts at different times.
            index, executors = self._place
            self._play(self._block_calls * index // executors, record=False)

    def _play(self, calls: int, record: bool = True) -> None:
        """One lane steps while the answer for the other is on its way."""
        node, numbers = context.current(), context_numbers(self._counts, *self._place)
        answers = [self._policy.ask(lane.query(numbers)) for lane in self._lanes if calls]
        for calls_left in reversed(range(calls)):
            node.check_stop()
            for number, lane in enumerate(self._lanes):
                decision, self._version = answers[number]()
                lane.advance(decision, self._version, record)
                if calls_left:
                    answers[number] = self._policy.ask(lane.query(numbers))
            node.heartbeat()

    def _log(self, steps: int) -> None:
        """The executor whose block passes a multiple writes, so more executors log no more."""
        if self._counts["executor_steps"] % self._log_interval >= steps:
            return
        if len(returns := np.concatenate(self._unlogged_returns)):
            agents = self._setup.source.team.spec.agents
            values = {
                "mean_return": float(np.mean(returns)),
                "episodes": len(returns),
                "policy_lag": max(self._counts["trainer_steps"] - self._version, 0),
                **return_fields(zip(agents, returns.mean(axis=0), strict=True)),
                "executor": self._place[0],
                **self._shares.since_last(),
            }
            self._metrics.write("executor", self._counts, self._version, values)
            self._unlogged_returns = []
