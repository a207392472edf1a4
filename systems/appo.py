"""APPO (Petrenko et al. 2020): PPO whose executors go on sampling while the trainer learns.

Each gradient step takes whole rollouts, and finds their advantages in the same pass as the loss.
So an epoch runs the networks once over each observation, and executors run only the actor.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from mava_like.batch import Array, Batch, Nest, TeamSpec
from mava_like.learning import teams
from mava_like.learning.normalizers import Moments
from mava_like.learning.on_policy import require_multiple
from mava_like.learning.returns import generalized_advantages, vtrace
from mava_like.settings import setting, with_defaults
from mava_like.system import Context, Update
from mava_like.systems.ppo import PPO, PPOConfig, State, Targets


@with_defaults(learning_rate=2e-3, minibatch_size=512, num_epochs=2, activation="tanh")
class APPOConfig(PPOConfig):
    """APPO's settings."""

    vtrace: bool = setting(False, "Corrects the returns for policy lag, with V-trace.")
    max_policy_lag: int = setting(
        16, "Leaves out steps that are more updates old.", minimum=1, maximum=2**24
    )


class APPO(PPO):
    """PPO for slow environments, which should not wait for the trainer."""

    Config = APPOConfig

    def __init__(self, config: APPOConfig, spec: TeamSpec) -> None:
        super().__init__(config, spec)
        size = min(config.minibatch_size, config.batch_size)
        require_multiple("minibatch_size", size, "rollout_length", config.rollout_length)
        self.data = dataclasses.replace(self.data, max_policy_lag=config.max_policy_lag)

    @classmethod
    def defaults_for(cls, spec: TeamSpec) -> dict[str, Any]:
        for_images = {"recurrent": True, "minibatch_size": 512, "num_epochs": 1}
        return super().defaults_for(spec) | (for_images if spec.has_images else {})

    def update(self, state: State, batch: Batch, key: Array, context: Context) -> Update:
        state = self.with_moments_of(state, batch)
        return *self.run_epochs(state, batch, key, self._loss), None

    def _loss(self, params: Nest, state: State, batch: Batch) -> tuple[Array, Any]:
        by_group, return_moments = [], {}
        inputs = {name: self.training_inputs(state, batch, name) for name in self.spec.groups}
        outputs, batch = self.over_rollouts(params, state, batch, inputs)
        for name, (distribution, values) in outputs.items():
            log_ratio = distribution.log_prob(batch.action[name]) - batch.extras[name]
            targets, return_moments[name] = self._lagged_targets(
                state.return_moments[name], batch, name, *jax.lax.stop_gradient((values, log_ratio))
            )
            by_group.append(self.loss_terms(distribution, values[:, :-1], targets))
        loss, metrics = self.total_loss(teams.average(by_group))
        return loss, (metrics, return_moments)

    def _lagged_targets(
        self, moments: Moments, batch: Batch, name: str, values: Array, log_ratio: Array
    ) -> tuple[Targets, Moments]:
        config, values = self.config, moments.denormalize(values)
        discount = config.discount * batch.discount[name]
        steps = batch.reward[name], discount, values, batch.acted[name]
        if config.vtrace:
            weight = jnp.exp(jnp.minimum(log_ratio, 0))
            returns, advantage = vtrace(*steps, weight, config.gae_lambda)
        else:
            advantage = generalized_advantages(*steps, config.gae_lambda)
            returns = advantage + values[:, :-1]
        return self.standardized(moments, batch, name, batch.extras[name], advantage, returns)
