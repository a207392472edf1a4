"""Distributions over actions."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr

from mava_like.batch import Action, Array, GroupSpec
from mava_like.learning import tracing

# Finite, so that an illegal action's probability of 0 times its log-probability is not NaN.
ILLEGAL = -1e9
_MANY_VALUES = 256


def mask_illegal(values: Array, legal: Array) -> Array:
    return jnp.where(legal, values, ILLEGAL)


def _elementwise(function: Callable[[Array], Array], values: Array) -> Array:
    """On a CPU, a short last axis would keep a costly function from using vector instructions."""
    target, apart = tracing.target(), jax.lax.optimization_barrier
    if not target.is_cpu or target.mesh or values.size < _MANY_VALUES:
        return function(values)
    return apart(function(apart(values.ravel()))).reshape(values.shape)


def _log_softmax(logits: Array) -> Array:
    shifted = logits - jax.lax.stop_gradient(logits.max(axis=-1, keepdims=True))
    return shifted - _elementwise(
        jnp.log, _elementwise(jnp.exp, shifted).sum(axis=-1, keepdims=True)
    )


def split_parts(flat: Array, sizes: tuple[int, ...]) -> list[Array]:
    """Splits `[..., sum(sizes)]` into one array for each discrete part of an action."""
    return jnp.split(flat, np.cumsum(sizes)[:-1], axis=-1) if sizes else []


def select(values: Array, index: Array) -> Array:
    """Returns `values[..., index]`. On a CPU this has a faster gradient than a gather."""
    return jnp.sum(jnp.where(jnp.arange(values.shape[-1]) == index[..., None], values, 0), axis=-1)


def stack_choices(choices: list[Array], leading_shape: tuple[int, ...]) -> Array:
    """Makes `Action.discrete` from a choice for each part, of which there may be none."""
    if not choices:
        return jnp.zeros((*leading_shape, 0), jnp.int32)
    return jnp.stack(choices, axis=-1).astype(jnp.int32)


def as_vector(group: GroupSpec, action: Action) -> Array:
    """Returns `[..., action_size]`, with the discrete parts one-hot."""
    one_hots = map(jax.nn.one_hot, jnp.moveaxis(action.discrete, -1, 0), group.discrete_sizes)
    return jnp.concatenate([*one_hots, action.continuous], axis=-1)


def gaussian_log_prob(value: Array, mean: Array, log_std: Array) -> Array:
    """The log-density of a diagonal Gaussian, summed over the last axis."""
    standard = (value - mean) * jnp.exp(-log_std)
    return jnp.sum(-0.5 * standard**2 - log_std - 0.5 * math.log(2 * math.pi), axis=-1)


class ActionDistribution(NamedTuple):
    """Independent parts: a categorical for each discrete one, and a Gaussian for the rest."""

    log_probs: list[Array]
    mean: Array
    log_std: Array

    @classmethod
    def from_logits(
        cls, logits: Array, legal: Array, sizes: tuple[int, ...], mean: Array, log_std: Array
    ) -> "ActionDistribution":
        parts = split_parts(mask_illegal(logits, legal), sizes)
        log_std = jnp.broadcast_to(log_std, mean.shape)
        return cls([_log_softmax(part) for part in parts], mean, log_std)

    def sample(self, key: Array) -> Action:
        # One draw for all parts: each further one is slow to run and to compile.
        sizes = (*(part.shape[-1] for part in self.log_probs), self.mean.shape[-1])
        shape = *self.mean.shape[:-1], sum(sizes)
        is_flat = tracing.target().is_cpu  # The same numbers, drawn with vector instructions.
        draws = jax.random.uniform(
            key, (math.prod(shape),) if is_flat else shape, minval=1e-7
        ).reshape(shape)
        *uniforms, rest = split_parts(draws, sizes)
        choices = [  # The Gumbel-max trick.
            jnp.argmax(part - _elementwise(lambda x: jnp.log(-jnp.log(x)), uniform), axis=-1)
            for part, uniform in zip(self.log_probs, uniforms, strict=True)
        ]
        noise = math.sqrt(2) * jax.lax.erf_inv(2 * rest - 1)
        discrete = stack_choices(choices, self.mean.shape[:-1])
        return Action(discrete, self.mean + jnp.exp(self.log_std) * noise)

    def mode(self) -> Action:
        choices = [jnp.argmax(part, axis=-1) for part in self.log_probs]
        return Action(stack_choices(choices, self.mean.shape[:-1]), self.mean)

    def log_prob(self, action: Action) -> Array:
        discrete = sum(select(p, action.discrete[..., i]) for i, p in enumerate(self.log_probs))
        return discrete + gaussian_log_prob(action.continuous, self.mean, self.log_std)

    def clipped_log_prob(self, action: Action) -> Array:
        """For actions that were clipped to -1..1: a bound has all the probability beyond it.

        With the density there, a fit would pull the mean inside (Fujita and Maeda 2018).
        """
        value = action.continuous
        beyond = log_ndtr((jnp.sign(value) * self.mean - 1) * jnp.exp(-self.log_std))
        inside = gaussian_log_prob(*(x[..., None] for x in (value, self.mean, self.log_std)))
        discrete = sum(select(p, action.discrete[..., i]) for i, p in enumerate(self.log_probs))
        return discrete + jnp.where(jnp.abs(value) > 1 - 1e-6, beyond, inside).sum(axis=-1)

    def described(self) -> dict[str, Array]:
        """Returns the entries of `System.predict` for the parts that the action has."""
        choices = (
            {"probabilities": jnp.exp(jnp.concatenate(self.log_probs, -1))}
            if self.log_probs
            else {}
        )
        return choices | (
            {"mean": self.mean, "std": jnp.exp(self.log_std)} if self.mean.shape[-1] else {}
        )

    def entropy(self) -> Array:
        discrete = sum(
            -jnp.sum(_elementwise(jnp.exp, part) * part, axis=-1) for part in self.log_probs
        )
        return discrete + jnp.sum(self.log_std + 0.5 * math.log(2 * math.pi * math.e), axis=-1)

    def divergence_from(self, other: "ActionDistribution") -> Array:
        """KL(self ‖ other)."""
        discrete = sum(
            jnp.sum(_elementwise(jnp.exp, own) * (own - theirs), axis=-1)
            for own, theirs in zip(self.log_probs, other.log_probs, strict=True)
        )
        log_ratio, shift = (
            self.log_std - other.log_std,
            (self.mean - other.mean) / jnp.exp(other.log_std),
        )
        return discrete + jnp.sum((jnp.exp(2 * log_ratio) + shift**2 - 1) / 2 - log_ratio, axis=-1)


def squashed_gaussian(mean: Array, log_std: Array, noise: Array) -> tuple[Array, Array]:
    """Returns tanh(mean + std * noise) and its log-density, which stays finite at saturation."""
    raw = mean + jnp.exp(log_std) * noise
    log_slope = 2 * (math.log(2) - raw - jax.nn.softplus(-2 * raw))
    log_density = -0.5 * noise**2 - log_std - 0.5 * math.log(2 * math.pi)
    return jnp.tanh(raw), jnp.sum(log_density - log_slope, axis=-1)


def squashed_policy(
    outputs: Array, noise: Array, low: float, shift: float = 0.0
) -> tuple[Array, Array]:
    """The same from a layer's outputs: the means, then log-deviations to bound within low..2."""
    mean, raw = jnp.split(outputs, 2, axis=-1)
    return squashed_gaussian(mean, low + 0.5 * (2 - low) * (1 + jnp.tanh(raw + shift)), noise)


def gumbel_softmax(logits: Array, key: Array | None) -> Array:
    """A one-hot sample with the gradient of its softmax relaxation. No key takes the mode."""
    if key is not None:
        logits = logits + jax.random.gumbel(key, logits.shape)
    soft = jax.nn.softmax(logits)
    hard = jax.nn.one_hot(jnp.argmax(logits, axis=-1), logits.shape[-1])
    return hard + (soft - jax.lax.stop_gradient(soft))
