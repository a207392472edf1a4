"""Convolutions of `[B, height, width, channels]` arrays with square kernels.

Inside a loop on a CPU, XLA computes a convolution's gradient some thirty times more slowly than it
can. So the gradients are written here with operations that are fast anywhere.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp

from mava_like.batch import Array, Nest
from mava_like.learning import tracing


def convolve(images: Array, kernel: Array, stride: int = 1, padding: str = "VALID") -> Array:
    if not tracing.target().is_cpu:
        return plain_convolution(images, kernel, stride, padding=padding)
    margins = jax.lax.padtype_to_pads(images.shape[1:3], kernel.shape[:2], (stride,) * 2, padding)
    return _convolve_on_cpu(jnp.pad(images, [(0, 0), *margins, (0, 0)]), kernel, stride)


def with_fast_gradients(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    """For `hk.intercept_methods`: gives a user's ordinary `hk.Conv2D` the gradients written here."""
    layer = context.module
    if type(layer) is not hk.Conv2D or context.method_name != "__call__" or len(args) != 1:
        return call(*args, **kwargs)
    (images,), (size, other_size), strides = args, layer.kernel_shape, set(layer.stride)
    is_ordinary = (
        (images.ndim, images.dtype, layer.data_format) == (4, jnp.float32, "NHWC")
        and (size == other_size and len(strides) == 1 and isinstance(layer.padding, str))
        and {*layer.kernel_dilation, *layer.lhs_dilation, layer.feature_group_count} == {1}
        and layer.mask is None
    )
    if not is_ordinary or hk.running_init() or not tracing.target().is_cpu:
        return call(*args, **kwargs)
    kernel = hk.get_parameter("w", (size, size, images.shape[-1], layer.output_channels))
    outputs = convolve(images, kernel, strides.pop(), layer.padding)
    return outputs + hk.get_parameter("b", kernel.shape[-1:]) if layer.with_bias else outputs


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _convolve_on_cpu(images: Array, kernel: Array, stride: int) -> Array:
    return plain_convolution(images, kernel, stride)


def _gradients(stride: int, kept: Nest, cotangent: Array) -> tuple[Array, Array]:
    images, kernel = kept
    for_kernel = kernel_gradient(images, cotangent, len(kernel), stride)
    return input_gradient(images, cotangent, kernel, stride), for_kernel


_convolve_on_cpu.defvjp(lambda *x: (_convolve_on_cpu(*x), x[:2]), _gradients)


def plain_convolution(images: Array, kernel: Array, stride: int = 1, **options: Any) -> Array:
    order = "NHWC", "HWIO", "NHWC"
    options = {"padding": "VALID", "dimension_numbers": order, **options}
    return jax.lax.conv_general_dilated(images, kernel, (stride, stride), **options)


def kernel_gradient(inputs: Array, cotangent: Array, size: int, stride: int) -> Array:
    """Images take the place of channels, and the cotangent that of a spread-out kernel."""
    rows, columns = ((side - 1) * stride + size for side in cotangent.shape[1:3])
    count, channels = len(inputs), inputs.shape[-1]
    # With its channels side by side in each row, the input needs only a plain matrix transpose.
    wide = inputs[:, :rows, :columns].reshape(count, -1).T.reshape(1, rows, -1, count)
    # Without the barrier, XLA would merge the transposes into a convolution of the slow kind.
    images, kernel = jax.lax.optimization_barrier((wide, cotangent.transpose(1, 2, 0, 3)))
    gradient = plain_convolution(images, kernel, rhs_dilation=(stride, stride * channels))
    return gradient.reshape(size, size, channels, -1)


def input_gradient(inputs: Array, cotangent: Array, weights: Array, stride: int) -> Array:
    """Finds each patch's gradient, and adds up their overlaps in cells of `stride` by `stride`."""
    size, _, channels, width = weights.shape
    count, rows, columns, _ = cotangent.shape
    patches = cotangent.reshape(-1, width) @ weights.reshape(-1, width).T
    patches = patches.reshape(count, rows, columns, size, size * channels)
    tall, wide = (-(-side // stride) for side in inputs.shape[1:3])
    cells = jnp.zeros((count, tall, stride, wide, stride * channels))
    for top, left in itertools.product(range(0, size, stride), repeat=2):
        part = patches[..., top : top + stride, left * channels : (left + stride) * channels]
        part, before = part.swapaxes(2, 3), (0, top // stride, 0, left // stride, 0)
        sizes = zip(before, part.shape, cells.shape, strict=True)
        cells += jnp.pad(part, [(first, whole - own - first) for first, own, whole in sizes])
    pixels = cells.reshape(count, tall * stride, wide * stride, channels)
    return pixels[:, : inputs.shape[1], : inputs.shape[2]]
