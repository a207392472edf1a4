"""What systems that learn from fresh rollouts share: their queue, and epochs of minibatches."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from mava_like.batch import Array, Nest
from mava_like.errors import UsageError
from mava_like.learning import tracing
from mava_like.learning.base import BaseSystem, RecurrentConfig
from mava_like.learning.shuffling import random_orders
from mava_like.settings import setting
from mava_like.system import DataSpec


@dataclasses.dataclass(frozen=True)
class RolloutConfig(RecurrentConfig):
    """The settings of every system that learns from fresh rollouts."""

    rollout_length: int = setting(32, "Steps of one environment in a rollout.", minimum=1)
    batch_size: int = setting(2048, "Steps in one update.", minimum=1)
    minibatch_size: int = setting(256, "Steps in one gradient step.", minimum=1)
    num_epochs: int = setting(4, "Passes over each batch.", minimum=1, maximum=1024)
    normalize_returns: bool = setting(True, "Values are learned in standard units.", fixed=True)


def rollout_spec(config: RolloutConfig, uses_state: bool, team_reward: bool) -> DataSpec:
    """One batch is a rollout of each environment. Refuses sizes that do not divide."""
    minibatch = min(config.minibatch_size, config.batch_size)
    require_multiple("batch_size", config.batch_size, "rollout_length", config.rollout_length)
    require_multiple("batch_size", config.batch_size, "minibatch_size", minibatch)
    if config.recurrent:
        require_multiple("minibatch_size", minibatch, "rollout_length", config.rollout_length)
    count, length = config.batch_size // config.rollout_length, config.rollout_length
    needs = {"uses_state": uses_state, "team_reward": team_reward}
    return DataSpec("queue", count, length, num_envs=count, **needs)


def as_rows(config: RolloutConfig, steps: Nest, carry: Nest) -> tuple[Nest, Nest]:
    """Returns sequences that may be shuffled. Without memory, each `[B, T]` step is one of its own."""
    if config.recurrent:
        return steps, carry
    batch, length = jax.tree.leaves(steps)[0].shape[:2]
    steps = jax.tree.map(lambda x: x.reshape(batch * length, 1, *x.shape[2:]), steps)
    return steps, jax.tree.map(lambda x: jnp.zeros((batch * length, *x.shape[1:])), carry)


def over_minibatches(
    config: RolloutConfig, step: Callable[[Nest, Nest], Any], state: Nest, data: Nest, key: Array
) -> tuple[Nest, dict[str, Array]]:
    """Applies `step(state, rows of data) -> (state, metrics)` for all epochs, and averages the metrics."""
    minibatches = max(config.batch_size // config.minibatch_size, 1)
    if minibatches == config.num_epochs == 1:  # Then nothing needs copying.
        return step(state, data)
    rows = len(jax.tree.leaves(data)[0])
    orders = random_orders(key, config.num_epochs, rows)

    # Every device holds all rows, so that each can pick its own part of a minibatch without asking.
    matrices = jax.tree.map(lambda x: x.reshape(rows, x.size // rows), data)
    matrices = jax.lax.optimization_barrier(tracing.on_every_device(matrices))

    def step_on(state: Nest, picked: Array) -> Any:
        picked = tracing.split_over_devices(picked.astype(jnp.uint32))
        # A CPU copies whole rows of a matrix many times faster than it gathers inside a fusion.
        taken = jax.tree.map(lambda x: x.at[picked].get(mode="promise_in_bounds"), matrices)
        taken = jax.lax.optimization_barrier(tracing.split_over_devices(taken))
        return step(state, jax.tree.map(lambda x, y: x.reshape(len(x), *y.shape[1:]), taken, data))

    state, metrics = jax.lax.scan(step_on, state, orders.reshape(-1, rows // minibatches))
    return state, jax.tree.map(jnp.mean, metrics)


def run_epochs(
    system: BaseSystem, loss: Callable[..., Any], learned: Nest, data: Nest, key: Array
) -> tuple[Nest, dict[str, Array]]:
    """Steps (params, optimiser state, extra) on `loss(rows, params) -> (value, metrics, steps)`."""

    def step(learned: Nest, rows: Nest) -> Any:
        return system._descend(functools.partial(loss, rows), learned)

    return over_minibatches(system.config, step, learned, data, key)


def require_multiple(name: str, value: int, unit_name: str, unit: int) -> None:
    if value % unit:
        raise UsageError(f"--{name}={value} must be a multiple of --{unit_name}={unit}.")
