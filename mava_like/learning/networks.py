"""Haiku building blocks. Inputs are `[B, T, N, ...]`; acting is the case of T = 1."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from mava_like.batch import Array, Nest
from mava_like.learning import tracing
from mava_like.learning.wide_inputs import Visible, is_cheap_to_copy, side_by_side

Activation = Literal["tanh", "relu", "elu", "gelu"]

# On a CPU, a product with up to this many columns is faster one column at a time.
_NARROW = 4
_BFLOAT16_SIZE = 32  # With a shorter side than this, rounding a product costs more than it saves.


class Inputs(NamedTuple):
    """What one group's network takes, as `[B, T, N, ...]`."""

    features: Array
    legal: Array
    remember: Array  # Whether the agent's memory lasts past this step.


def transform(function: Callable[..., Any]) -> hk.Transformed:
    return hk.without_apply_rng(hk.transform(function))


def as_matrix(inputs: Array) -> Array:
    """XLA's CPU backend is fastest on plain matrices. An empty observation becomes a constant."""
    rows, width = math.prod(inputs.shape[:-1]), inputs.shape[-1]
    return inputs.reshape(rows, width) if width else jnp.ones((rows, 1), inputs.dtype)


def layer_weights(name: str, shape: tuple[int, ...], gain: float = 1.0) -> tuple[Array, Array]:
    """Returns a layer's weights and its bias. The last axis of `shape` counts the outputs."""
    initializer = hk.initializers.VarianceScaling(gain**2, "fan_in", "uniform")
    with hk.name_scope(name):
        weights = hk.get_parameter("w", shape, init=initializer)
        return weights, hk.get_parameter("b", shape[-1:], init=jnp.zeros)


def linear(inputs: Array, size: int, name: str, gain: float = 1.0) -> Array:
    """A dense layer whose outputs start with `gain` times the spread of its inputs.

    The inputs may be a list of parts, as `wide_inputs` describes. The weights are the same either way.
    """
    parts = inputs if isinstance(inputs, list) else [inputs]
    if len(parts) > 1 and is_cheap_to_copy(parts):
        parts = [side_by_side(parts)]
    widths = [part.shape[-1] for part in parts]
    weights, bias = layer_weights(name, (max(sum(widths), 1), size), gain)
    if len(parts) == 1:
        return _affine(parts[0], weights, bias)
    shares = (
        part.times(rows) if isinstance(part, Visible) else _affine(part, rows, jnp.zeros_like(bias))
        for part, rows in zip(parts, jnp.split(weights, np.cumsum(widths)[:-1]), strict=True)
        if len(rows)
    )
    return sum(sorted(shares, key=jnp.size), bias)  # The small ones are added before they spread.


def _affine(inputs: Array, weights: Array, bias: Array) -> Array:
    flat, target = as_matrix(inputs), tracing.target()
    is_plain = len(bias) and flat.dtype == weights.dtype
    is_large = min(*weights.shape, len(flat)) >= _BFLOAT16_SIZE and flat.dtype == jnp.float32
    if is_plain and is_large and target.in_bfloat16:
        outputs = _affine_in_bfloat16(flat, weights, bias)
    else:
        outputs = (
            _affine_on_cpu(flat, weights, bias)
            if is_plain and target.is_cpu
            else flat @ weights + bias
        )
    return outputs.reshape(*inputs.shape[:-1], len(bias))


@jax.custom_vjp
def _affine_in_bfloat16(inputs: Array, weights: Array, bias: Array) -> Array:
    """Only the factors are rounded. Sums, weights and gradients keep 32 bits."""
    return _rounded_product(inputs, weights, 1, 0) + bias


def _rounded_product(left: Array, right: Array, left_axis: int, right_axis: int) -> Array:
    factors = left.astype(jnp.bfloat16), right.astype(jnp.bfloat16)
    axes = ((left_axis,), (right_axis,)), ((), ())
    return jax.lax.dot_general(*factors, axes, preferred_element_type=jnp.float32)


def _rounded_gradients(kept: Nest, cotangent: Array) -> tuple[Array, Array, Array]:
    inputs, weights = kept
    for_inputs = _rounded_product(cotangent, jax.lax.optimization_barrier(weights.T), 1, 0)
    for_bias = jnp.ones(len(inputs), cotangent.dtype) @ cotangent
    return for_inputs, _rounded_product(inputs, cotangent, 0, 0), for_bias


_affine_in_bfloat16.defvjp(lambda *x: (_affine_in_bfloat16(*x), x[:2]), _rounded_gradients)


@jax.custom_vjp
def _affine_on_cpu(inputs: Array, weights: Array, bias: Array) -> Array:
    if len(bias) <= _NARROW:
        return jnp.stack([inputs @ column for column in weights.T], axis=-1) + bias
    return inputs @ weights + bias


def _affine_gradients(kept: Nest, cotangent: Array) -> tuple[Array, Array, Array]:
    """Written with products, which XLA does far faster on a CPU than its own sums over rows."""
    inputs, weights = kept
    for_bias = jnp.ones(len(inputs), cotangent.dtype) @ cotangent
    if weights.shape[1] <= _NARROW:
        for_inputs = sum(c[:, None] * w for c, w in zip(cotangent.T, weights.T, strict=True))
        return for_inputs, jnp.stack([column @ inputs for column in cotangent.T], -1), for_bias
    for_weights = jax.lax.dot_general(inputs, cotangent, (((0,), (0,)), ((), ())))
    # The barrier keeps the transpose out of the product, where it would be slower.
    return cotangent @ jax.lax.optimization_barrier(weights.T), for_weights, for_bias


_affine_on_cpu.defvjp(lambda *x: (_affine_on_cpu(*x), x[:2]), _affine_gradients)


def mlp(
    inputs: Array,
    sizes: Sequence[int],
    activation: Activation,
    name: str,
    layer_norm: bool = False,
    gain: float = math.sqrt(2),
) -> Array:
    """Activated dense layers. `layer_norm` normalises the first, which bounds any input's effect."""
    if not sizes:
        inputs = side_by_side(inputs) if isinstance(inputs, list) else inputs
        return as_matrix(inputs).reshape(*inputs.shape[:-1], max(inputs.shape[-1], 1))
    inputs = linear(inputs, sizes[0], f"{name}_0", gain)
    leading, inputs = inputs.shape[:-1], as_matrix(inputs)
    if layer_norm:
        inputs = normalize_layer(inputs, f"{name}_norm")
    activate = getattr(jax.nn, activation)
    for index, size in enumerate(sizes[1:], 1):
        inputs = linear(activate(inputs), size, f"{name}_{index}", gain)
    return activate(inputs).reshape(*leading, sizes[-1])


def normalize_layer(inputs: Array, name: str) -> Array:
    """Layer normalisation (Ba et al. 2016)."""
    return hk.LayerNorm(-1, True, True, name=name)(as_matrix(inputs)).reshape(inputs.shape)


def gru(inputs: Array, carry: Array, remember: Array, name: str = "gru") -> tuple[Array, Array]:
    """Unrolls a GRU over time, and returns its outputs and the next carry.

    The carry goes back to zero after a step where the `[B, T, N]` `remember` is false. The inputs'
    share of the gates is computed for all steps at once, which `hk.GRU` cannot do.
    """
    size = carry.shape[-1]
    from_inputs = linear(inputs, 3 * size, f"{name}_input")
    initializer = hk.initializers.VarianceScaling(1.0, "fan_in", "uniform")
    with hk.name_scope(name):
        weights = hk.get_parameter("w", (size, 3 * size), init=initializer)

    def step(hidden: Array, now: list[Array]) -> tuple[Array, Array]:
        driven, keep = now
        recurrent = hidden @ weights
        gates = jax.nn.sigmoid(driven[:, : 2 * size] + recurrent[:, : 2 * size])
        update, reset = gates[:, :size], gates[:, size:]
        candidate = jnp.tanh(driven[:, 2 * size :] + reset * recurrent[:, 2 * size :])
        hidden = update * hidden + (1 - update) * candidate
        return jnp.where(keep, hidden, 0), hidden

    batch, steps, agents = remember.shape
    by_time = [x.swapaxes(0, 1).reshape(steps, batch * agents, -1) for x in (from_inputs, remember)]
    last, outputs = jax.lax.scan(step, carry.reshape(-1, size), by_time)
    return outputs.reshape(steps, batch, agents, size).swapaxes(0, 1), last.reshape(carry.shape)


def one_step(nest: Nest) -> Nest:
    """Adds a time axis of length 1."""
    return jax.tree.map(lambda x: x[:, None], nest)


def at_time(nest: Nest, index: int | slice) -> Nest:
    return jax.tree.map(lambda x: x[:, index], nest)
