"""Running mean and variance."""

from typing import NamedTuple

import jax.numpy as jnp

from mava_like.batch import Array

_CLIP = 10.0


class Moments(NamedTuple):
    """The mean and variance of everything seen so far."""

    total: Array
    mean: Array
    variance: Array

    @classmethod
    def initial(cls, *shape: int) -> "Moments":
        return cls(jnp.zeros(()), jnp.zeros(shape), jnp.ones(shape))

    def update(self, values: Array, mask: Array) -> "Moments":
        """Merges in the `[..., *shape]` values where the `[...]` mask holds (Chan et al. 1979)."""
        values = values.reshape(mask.size, *self.mean.shape)
        mask = mask.reshape(-1, *[1] * self.mean.ndim)
        count = jnp.sum(mask)
        mean = jnp.sum(jnp.where(mask, values, 0), axis=0) / jnp.maximum(count, 1)
        variance = jnp.sum(jnp.where(mask, values - mean, 0) ** 2, axis=0) / jnp.maximum(count, 1)
        share = count / jnp.maximum(self.total + count, 1)
        shift = mean - self.mean
        merged = (1 - share) * self.variance + share * variance + share * (1 - share) * shift**2
        return Moments(self.total + count, self.mean + share * shift, merged)

    @property
    def deviation(self) -> Array:
        return jnp.sqrt(self.variance + 1e-8)

    def standardize(self, values: Array) -> Array:
        return (values - self.mean) / self.deviation

    def normalize(self, values: Array, enabled: bool = True) -> Array:
        """Standardizes a network's inputs, and clips their outliers."""
        return jnp.clip(self.standardize(values), -_CLIP, _CLIP) if enabled else values

    def denormalize(self, values: Array) -> Array:
        return values * self.deviation + self.mean
