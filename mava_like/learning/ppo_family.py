"""What the PPO family shares: its settings, advantages, losses and networks."""

import abc
import functools
import math
from typing import Any, ClassVar, NamedTuple

import chex
import haiku as hk
import jax
import jax.numpy as jnp
import optax

from mava_like.batch import Action, Array, Batch, GroupSpec, Nest, TeamSpec
from mava_like.learning import hook_checks, inputs, networks, teams
from mava_like.learning.base import BaseSystem, Extra
from mava_like.learning.distributions import ActionDistribution
from mava_like.learning.encoders import torso
from mava_like.learning.losses import clipped_surrogate, lag_weight
from mava_like.learning.networks import Activation, Inputs, at_time
from mava_like.learning.normalizers import Moments
from mava_like.learning.on_policy import RolloutConfig, rollout_spec
from mava_like.learning.optimizers import make_optimizer
from mava_like.learning.returns import generalized_advantages, vtrace
from mava_like.settings import setting, unless_redefined, with_defaults
from mava_like.system import Context, Observations

_INITIAL_LOG_STD = hk.initializers.Constant(-0.5)
# Clipping does not bound the loss of a bad action that has become far more likely. This does.
MAX_LOG_RATIO = 3.0


@with_defaults(max_gradient_norm=1.0)
class PPOConfig(RolloutConfig):
    """PPO's settings."""

    gae_lambda: float = setting(0.95, "0 trusts the critic, 1 the rewards.", minimum=0, maximum=1)
    clip_epsilon: float = setting(0.2, "How far the probability ratio may move from 1.", above=0)
    entropy_cost: float = setting(0.003, "The weight of the entropy bonus.", minimum=0)
    value_cost: float = setting(0.5, "The weight of the critic's loss.", minimum=0)
    # With tanh, a solved task is more often lost again, probably because it saturates on rare states.
    activation: Activation = setting("elu", "tanh, relu, elu or gelu.", fixed=True)
    shared_torso: bool = setting(False, "The critic builds on the actor's layers.", fixed=True)
    magnet_cost: float | None = setting(
        None,
        "The weight of a KL penalty towards a slow copy of the policy, for self-play.",
        minimum=0,
    )
    magnet_rate: float = setting(
        0.01, "How far that copy moves to the policy in an update.", minimum=0, maximum=1
    )


@with_defaults(batch_size=1024, num_epochs=8, gae_lambda=0.8, activation="relu")
class MAPPOConfig(PPOConfig):
    """The settings of MAPPO and HAPPO."""


_FOR_IMAGES = {
    "learning_rate": 1e-4,
    "batch_size": 1024,
    "hidden_sizes": (512,),
    "activation": "elu",
    "recurrent_size": 512,
    "shared_torso": True,
    "clip_epsilon": 0.1,
    "value_cost": 1.0,
    "max_gradient_norm": 4.0,
}


class State(NamedTuple):
    """All that is learned. Checkpoints name their arrays after these fields."""

    actor: dict[str, Nest]
    critic: dict[str, Nest]
    optimizer: optax.OptState
    observation_moments: dict[str, Moments]
    state_moments: Moments
    return_moments: dict[str, Moments]
    extra: Extra
    magnet: Nest = ()  # A slow copy of the actor, if there is a `magnet_cost`.


class Targets(NamedTuple):
    """What the losses compare the networks with, as `[B, T, N]`."""

    action: Action
    acted: Array
    log_prob: Array  # Under the policy that the ratio is clipped around.
    advantage: Array
    value: Array
    magnet: ActionDistribution | None = None


class PPOFamily(BaseSystem):
    """PPO's defaults, advantages and losses, for any networks."""

    central_critic: ClassVar[bool] = False
    team_reward: ClassVar[bool] = False
    # They replace the config's where all actions are discrete, and there are no images or turns.
    discrete_defaults: ClassVar[dict[str, Any]] = {}

    def __init__(self, config: PPOConfig, spec: TeamSpec) -> None:
        super().__init__(config, spec)
        self.data = rollout_spec(config, self.central_critic, self.team_reward)

    @classmethod
    def defaults_for(cls, spec: TeamSpec) -> dict[str, Any]:
        # In self-play, both sides soon play the same few games unless they are kept exploring.
        for_duels = {"entropy_cost": 0.2} if spec.turn_based and spec.zero_sum else {}
        suited = {}
        if not spec.has_images and not any(g.continuous_size for g in spec.groups.values()):
            suited["entropy_cost"] = 0.01  # A Gaussian's entropy has no top, so it gets less.
            suited |= {} if spec.turn_based else cls.discrete_defaults
        suited = unless_redefined(suited, cls.Config)
        return suited | (_FOR_IMAGES if spec.has_images else {}) | for_duels

    def policy_loss(self, ratio: Array, advantage: Array) -> Array:
        """Returns the surrogate loss of each action, elementwise."""
        return clipped_surrogate(ratio, advantage, self.config.clip_epsilon)

    def optimizer(self) -> optax.GradientTransformation:
        return make_optimizer(self.config, epsilon=1e-6 if self.spec.has_images else 1e-5)

    def policy(self, state: State) -> Nest:
        return {"actor": state.actor, "observation_moments": state.observation_moments}

    def predictor(self, state: State) -> Nest:
        fields = "critic", "state_moments", "return_moments"
        return self.policy(state) | {field: getattr(state, field) for field in fields}

    def initial_carry(self) -> dict[str, Array]:
        return teams.zero_carry(self.spec, self.config.recurrent_size * self.config.recurrent)

    def _with_magnet(self, state: State) -> State:
        """Starts the magnet at the actor, or moves it there a little (Sokota et al. 2023, section 3)."""
        if self.config.magnet_cost is None:
            return state
        rate = self.config.magnet_rate
        moved = state.magnet and optax.incremental_update(state.actor, state.magnet, rate)
        return state._replace(magnet=moved or state.actor)

    def _checked_policy_loss(self, ratio: Array, advantage: Array) -> Array:
        return hook_checks.elementwise("policy_loss", self.policy_loss(ratio, advantage), ratio)

    def _advantages(
        self, moments: Moments, values: Array, steps: Nest, weight: Array = None
    ) -> tuple[Array, Array, Moments]:
        """Returns advantages and value targets in standard units, and the new moments of returns.

        Args:
            values: The critic's `[B, T+1, N]` outputs.
            steps: The rewards, the environment's discounts, and which steps count.
            weight: V-trace's importance weights. Without them, the advantages are GAE's.
        """
        (reward, discount, counts), values = steps, moments.denormalize(values)
        arguments = reward, self.config.discount * discount, values, counts
        if weight is None:
            advantage = generalized_advantages(*arguments, self.config.gae_lambda)
            returns = advantage + values[:, :-1]
        else:
            returns, advantage = vtrace(*arguments, weight, self.config.gae_lambda)
        # Until the first reward, advantages are the critic's noise. Standardised, that noise would
        # narrow the policy before it has found anything. The moments begin to count at that reward.
        is_paid = jnp.any(counts & (reward != 0))
        was_paid = (moments.total > 0) | is_paid
        merged = moments.update(returns, counts & was_paid)
        moments = merged if self.config.normalize_returns else moments._replace(total=merged.total)
        # Advantages are not clipped, or a rare large reward would count for less than it is worth.
        own = Moments.initial().update(advantage, counts)
        if self.config.normalize_returns:
            # Between rare rewards the noise is back, so such a batch is not scaled up beyond the returns.
            own = own._replace(variance=jnp.maximum(own.variance, ~is_paid * moments.variance))
        advantage = own.standardize(advantage)
        return advantage * was_paid, moments.standardize(returns), moments

    def _loss_terms(
        self, targets: Targets, distribution: ActionDistribution, value: Array
    ) -> dict[str, Array]:
        """Returns the terms of eq. 9 and two diagnostics, averaged over one group's steps."""
        chex.assert_equal_shape([targets.value, targets.advantage, targets.log_prob])
        log_ratio = distribution.log_prob(targets.action) - targets.log_prob
        log_ratio = jnp.where(targets.acted, jnp.minimum(log_ratio, MAX_LOG_RATIO), 0)
        ratio, reach = jnp.exp(log_ratio), self.config.clip_epsilon
        terms = {
            "policy_loss": self._checked_policy_loss(ratio, targets.advantage),
            "entropy": distribution.entropy(),
            "approx_kl": ratio - 1 - log_ratio,
            "clip_fraction": (ratio != jnp.clip(ratio, 1 - reach, 1 + reach)).astype(jnp.float32),
        }
        if targets.magnet:
            terms["magnet_kl"] = distribution.divergence_from(targets.magnet)
        if value is not None:
            chex.assert_equal_shape([value, targets.value])
            terms["value_loss"] = self._checked_value_loss(value, targets.value)
        return {key: teams.masked_mean(x, targets.acted) for key, x in terms.items()}

    def _total_loss(self, *by_group: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
        terms = teams.average(by_group)
        loss = terms["policy_loss"] + self.config.value_cost * terms.get("value_loss", 0.0)
        loss -= self.config.entropy_cost * terms["entropy"]
        if "magnet_kl" in terms:
            loss += self.config.magnet_cost * terms["magnet_kl"]
        return loss, {"loss": loss, **terms}


class SeparateActors(PPOFamily):
    """Each agent acts on its own observation."""

    def __init__(self, config: PPOConfig, spec: TeamSpec) -> None:
        super().__init__(config, spec)
        self._actor = networks.transform(functools.partial(actor_network, config))

    def _run_actors(self, params: Nest, group: GroupSpec, seen: Inputs, carry: Array) -> Nest:
        """Returns a group's policy, its last hidden layer and the next carry."""
        return self._actor.apply(params, group, seen, carry)

    def _magnet_policy(self, state: State, name: str, seen: Nest, carry: Nest) -> Nest:
        """Over the T steps of `seen`'s T + 1 observations, or None without a magnet."""
        if not state.magnet:
            return None
        arguments = self.spec.groups[name], at_time(seen[name], slice(-1)), carry[name]
        return self._run_actors(state.magnet[name], *arguments)[0]

    def act(
        self, params: Nest, carry: Nest, observation: Observations, key: Array, context: Context
    ) -> tuple[dict[str, Action], Nest, Nest]:
        actions, next_carry, log_probs = {}, {}, {}
        seen = inputs.for_acting(self, params["observation_moments"], observation)
        for index, (name, group) in enumerate(self.spec.groups.items()):
            arguments = params["actor"][name], group, seen[name], carry[name]
            distribution, _, next_carry[name] = self._run_actors(*arguments)
            distribution = at_time(distribution, 0)
            sampled = distribution.sample(jax.random.fold_in(key, index))
            actions[name] = distribution.mode() if context.evaluation else sampled
            log_probs[name] = distribution.log_prob(actions[name])
        return actions, next_carry, log_probs

    def predict(
        self, params: Nest, carry: Nest, observation: Observations, context: Context, state: Array
    ) -> dict[str, dict[str, Array]]:
        seen, found = inputs.for_acting(self, params["observation_moments"], observation), {}
        shared = inputs.for_predicting(self, params, observation, state)
        for name, group in self.spec.groups.items():
            policy, hidden, _ = self._run_actors(
                params["actor"][name], group, seen[name], carry[name]
            )
            found[name] = policy.described()
            if shared is not None:
                found[name]["value"] = self._value(
                    params, name, seen[name].features, shared, hidden
                )
        return at_time(found, 0)

    @abc.abstractmethod
    def _value(
        self, params: Nest, name: str, features: Array, shared: Array, hidden: Array
    ) -> Array:
        """Returns a group's `[B, T, N]` values in the rewards' units, given `predictor`'s params."""


def targets_of(
    batch: Batch,
    name: str,
    policy: ActionDistribution,
    advantage: Array,
    value: Array,
    magnet: Nest,
) -> Targets:
    """`policy` is the group's at the start of the update. The last two may be the team's."""
    log_prob = policy.log_prob(batch.action[name])
    advantage = lag_weight(log_prob, batch.extras[name]) * advantage
    value = jnp.broadcast_to(value, advantage.shape)
    return Targets(batch.action[name], batch.acted[name], log_prob, advantage, value, magnet)


def learned_of(state: State) -> Nest:
    """Returns the part of the state that gradient steps change."""
    return (state.actor, state.critic), state.optimizer, state.extra


def trained(state: State, learned: Nest, return_moments: Nest) -> State:
    (actor, critic), optimizer, extra = learned
    state = state._replace(actor=actor, critic=critic, optimizer=optimizer, extra=extra)
    return state._replace(return_moments=return_moments)


def actor_network(config: PPOConfig, group: GroupSpec, seen: Inputs, carry: Array) -> Nest:
    # Through a head that starts small, the policy's gradient would hardly reach the convolutions.
    torso_gain, head_gain = (1.0, 1.0) if group.images else (math.sqrt(2), 0.01)
    hidden, carry = torso(config, group, seen, carry, activation=config.activation, gain=torso_gain)
    return policy_head(hidden, seen.legal, group, head_gain), hidden, carry


def policy_head(hidden: Array, legal: Array, group: GroupSpec, gain: float) -> ActionDistribution:
    choices = sum(group.discrete_sizes)
    outputs = networks.linear(hidden, choices + group.continuous_size, "head", gain)
    log_std = hk.get_parameter("log_std", [group.continuous_size], init=_INITIAL_LOG_STD)
    logits, mean = outputs[..., :choices], outputs[..., choices:]
    return ActionDistribution.from_logits(logits, legal, group.discrete_sizes, mean, log_std)


def value_network(config: PPOConfig, seen: Array, layers: int | None = None) -> Array:
    """The critic of a team. It takes the first `layers` of the hidden sizes, by default all."""
    hidden = networks.mlp(seen, config.hidden_sizes[:layers], config.activation, "torso")
    return networks.linear(hidden, 1, "value", gain=0.1)
