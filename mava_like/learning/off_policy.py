"""What systems that learn from replay share: settings, n-step transitions and target networks."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax

from mava_like.batch import Array, Batch, Nest
from mava_like.errors import UsageError
from mava_like.learning import teams
from mava_like.learning.base import BaseConfig, Extra, RecurrentConfig
from mava_like.learning.networks import at_time
from mava_like.learning.normalizers import Moments
from mava_like.settings import setting
from mava_like.system import DataSpec

MAX_COUNT = 2**31 - 1  # JAX counts in 32 bits.


@dataclasses.dataclass(frozen=True)
class ReplayConfig(BaseConfig):
    """The settings of every system that learns from replay."""

    n_step: int = setting(3, "Rewards in a target before it bootstraps.", minimum=1, maximum=1024)
    batch_size: int = setting(128, "Transitions in one update; sequences if recurrent.", minimum=1)
    samples_per_insert: float | None = setting(
        8.0, "How often each is trained on. none lets both sides run freely.", above=0
    )
    updates_per_call: int = setting(8, "Updates in one compiled call.", minimum=1, maximum=1024)
    replay_size: int = setting(200_000, "Steps that replay holds.", minimum=1)
    min_replay_size: int = setting(1000, "Steps in replay before training starts.", minimum=1)
    prioritized: bool = setting(False, "Samples in proportion to the error.")
    priority_exponent: float = setting(0.6, "0 samples uniformly.", minimum=0, maximum=2)
    importance_exponent: float = setting(1.0, "1 corrects fully for that.", minimum=0, maximum=1)
    target_update_rate: float = setting(0.01, "How far targets move. 1 copies.", above=0, maximum=1)
    target_update_period: int = setting(
        1, "Updates between moves of the targets.", minimum=1, maximum=MAX_COUNT
    )

    def data_spec(self, num_envs: int, tracks_returns: bool = False, **needs: bool) -> DataSpec:
        """`needs` are the `DataSpec`'s `uses_state` and `team_reward`."""
        length, stride, burn_in = self.window()
        if self.min_replay_size > self.replay_size:
            raise UsageError(
                f"--min_replay_size={self.min_replay_size} is above "
                f"--replay_size={self.replay_size}, so training would never start."
            )
        return DataSpec(
            "prioritized" if self.prioritized else "uniform",
            self.batch_size,
            length,
            stride,
            burn_in,
            capacity=-(-self.replay_size // stride),
            min_size=-(-self.min_replay_size // stride),
            samples_per_insert=self.samples_per_insert,
            priority_exponent=self.priority_exponent,
            importance_exponent=self.importance_exponent,
            updates_per_call=self.updates_per_call,
            num_envs=num_envs,
            return_discount=self.discount if tracks_returns else None,
            **needs,
        )

    def window(self) -> tuple[int, int, int]:
        """Returns the length, stride and burn-in of sequences."""
        return self.n_step, 1, 0

    def move_targets(self, targets: Nest, online: Nest, updates: Array) -> Nest:
        """`updates` is an integer of the state: the context's float32 stops counting at 2^24."""
        due = (updates + 1) % self.target_update_period == 0
        return optax.incremental_update(online, targets, due * self.target_update_rate)

    def count_update(self, updates: Array, other_period: int = 1) -> Array:
        """Adds one. Before the count would overflow, it returns to 0 where all periods begin."""
        period = min(math.lcm(self.target_update_period, other_period), MAX_COUNT)
        last = MAX_COUNT // period * period - 1
        return jnp.where(updates < last, updates + 1, updates - last)


@dataclasses.dataclass(frozen=True)
class RecurrentReplayConfig(ReplayConfig, RecurrentConfig):
    """The same for a system that may have memory."""

    sequence_length: int = setting(16, "Steps trained on in a sequence, if recurrent.", minimum=1)
    sequence_stride: int | None = setting(
        None, "Steps between the starts of sequences; half their length by default.", minimum=1
    )
    burn_in: int = setting(4, "Earlier steps that only warm up the GRU.", minimum=0)
    stored_state: bool = setting(True, "Sequences start from the executor's state, else from zero.")

    def window(self) -> tuple[int, int, int]:
        if not self.recurrent:
            return super().window()
        stride = self.sequence_stride or max(self.sequence_length // 2, 1)
        if stride > self.sequence_length:
            raise UsageError(
                f"--sequence_stride={stride} is above --sequence_length={self.sequence_length}, "
                "so some steps would never be trained on."
            )
        return self.sequence_length, stride, self.burn_in

    def first_carry(self, batch: Batch) -> Nest:
        """Returns the recurrent state that the batch's sequences are unrolled from."""
        return batch.carry if self.stored_state else jax.tree.map(jnp.zeros_like, batch.carry)


class State(NamedTuple):
    """All that a Q-learner or MADDPG learns. Checkpoints name their arrays after these fields."""

    online: dict[str, Nest]
    target: dict[str, Nest]
    optimizer: optax.OptState
    observation_moments: dict[str, Moments]
    state_moments: Moments
    updates: Array
    returns: Nest = None  # Each group's `ReturnRange`, where critics may be categorical.
    extra: Extra = Extra()


def stepped(config: ReplayConfig, state: Any, online: Nest, optimizer: Nest, **more: Any) -> Any:
    """Returns the state with new `online` weights, which its `target` moves after."""
    followed = {name: online[name] for name in state.target}
    target = config.move_targets(state.target, followed, state.updates)
    state = state._replace(online=online, target=target, optimizer=optimizer, **more)
    return state._replace(updates=config.count_update(state.updates))


class Transitions:
    """The n-step transitions of a batch, as `[B, L, ...]`.

    A recurrent system trains on every step after the burn-in. A feed-forward one trains on the
    first step of each sequence, so L is 1. A transition is shorter than n steps where the sequence
    or the episode ends, or where a time limit cuts off one of the agents.
    """

    def __init__(self, batch: Batch, config: ReplayConfig) -> None:
        self.are_recurrent = getattr(config, "recurrent", False)
        self._burn_in = config.window()[2]
        self._discount = config.discount
        self._length = batch.valid.shape[1] - self._burn_in if self.are_recurrent else 1
        self.valid = self.now(batch.valid)
        self.weight = jnp.broadcast_to(batch.weight[:, None, None], (*self.valid.shape, 1))
        acted, goes_on = teams.join(batch.acted), teams.join(batch.discount) > 0
        cut_off = jnp.any(goes_on[:, :-1] & ~acted[:, 1:], axis=-1)
        follows = batch.valid & ~jnp.pad(cut_off, ((0, 0), (1, 0)))
        # Entry k says whether the k-th step after a transition's first still belongs to it.
        self._includes = [jnp.ones_like(self.valid)]
        for offset in range(1, config.n_step):
            self._includes.append(self._includes[-1] & self._ahead(follows, offset))
        self._ends = jnp.arange(self._length) + sum(x.astype(jnp.int32) for x in self._includes)

    def now(self, nest: Nest) -> Nest:
        """From the batch's steps or observations, those at which transitions start."""
        return at_time(nest, slice(self._burn_in, self._burn_in + self._length))

    def later(self, nest: Nest) -> Nest:
        """From the batch's observations, those that transitions bootstrap from."""
        return _pick_times(nest, self._ends + self._burn_in)

    def sum_rewards(self, reward: Array, discount: Array) -> tuple[Array, Array]:
        """From `[B, T, N]` steps: each transition's reward, and the factor of the later value."""
        total, factor = jnp.zeros_like(self.now(reward)), jnp.ones_like(self.now(reward))
        for offset, includes in enumerate(self._includes):
            counts = includes[..., None]
            total += jnp.where(counts, factor * self._ahead(reward, offset), 0)
            factor *= jnp.where(counts, self._discount * self._ahead(discount, offset), 1)
        return total, factor

    def run(
        self, network: Callable[[Nest, Nest], Any], inputs: Nest, carry: Nest, later: bool
    ) -> Nest:
        """Returns the outputs of `network(inputs, carry) -> (outputs, carry)`, now or later.

        `inputs` span the batch's observations. No gradient reaches the burn-in.
        """
        if not self.are_recurrent:
            return network((self.later if later else self.now)(inputs), carry)[0]
        if self._burn_in:
            carry = jax.lax.stop_gradient(network(at_time(inputs, slice(self._burn_in)), carry)[1])
        outputs, _ = network(at_time(inputs, slice(self._burn_in, None)), carry)
        if not later:
            return at_time(outputs, slice(self._length))
        return _pick_times(outputs, self._ends)

    def mean(self, losses: Array, mask: Array) -> Array:
        """Averages `[B, L, N]` losses where `mask` holds, with the importance weights."""
        chex.assert_equal_shape([losses, mask])
        return teams.masked_mean(losses * self.weight, mask)

    def _ahead(self, steps: Array, offset: int) -> Array:
        padding = [(0, 0), (0, offset), *[(0, 0)] * (steps.ndim - 2)]
        return self.now(jnp.pad(steps, padding)[:, offset:])


def _pick_times(nest: Nest, times: Array) -> Nest:
    pick = jax.vmap(lambda sequence, own_times: sequence[own_times])
    return jax.tree.map(lambda x: pick(x, times), nest)


def sequence_priorities(errors: Array, mask: Array, max_share: float = 0.9) -> Array:
    """η max|δ| + (1 - η) mean|δ| over each `[B, L, N]` sequence, as in R2D2. η is `max_share`."""
    errors = jnp.where(mask, jnp.abs(errors), 0)
    mean = errors.sum(axis=(1, 2)) / jnp.maximum(mask.sum(axis=(1, 2)), 1)
    return max_share * errors.max(axis=(1, 2)) + (1 - max_share) * mean
