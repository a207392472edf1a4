"""Simple policy optimisation (Xie et al. 2025): a quadratic penalty in place of PPO's clip."""

import jax.numpy as jnp

from mava_like.batch import Array
from mava_like.systems import PPO


class SPO(PPO):
    """Where the clip drops the gradient of a ratio that has moved too far, this pulls it back."""

    def policy_loss(self, ratio: Array, advantage: Array) -> Array:
        """-r A + |A| (r - 1)² / 2ε, which is lowest at r = 1 + ε sign(A)."""
        penalty = jnp.abs(advantage) * (ratio - 1) ** 2 / (2 * self.config.clip_epsilon)
        return penalty - ratio * advantage
