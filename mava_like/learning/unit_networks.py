"""FlashSAC's layers, whose weights are put back to unit norm after each step.

`counted` marks the rows that batch norm takes its moments from. With None it uses running moments.
"""

from collections.abc import Callable
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp

from mava_like.batch import Array, Nest
from mava_like.learning.encoders import SCOPE
from mava_like.learning.networks import as_matrix

_MOMENTUM = 0.01


def transform(function: Callable[..., Any]) -> Any:
    return hk.without_apply_rng(hk.transform_with_state(function))


def linear(inputs: Array, size: int, name: str, bias: bool = False) -> Array:
    layer = hk.Linear(size, with_bias=bias, w_init=hk.initializers.RandomNormal(), name=name)
    return layer(as_matrix(inputs)).reshape(*inputs.shape[:-1], size)


def batch_norm(rows: Array, counted: Array | None, name: str) -> Array:
    """Unlike `hk.BatchNorm`, it leaves absent agents out of the moments."""
    shape = rows.shape[-1:]
    with hk.name_scope(name):
        scale = hk.get_parameter("scale", shape, init=jnp.ones)
        offset = hk.get_parameter("offset", shape, init=jnp.zeros)
        mean = hk.get_state("mean", shape, init=jnp.zeros)
        variance = hk.get_state("variance", shape, init=jnp.ones)
        if counted is not None:
            shares = counted.reshape(-1) / jnp.maximum(counted.sum(), 1)
            running = {"mean": mean, "variance": variance}
            mean = shares @ rows
            variance = shares @ (rows - mean) ** 2
            for key, value in (("mean", mean), ("variance", variance)):
                hk.set_state(key, running[key] + _MOMENTUM * (value - running[key]))
    return (rows - mean) * (scale * jax.lax.rsqrt(variance + 1e-5)) + offset


def residual_torso(
    inputs: Array, width: int, blocks: int, expansion: int, counted: Array | None, name: str
) -> Array:
    rows = batch_norm(as_matrix(inputs), counted, f"{name}_input_norm")
    rows = linear(rows, width, f"{name}_input")
    for block in range(blocks):
        hidden = rows
        for layer, size in (("up", expansion * width), ("down", width)):
            label = f"{name}_{block}_{layer}"
            hidden = jax.nn.relu(batch_norm(linear(hidden, size, label), counted, f"{label}_norm"))
        rows = rows + hidden
    rows = hk.RMSNorm(-1, name=f"{name}_output_norm")(rows)
    return rows.reshape(*inputs.shape[:-1], width)


def to_unit_norm(weights: Nest) -> Nest:
    """Gives each unit's incoming weights norm 1, and each norm layer's a mean square of 1."""

    def project(layer: dict[str, Array]) -> dict[str, Array]:
        if "w" in layer:
            squared_norms = jnp.sum(layer["w"] ** 2, axis=tuple(range(layer["w"].ndim - 1)))
            return layer | {"w": layer["w"] * jax.lax.rsqrt(squared_norms + 1e-8)}
        factor = jax.lax.rsqrt(sum(jnp.mean(x**2) for x in layer.values()) + 1e-8)
        return {name: x * factor for name, x in layer.items()}

    # An encoder that the user chose has layers of any kind, which this could break.
    return {name: x if SCOPE in name else project(x) for name, x in weights.items()}
