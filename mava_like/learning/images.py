"""The convolutional encoder of Sample Factory (Petrenko et al. 2020)."""

import functools
import math

import jax
import jax.numpy as jnp

from mava_like.batch import Array, Image, Nest
from mava_like.learning import tracing
from mava_like.learning.convolutions import input_gradient, kernel_gradient, plain_convolution
from mava_like.learning.networks import layer_weights

# Channels, kernel size and stride.
_LAYERS = (32, 8, 4), (64, 4, 2), (128, 3, 2)
# A CPU runs the layers nearly twice as fast on a few images at a time, which stay in its cache.
_CPU_CHUNK = 32


def encode_images(features: Array, images: tuple[Image, ...], name: str = "image") -> Array:
    """Replaces the pixels among `[..., D]` features with what convolutions make of them."""
    if not images:
        return features
    flat = features.reshape(-1, features.shape[-1])
    parts = [_encode(flat[:, image.span], image, f"{name}_{i}") for i, image in enumerate(images)]
    encoded = jnp.concatenate([*parts, flat[:, images[-1].span.stop :]], axis=-1)
    return encoded.reshape(*features.shape[:-1], -1)


def _encode(pixels: Array, image: Image, name: str) -> Array:
    pixels = pixels.reshape(-1, *image.shape)
    pixels = jnp.moveaxis(pixels, 1, 3) if image.channels_first else pixels
    count, *sides, channels = pixels.shape
    layers = []
    for index, (width, size, stride) in enumerate(_LAYERS):
        if min(sides) < size:  # A small image runs out before the layers do.
            break
        layers.append(layer_weights(f"{name}_{index}", (size, size, channels, width)))
        channels, sides = width, [(side - size) // stride + 1 for side in sides]
    if not tracing.target().is_cpu:
        return activations(layers, pixels)[-1].reshape(count, -1)
    chunks = pixels.reshape(-1, math.gcd(count, _CPU_CHUNK), *pixels.shape[1:])
    return encode_in_chunks(layers, chunks).reshape(count, -1)


def activations(layers: Nest, hidden: Array) -> list[Array]:
    """Returns each layer's output for `[B, height, width, channels]` images."""
    outputs = []
    for (weights, bias), (_, _, stride) in zip(layers, _LAYERS, strict=False):
        hidden = bias + plain_convolution(hidden, weights, stride)
        hidden = jnp.where(hidden > 0, hidden, jnp.exp(jnp.minimum(hidden, 0)) - 1)  # ELU
        outputs.append(hidden)
    return outputs


@jax.custom_vjp
def encode_in_chunks(layers: Nest, chunks: Array) -> Array:
    """The last of `activations`, for a CPU. No gradient reaches the pixels."""
    return jax.lax.map(lambda chunk: activations(layers, chunk)[-1], chunks)


def _forward(layers: Nest, chunks: Array) -> tuple[Array, Nest]:
    outputs = jax.lax.map(functools.partial(activations, layers), chunks)
    return outputs[-1], (layers, [chunks, *outputs])


def _backward(kept: Nest, cotangents: Array) -> tuple[Nest, None]:
    layers, values = kept

    def add_chunk(total: Nest, chunk: Nest) -> tuple[Nest, None]:
        values, cotangent = chunk
        gradients: list[tuple[Array, Array]] = []
        for index in reversed(range(len(layers))):
            inputs, weights, (_, size, stride) = values[index], layers[index][0], _LAYERS[index]
            cotangent = cotangent * (jnp.minimum(values[index + 1], 0) + 1)  # ELU's slope.
            rows = cotangent.reshape(-1, cotangent.shape[-1])
            for_bias = jnp.ones(len(rows)) @ rows  # XLA's own sum over rows is far slower.
            gradients.insert(0, (kernel_gradient(inputs, cotangent, size, stride), for_bias))
            if index:
                cotangent = input_gradient(inputs, cotangent, weights, stride)
        return jax.tree.map(jnp.add, total, gradients), None

    zeros = jax.tree.map(jnp.zeros_like, layers)
    return jax.lax.scan(add_chunk, zeros, (values, cotangents))[0], None


encode_in_chunks.defvjp(_forward, _backward)
