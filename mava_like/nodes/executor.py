"""The executor node."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from mava_like.envs.episodes import ScoreSums
from mava_like.graph import runtime
from mava_like.nodes.counter import Counter, CounterClient, rest_at_limit
from mava_like.nodes.metrics import Metrics
from mava_like.nodes.replay_sender import ReplaySender
from mava_like.nodes.time_shares import TimeShares
from mava_like.replay.shards import Route
from mava_like.rollout.env_loop import EnvLoop
from mava_like.rollout.game import Game, Roster
from mava_like.rollout.query import Counts, Decisions, Query, pack_context
from mava_like.rollout.records import checked_record
from mava_like.rollout.spec import RunSpec, block_length, node_seed

# Waits for the learners' decisions, and returns them with the trainer steps of each one's weights.
Answer = Callable[[], tuple[Decisions, dict[str, int]]]
# Takes the loops, and the policy calls that they will make before it is asked again.
Matchmaker = Callable[[Sequence[Any], float], Roster]

# Replay's blocks are small. More executors than this count several at once, to spare the counter.
_COUNTING_EXECUTORS = 32


class PolicyClient(Protocol):
    """An executor's way to the policy: its own copy, or the inference node."""

    def catch_up(self) -> None:
        """Waits until the newest weights are in use."""

    def ask(self, query: Query) -> Answer: ...


class CentralPolicy:
    """Asks the inference node in the background, so that the executor can step another split."""

    def __init__(self, inference: Any) -> None:
        """Takes the handle of an `Inference`, whose module would import JAX."""
        self._inference = inference

    def catch_up(self) -> None:
        self._inference.catch_up()

    def ask(self, query: Query) -> Answer:
        node = runtime.current()
        future = node.submit(lambda: self._inference.decide(query._replace(model=None)))
        return lambda: node.result_of(future)


@dataclasses.dataclass(eq=False)
class Executor:
    """Steps many environments with one policy call, and writes blocks of sequences to replay.

    With two splits, one half of the environments steps while the other waits for its actions.
    """

    spec: RunSpec
    counter: Counter
    metrics: Metrics
    routes: dict[str, Route]  # To each learner's replay.
    make_policy: Callable[[], PolicyClient]
    make_matchmaker: Callable[[], Matchmaker] | None  # Where the run plays against itself.
    index: int
    num_executors: int
    num_envs: int
    num_splits: int
    log_interval: int
    limits: dict[str, float]

    def __post_init__(self) -> None:
        self._counter_client = CounterClient(self.counter)
        self._policy = self.make_policy()
        self._matchmaker = self.make_matchmaker and self.make_matchmaker()
        self._roster = self.spec.game.rosters[0]
        self._loops = self._make_loops()
        self._sender = ReplaySender(self.spec.learners, self.routes)
        self._block_calls = block_length(self.spec.pace, sum(loop.num_envs for loop in self._loops))
        shared = math.ceil(self.num_executors / _COUNTING_EXECUTORS)
        self._blocks_to_count = 1 if self._sender.on_policy else shared
        self._uncounted: list[tuple[int, int]] = []  # The steps and episodes of each block.
        self._versions: dict[str, int] = {}
        self._time_shares = TimeShares()
        self._unlogged = self.spec.game.scoring.no_episodes()
        self._counts: dict[str, float] = {}

    def step(self) -> None:
        if not self._counts:
            self._begin()
        rest_at_limit(self._counts, self.limits)
        self._sender.wait_until_wanted()
        if self._sender.on_policy:
            self._policy.catch_up()
        if self._matchmaker:  # On-policy, the newest weights play on both sides.
            calls = math.inf if self._sender.on_policy else self._block_calls
            self._roster = self._matchmaker(self._loops, calls)
        self._play(self._block_calls)
        blocks, steps, scores = zip(*(loop.flush() for loop in self._loops), strict=True)
        ended = functools.reduce(ScoreSums.plus, scores)
        self._unlogged = self._unlogged.plus(ended)
        self._sender.finish()
        self._uncounted.append((sum(steps), int(ended.episodes)))
        # Counted first, so that weights trained on this block carry no lower count.
        if len(self._uncounted) == self._blocks_to_count:
            self._count_blocks()
        self._sender.send(blocks)

    def close(self) -> None:
        with contextlib.suppress(runtime.Stopped):
            if self._uncounted:
                self._count_blocks()
            self._sender.finish()
        for loop in self._loops:
            loop.close()

    def _count_blocks(self) -> None:
        steps, episodes = map(sum, zip(*self._uncounted, strict=True))
        self._uncounted.clear()
        self._count(executor_steps=steps, executor_episodes=episodes)
        self._log(steps)

    def _count(self, **amounts: float) -> None:
        self._counts = self._counter_client.add(**amounts)
        if curriculum := self.spec.game.environment.curriculum:
            curriculum.steps = self._counts["executor_steps"]

    def _make_loops(self) -> list[Any]:
        size = self.num_envs // self.num_splits
        return [EnvLoop(self.spec, size) for _ in range(self.num_splits)]

    def _begin(self) -> None:
        self._policy.catch_up()  # Weights come after a restore, so the counts are there too.
        self._count()
        if self._matchmaker:
            self._roster = self._matchmaker([], math.inf)
        for number, loop in enumerate(self._loops):
            seed = node_seed(self.spec.seed, self._counts["executor_steps"], number)
            loop.reset(seed, self._context(), self._roster)
        if self.spec.pace.max_policy_lag:
            # Out of step, executors hand in their rollouts at different times.
            self._play(self._block_calls * self.index // self.num_executors, is_recorded=False)

    def _play(self, calls: int, is_recorded: bool = True) -> None:
        node, context, steps = runtime.current(), self._context(), self._counts["executor_steps"]
        answers = [self._policy.ask(loop.query(context)) for loop in self._loops if calls]
        for calls_left in reversed(range(calls)):
            node.check_stop()
            for number, loop in enumerate(self._loops):
                decisions, self._versions = answers[number]()
                loop.advance(decisions, self._versions, steps, self._roster, is_recorded)
                if calls_left:
                    answers[number] = self._policy.ask(loop.query(context))
            node.heartbeat()

    def _context(self) -> np.ndarray:
        return pack_context(self._counts, self.spec.learners, self.index, self.num_executors)

    def _log(self, steps: int) -> None:
        """The executor whose block passes a multiple writes, so more executors log no more."""
        if self._counts["executor_steps"] % self.log_interval >= steps:
            return
        if self._unlogged.episodes:
            game, version = self.spec.game, sum(self._versions.values())
            lag = self._counts["trainer_steps"] - version
            values = executor_record(game, self._unlogged, self._counts, lag, self.index)
            values |= self._time_shares.since_last()
            self.metrics.write("executor", self._counts, version, values)
            self._unlogged = game.scoring.no_episodes()


def executor_record(
    game: Game, scores: ScoreSums, counts: Counts, lag: float, executor: int
) -> dict[str, Any]:
    values = checked_record(game.scoring, scores) | {
        "policy_lag": max(lag, 0),
        "executor": executor,
    }
    if curriculum := game.environment.curriculum:
        values |= {f"env/{n}": x for n, x in curriculum.at(counts["executor_steps"], np).items()}
    for name, weight in game.environment.reward_weights.items():
        values[f"reward_weight/{name}"] = weight.at(counts["executor_steps"], np)
    return values
