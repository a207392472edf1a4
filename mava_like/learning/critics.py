"""What a critic's last layer means: one value, or a distribution over values."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from mava_like.batch import Array
from mava_like.learning.losses import cross_entropy, squared_error
from mava_like.learning.normalizers import Moments
from mava_like.learning.returns import categorical_target


class ValueHead(NamedTuple):
    """With one atom, the output is the value. With more, they are logits on -limit to limit."""

    atoms: int
    limit: Array = 1.0
    value_loss: Any = None  # With one atom, an elementwise loss in place of the squared error.

    @property
    def support(self) -> Array:
        return self.limit * jnp.linspace(-1, 1, self.atoms)

    def value(self, outputs: Array) -> Array:
        if self.atoms == 1:
            return outputs[..., 0]
        return jnp.sum(jax.nn.softmax(outputs) * self.support, axis=-1)

    def loss(self, outputs: Array, reward: Array, factor: Array, later: Array) -> Array:
        """The loss against `reward + factor * value(later)`.

        It is the squared error, or the cross-entropy of Bellemare et al. (2017, eq. 7 and algorithm 1).
        """
        chex.assert_equal_shape([reward, factor, later[..., 0]])
        if self.value_loss:
            return self.value_loss(self.value(outputs), reward + factor * self.value(later))
        if self.atoms == 1:
            return squared_error(self.value(outputs) - reward, factor * self.value(later))
        return cross_entropy(outputs, categorical_target(reward, factor, later, self.support))


class ReturnRange(NamedTuple):
    """How large discounted returns get, so that a support fits any environment's rewards."""

    moments: Moments
    largest: Array

    @classmethod
    def initial(cls) -> "ReturnRange":
        return cls(Moments.initial(), jnp.zeros(()))

    def update(
        self, past_return: Array, reward: Array, acted: Array, discount: float
    ) -> "ReturnRange":
        # What is still to come is a difference of two past returns: after a cost of 10, an episode
        # that ends at 10 has 20 to come.
        so_far = jnp.where(acted, past_return, 0)
        largest = jnp.max(so_far, initial=0) - jnp.min(so_far, initial=0)
        # Values bootstrap over time limits, so they can pass any return.
        mean_reward = jnp.sum(jnp.where(acted, reward, 0)) / jnp.maximum(acted.sum(), 1)
        endless = jnp.where(discount < 1, jnp.abs(mean_reward) / (1 - discount), 0)
        largest = jnp.maximum(self.largest, jnp.maximum(largest, endless))
        return ReturnRange(self.moments.update(past_return, acted), largest)

    def limit(self, given: float | None) -> Array:
        """Returns the given limit, or one with room above the largest return so far."""
        return jnp.float32(given) if given else jnp.maximum(1.25 * self.largest, 1e-3)
