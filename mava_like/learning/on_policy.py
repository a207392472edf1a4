"""What systems that learn from fresh rollouts share: their queue, and epochs of minibatches.

A config here has `rollout_length`, `batch_size`, `minibatch_size`, `num_epochs` and `recurrent`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from mava_like.batch import Array, Nest
from mava_like.errors import UsageError
from mava_like.learning.shuffling import random_orders
from mava_like.system import DataSpec


def rollout_spec(config: Any, uses_state: bool, team_reward: bool) -> DataSpec:
    """One batch is a rollout of each environment. Refuses sizes that do not divide."""
    minibatch = min(config.minibatch_size, config.batch_size)
    require_multiple("batch_size", config.batch_size, "rollout_length", config.rollout_length)
    require_multiple("batch_size", config.batch_size, "minibatch_size", minibatch)
    if config.recurrent:
        require_multiple("minibatch_size", minibatch, "rollout_length", config.rollout_length)
    count, length = config.batch_size // config.rollout_length, config.rollout_length
    needs = {"uses_state": uses_state, "team_reward": team_reward}
    return DataSpec("queue", count, length, num_envs=count, **needs)


def as_rows(config: Any, steps: Nest, carry: Nest) -> tuple[Nest, Nest]:
    """Returns sequences that may be shuffled. Without memory, each `[B, T]` step is one of its own."""
    if config.recurrent:
        return steps, carry
    batch, length = jax.tree.leaves(steps)[0].shape[:2]
    steps = jax.tree.map(lambda x: x.reshape(batch * length, 1, *x.shape[2:]), steps)
    return steps, jax.tree.map(lambda x: jnp.zeros((batch * length, *x.shape[1:])), carry)


def over_minibatches(
    config: Any, step: Callable[[Nest, Nest], Any], state: Nest, data: Nest, key: Array
) -> tuple[Nest, dict[str, Array]]:
    """Applies `step(state, rows of data) -> (state, metrics)` for all epochs, and averages the metrics."""
    minibatches = max(config.batch_size // config.minibatch_size, 1)
    if minibatches == config.num_epochs == 1:  # Then nothing needs copying.
        return step(state, data)
    rows = len(jax.tree.leaves(data)[0])
    orders = random_orders(key, config.num_epochs, rows)

    def step_on(state: Nest, picked: Array) -> Any:
        return step(state, jax.tree.map(lambda x: x[picked], data))

    state, metrics = jax.lax.scan(step_on, state, orders.reshape(-1, rows // minibatches))
    return state, jax.tree.map(jnp.mean, metrics)


def require_multiple(name: str, value: int, unit_name: str, unit: int) -> None:
    if value % unit:
        raise UsageError(f"--{name}={value} must be a multiple of --{unit_name}={unit}.")
