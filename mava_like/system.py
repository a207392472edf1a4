"""What an algorithm must provide. The framework owns jit, seeds, devices, checkpoints and logs."""

import abc
import dataclasses
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from mava_like.batch import Action, Array, Batch, Nest, Observations, TeamSpec
from mava_like.errors import UsageError
from mava_like.schedules import Schedule

Update = tuple[Nest, dict[str, Array], Array]


@dataclasses.dataclass(frozen=True)
class DataSpec:
    """The experience that a system trains on.

    Attributes:
        kind: A `queue` gives each rollout to the trainer once, and rollouts run on over resets.
            `uniform` and `prioritized` replay hold sequences of one episode each.
        batch_size: Sequences in one update.
        length: Steps of a sequence, after the burn-in.
        stride: Replay starts a sequence at every `stride`-th step of an episode.
        burn_in: Steps that come before, to warm up recurrent state.
        capacity: Sequences that replay holds.
        min_size: Sequences in replay before training starts.
        samples_per_insert: How often replay gives out a sequence, on average. None sets no limit.
        priority_exponent: Sequences are drawn in proportion to their priority to this power.
        importance_exponent: How fully `Batch.weight` corrects for that, from 0 to 1.
        updates_per_call: Updates in one compiled call. Weights are published after each call.
        num_envs: The default number of environments, over all executors.
        uses_state: Whether to record the environment's global state.
        return_discount: If given, `Batch.past_return` has each episode's rewards so far, with the
            older ones discounted by this. It tells a system the scale of returns.
        max_policy_lag: With 0, executors fill a queue only while the next batch lacks data. With
            more, they go on while the trainer learns, and start out of step. Steps of weights that
            are more trainer steps old than this reach `update` as not `acted`.
        team_reward: Whether the system learns from the mean of the agents' rewards. A zero-sum
            game is then refused.
    """

    kind: Literal["queue", "uniform", "prioritized"]
    batch_size: int
    length: int
    stride: int = 1
    burn_in: int = 0
    capacity: int = 100_000
    min_size: int = 1
    samples_per_insert: float | None = None
    priority_exponent: float = 0.6
    importance_exponent: float = 1.0
    updates_per_call: int = 1
    num_envs: int = 8
    uses_state: bool = False
    return_discount: float | None = None
    max_policy_lag: int = 0
    team_reward: bool = False


class Count(NamedTuple):
    """A traced whole number, `high * 2^32 + low`, that stays exact where an int32 would overflow."""

    high: Array  # Both are uint32.
    low: Array

    def plus(self, amount: Array) -> "Count":
        low = self.low + amount.astype(np.uint32)
        return Count(self.high + (low < self.low), low)

    def as_float(self) -> Array:
        return self.high.astype(np.float32) * 2.0**32 + self.low.astype(np.float32)

    def remainder(self, period: int) -> Array:
        """Returns the count modulo a period below 2^31, as an int32."""
        remainder = self.high % period
        for _ in range(32):  # Multiplies by 2^32, in steps that cannot overflow.
            remainder = 2 * remainder % period
        return ((remainder + self.low % period) % period).astype(np.int32)


class Context(NamedTuple):
    """Where the run stands. The first four are traced float32 scalars, so they round above 2^24."""

    executor_steps: Array
    trainer_steps: Array
    executor_index: Array
    num_executors: Array
    evaluation: bool
    version: Array = None  # The trainer steps, in the form of `Batch.version`.
    exact_executor_steps: Count | None = None
    exact_trainer_steps: Count | None = None


class Imagined(NamedTuple):
    """What a step of a `Model` would give, as `[B, ...]`."""

    state: Nest
    features: Array  # These two are what the next mover would see, without an axis of agents.
    legal: Array
    reward: Array  # Of the agent who moved.
    others_reward: Array  # The sum of the other agents'.
    discount: Array  # 0 if the step ends the game. A time limit does not.
    keeps_turn: Array  # Whether the same agent moves next.


class Model(NamedTuple):
    """The environment itself, to try moves in. Its chance comes from the key alone, never from the future."""

    state: Nest  # [B, ...]; the true one, behind the observation.
    step: Callable[[Nest, Action, Array], Imagined]  # Of a state, the mover's action and a key.


def as_version(trainer_steps: float) -> np.int32:
    """Wraps a count into an int32. The difference of two such versions stays exact."""
    return np.int64(trainer_steps).astype(np.int32)


class System(abc.ABC):
    """An algorithm, as pure functions that the framework compiles.

    `Config` is a frozen dataclass whose fields become flags. The constructor sets `data`, and
    raises `UsageError` if the system does not fit the team.
    """

    Config: ClassVar[type]
    needs_dataset: ClassVar[bool] = False  # It could learn nothing from its own play.
    data: DataSpec
    # The framework sets these. `config` holds a schedule's larger end, until `at_step` traces it.
    schedules: Mapping[str, Schedule] = MappingProxyType({})
    # The float settings in which mapped runs differ, each with its place among all the run's.
    mapped: Mapping[str, int] = MappingProxyType({})

    def __init__(self, config: Any, spec: TeamSpec) -> None:
        self.config = config
        self.spec = spec

    @classmethod
    def defaults_for(cls, spec: TeamSpec) -> dict[str, Any]:
        """Returns settings that suit this kind of team better than the config's own defaults."""
        return {}

    @abc.abstractmethod
    def init(self, key: Array) -> Nest:
        """Returns all that is learned: weights, optimiser state, targets and normalisers."""

    @abc.abstractmethod
    def policy(self, state: Nest) -> Nest:
        """Returns the part of the state that `act` needs."""

    def initial_carry(self) -> Nest:
        """Returns the recurrent state of one environment at the start of an episode."""
        return ()

    @abc.abstractmethod
    def act(
        self, params: Nest, carry: Nest, observation: Observations, key: Array, context: Context
    ) -> tuple[dict[str, Action], Nest, Nest]:
        """Returns actions, the next carry and extras to record, for `[B, N, ...]` observations."""

    def search(
        self,
        params: Nest,
        carry: Nest,
        observation: Observations,
        key: Array,
        context: Context,
        model: Model,
    ) -> tuple[dict[str, Action], Nest, Nest]:
        """If overridden, takes the place of `act` wherever the environment is at hand.

        Its results have the shapes of `act`'s, which still serves an export.
        """
        return self.act(params, carry, observation, key, context)

    @property
    def searches(self) -> bool:
        return type(self).search is not System.search

    def predictor(self, state: Nest) -> Nest:
        """Returns `policy(state)`, with any further entries that `predict` can use, such as a critic."""
        return self.policy(state)

    def predict(
        self, params: Nest, carry: Nest, observation: Observations, context: Context, state: Array
    ) -> dict[str, dict[str, Array]]:
        """Returns, by group, what the system has of these for `[B, N, ...]` observations.

        `probabilities` and `q_values` are shaped as `legal`, `mean` and `std` as a continuous action
        and in its units of -1 to 1, and `value` as `present`.

        Args:
            params: From `predictor`, or from `policy` where a checkpoint holds no more than that.
            state: The environment's `[B, state_size]` global state, or None if it is not known.
        """
        raise UsageError(f"{type(self).__name__} has no predict() method.")

    @abc.abstractmethod
    def update(self, state: Nest, batch: Batch, key: Array, context: Context) -> Update:
        """Returns the next state, scalar metrics, and a priority for each sequence or None."""
