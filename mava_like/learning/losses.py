"""Losses, one equation each. All are elementwise: a system masks and averages them."""

import jax
import jax.numpy as jnp

from mava_like.batch import Array


def squared_error(prediction: Array, target: Array) -> Array:
    """(prediction - target)² / 2."""
    return 0.5 * (prediction - target) ** 2


def cross_entropy(logits: Array, target: Array) -> Array:
    """-Σ target log softmax(logits), over the last axis. `target` holds probabilities."""
    return -jnp.sum(target * jax.nn.log_softmax(logits), axis=-1)


def clipped_surrogate(ratio: Array, advantage: Array, epsilon: float) -> Array:
    """-min(r A, clip(r, 1 - ε, 1 + ε) A): PPO's loss (Schulman et al. 2017, eq. 7).

    `ratio` is r, the action's probability now divided by its probability before the update.
    """
    return -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - epsilon, 1 + epsilon) * advantage)


def lag_weight(log_prob: Array, acting_log_prob: Array, limit: float = 2.0) -> Array:
    """min(π / μ, limit): corrects an advantage of the policy π for the older policy μ that acted."""
    return jnp.exp(jnp.minimum(log_prob - acting_log_prob, jnp.log(limit)))


def temperature_loss(temperature: Array, entropy: Array, target_entropy: Array) -> Array:
    """temperature (entropy - target): SAC's eq. 18 (Haarnoja et al. 2018). Only the first learns.

    `temperature` may be given as its logarithm, which has the same fixed point.
    """
    return temperature * (jax.lax.stop_gradient(entropy) - target_entropy)


def deterministic_policy_loss(value: Array, outputs: Array, penalty: float) -> Array:
    """-Q + penalty mean(outputs²): MADDPG's eq. 5 (Lowe et al. 2017), with a cost on saturation.

    `value` is Q at the actor's action, and `outputs` are the actor's, before they are squashed.
    """
    return penalty * jnp.mean(outputs**2, axis=-1) - value


def expectile_weight(error: Array, expectile: float) -> Array:
    """2 |τ - 1(error < 0)|: times a halved squared error, the loss of Kostrikov et al. (2021, eq. 5)."""
    return 2 * jnp.where(error < 0, 1 - expectile, expectile)


def advantage_weight(advantage: Array, inverse_temperature: float, limit: float = 100.0) -> Array:
    """min(exp(β A), limit): how much an action counts in weighted cloning (Kostrikov et al. 2021, eq. 7)."""
    return jnp.exp(jnp.minimum(inverse_temperature * advantage, jnp.log(limit)))


def conservative_loss(q_values: Array, taken: Array, legal: Array) -> Array:
    """log Σ exp Q(legal actions) - Q(taken): CQL's term (Kumar et al. 2020, eq. 4)."""
    return jax.nn.logsumexp(q_values, axis=-1, where=legal) - taken


def cloning_loss(action: Array, taken: Array) -> Array:
    """mean((π - a)²) over the last axis: TD3+BC's term (Fujimoto and Gu 2021, eq. 3)."""
    return jnp.sum((action - taken) ** 2, axis=-1) / max(action.shape[-1], 1)
