"""Random network distillation (Burda et al. 2019): a bonus for observations that are still new.

A predictor learns to imitate a fixed random network. Its error is large where it has seen little.
"""

import dataclasses
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp

from mava_like import setting
from mava_like.batch import Array, Batch, Nest
from mava_like.systems import PPO, PPOConfig, Steps

WEIGHTS = hk.initializers.RandomNormal(0.5)  # Large enough to tell one-hot observations apart.
NETWORK: Any = hk.without_apply_rng(hk.transform(lambda x: hk.nets.MLP([64, 32], WEIGHTS)(x)))


def novelty(networks: Nest, features: Array) -> Array:
    target = jax.lax.stop_gradient(NETWORK.apply(networks["target"], features))
    return jnp.mean((NETWORK.apply(networks["predictor"], features) - target) ** 2, axis=-1)


class RND(PPO):
    """PPO on the environment's reward plus the bonus."""

    @dataclasses.dataclass(frozen=True)
    class Config(PPOConfig):
        """RND's settings."""

        bonus_scale: float = setting(0.01, "The weight of the bonus.", minimum=0)

    def extra_params(self, key: Array) -> Nest:
        keys = dict(zip(("target", "predictor"), jax.random.split(key), strict=True))
        return {
            name: {role: NETWORK.init(k, jnp.zeros(group.feature_size)) for role, k in keys.items()}
            for name, group in self.spec.groups.items()
        }

    def extra_loss(self, extra: Nest, steps: dict[str, Steps]) -> tuple[Array, dict[str, Array]]:
        loss = sum(jnp.mean(novelty(extra[n], x.next_features) * x.acted) for n, x in steps.items())
        return loss, {"novelty": loss}

    def rewards(self, extra: Nest, batch: Batch) -> dict[str, Array]:
        rewards = {}
        for name, observed in batch.observation.items():
            bonus = novelty(extra[name], observed.features[:, 1:]) * batch.acted[name]
            rewards[name] = batch.reward[name] + self.config.bonus_scale * bonus
        return rewards
