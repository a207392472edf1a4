"""PPO (Schulman et al. 2017) for one agent or independent learners, and MAPPO (Yu et al. 2022).

Executors may act on older weights. So the ratio is clipped around the policy at the start of the
update, and an importance weight corrects for the policy that acted (Hilton et al. 2022). Values
are computed by the trainer, so executors run only the actor.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import chex
import haiku as hk
import jax
import jax.numpy as jnp
import optax

from mava_like.batch import Action, Array, Batch, GroupSpec, Nest, TeamSpec
from mava_like.learning import networks, teams
from mava_like.learning.distributions import ActionDistribution
from mava_like.learning.encoders import encode, encode_state
from mava_like.learning.networks import Activation, at_time
from mava_like.learning.normalizers import Moments
from mava_like.learning.on_policy import as_rows, over_minibatches, rollout_spec
from mava_like.learning.on_policy import require_multiple as require_multiple
from mava_like.learning.returns import generalized_advantages
from mava_like.learning.wide_inputs import agent_ids
from mava_like.settings import setting, unless_redefined, with_defaults
from mava_like.system import Context, Observations, System, Update

_INITIAL_LOG_STD = hk.initializers.Constant(-0.5)
_MAX_IMPORTANCE = 2.0
# Clipping does not bound the loss of a bad action that has become far more likely. This does.
MAX_LOG_RATIO = 3.0


@dataclasses.dataclass(frozen=True)
class PPOConfig:
    """PPO's settings."""

    learning_rate: float = setting(1e-3, "Adam's step size, or a schedule: linear:3e-4:0.", above=0)
    discount: float = setting(0.99, "Per step.", minimum=0, maximum=1)
    gae_lambda: float = setting(0.95, "0 trusts the critic, 1 the rewards.", minimum=0, maximum=1)
    rollout_length: int = setting(32, "Steps of one environment in a rollout.", minimum=1)
    batch_size: int = setting(2048, "Steps in one update.", minimum=1)
    minibatch_size: int = setting(256, "Steps in one gradient step.", minimum=1)
    num_epochs: int = setting(4, "Passes over each batch.", minimum=1, maximum=1024)
    clip_epsilon: float = setting(
        0.2, "How far the probability ratio may move from 1, or a schedule.", above=0
    )
    entropy_cost: float = setting(
        0.003, "The weight of the entropy bonus, or a schedule.", minimum=0
    )
    value_cost: float = setting(0.5, "The weight of the critic's loss.", minimum=0)
    max_gradient_norm: float = setting(1.0, "Larger gradients are scaled down to this.", above=0)
    hidden_sizes: tuple[int, ...] = setting((64, 64), "Layer widths.", minimum=1, fixed=True)
    # With tanh, a solved task is more often lost again, probably because it saturates on rare states.
    activation: Activation = setting("elu", "tanh, relu, elu or gelu.", fixed=True)
    recurrent: bool = setting(False, "Adds a GRU after the actor's layers.", fixed=True)
    recurrent_size: int = setting(64, "The GRU's width.", minimum=1, fixed=True)
    shared_torso: bool = setting(False, "The critic builds on the actor's layers.", fixed=True)
    normalize_observations: bool = setting(True, "By their running moments.", fixed=True)
    normalize_returns: bool = setting(True, "The critic learns in standard units.", fixed=True)


@with_defaults(batch_size=1024, num_epochs=8, gae_lambda=0.8, activation="relu")
class MAPPOConfig(PPOConfig):
    """MAPPO's settings."""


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


class Inputs(NamedTuple):
    """What one group's networks take, as `[B, T, N, ...]`."""

    features: Array
    legal: Array
    remember: Array
    state: Array


class Targets(NamedTuple):
    """What the losses compare the networks with, as `[B, T, N]`."""

    action: Action
    acted: Array
    log_prob: Array  # Under the policy that the ratio is clipped around.
    advantage: Array
    value: Array


class PPO(System):
    """On-policy learning for any action space. Each agent has its own critic."""

    Config: ClassVar[type] = PPOConfig
    central_critic: ClassVar[bool] = False
    team_reward: ClassVar[bool] = False

    def __init__(self, config: PPOConfig, spec: TeamSpec) -> None:
        super().__init__(config, spec)
        self.data = rollout_spec(config, self.central_critic, self.team_reward)
        self._optimizer = optax.chain(
            optax.clip_by_global_norm(config.max_gradient_norm),
            optax.adam(config.learning_rate, eps=1e-6 if spec.has_images else 1e-5),
        )
        self._actor = networks.transform(functools.partial(actor_network, config))
        self._critic = networks.transform(functools.partial(_critic, config, spec))

    @classmethod
    def defaults_for(cls, spec: TeamSpec) -> dict[str, Any]:
        # In self-play, both sides soon play the same few games unless they are kept exploring.
        for_duels = {"entropy_cost": 0.2} if spec.turn_based and spec.zero_sum else {}
        suited = {}
        if not spec.has_images and not any(g.continuous_size for g in spec.groups.values()):
            suited["entropy_cost"] = 0.01  # A Gaussian's entropy has no top, so it gets less.
        suited = unless_redefined(suited, cls.Config)
        return suited | (_FOR_IMAGES if spec.has_images else {}) | for_duels

    def init(self, key: Array) -> State:
        groups, actor, critic = self.spec.groups, {}, {}
        state_size = teams.global_state_size(self.spec) if self.central_critic else 0
        for name, group in groups.items():
            key, actor_key, critic_key = jax.random.split(key, 3)
            features, legal, present = networks.one_step(teams.blank_observation(group))
            inputs = Inputs(features, legal, present, jnp.zeros((1, 1, state_size)))
            carry = self.initial_carry()[name][None]
            actor[name] = self._actor.init(actor_key, group, inputs, carry)
            _, torso, _ = self._actor.apply(actor[name], group, inputs, carry)
            critic[name] = self._critic.init(critic_key, group, inputs, torso)
        moments = teams.initial_moments(self.spec), Moments.initial(state_size)
        return_moments = {name: Moments.initial() for name in groups}
        return State(actor, critic, self._optimizer.init((actor, critic)), *moments, return_moments)

    def policy(self, state: State) -> Nest:
        return {"actor": state.actor, "observation_moments": state.observation_moments}

    def initial_carry(self) -> dict[str, Array]:
        return teams.zero_carry(self.spec, self.config.recurrent_size * self.config.recurrent)

    def act(
        self, params: Nest, carry: Nest, observation: Observations, key: Array, context: Context
    ) -> tuple[dict[str, Action], Nest, Nest]:
        actions, next_carry, log_probs = {}, {}, {}
        for index, (name, group) in enumerate(self.spec.groups.items()):
            features, legal, present = networks.one_step(observation[name])
            moments = params["observation_moments"][name]
            features = moments.normalize(features, self.config.normalize_observations)
            distribution, _, next_carry[name] = self._actor.apply(
                params["actor"][name], group, Inputs(features, legal, present, None), carry[name]
            )
            distribution = at_time(distribution, 0)
            sampled = distribution.sample(jax.random.fold_in(key, index))
            actions[name] = distribution.mode() if context.evaluation else sampled
            log_probs[name] = distribution.log_prob(actions[name])
        return actions, next_carry, log_probs

    def update(self, state: State, batch: Batch, key: Array, context: Context) -> Update:
        state = self.with_moments_of(state, batch)
        inputs = {name: self.training_inputs(state, batch, name) for name in self.spec.groups}
        outputs, batch = self.over_rollouts((state.actor, state.critic), state, batch, inputs)
        steps, return_moments = {}, {}
        for name, (policy, values) in outputs.items():
            targets, return_moments[name] = self._targets(
                state.return_moments[name], batch, name, policy, values
            )
            steps[name] = at_time(inputs[name], slice(-1)), targets
        data = as_rows(self.config, steps, batch.carry)
        state = state._replace(return_moments=return_moments)
        return *self.run_epochs(state, data, key, self._loss), None

    def run_epochs(
        self, state: State, data: Nest, key: Array, loss: Callable[..., Any]
    ) -> tuple[State, dict[str, Array]]:
        """Descends on `loss(params, state, rows of data) -> (value, (metrics, return moments))`."""

        def gradient_step(state: State, minibatch: Nest) -> Any:
            params = state.actor, state.critic
            gradients, (metrics, moments) = jax.grad(loss, has_aux=True)(params, state, minibatch)
            updates, optimizer = self._optimizer.update(gradients, state.optimizer)
            actor, critic = optax.apply_updates(params, updates)
            learned = {"actor": actor, "critic": critic, "optimizer": optimizer}
            return state._replace(**learned, return_moments=moments), metrics

        return over_minibatches(self.config, gradient_step, state, data, key)

    def with_moments_of(self, state: State, batch: Batch) -> State:
        if not self.config.normalize_observations:
            return state
        moments = teams.update_moments(self.spec, state.observation_moments, batch)
        if self.central_critic:
            shared = teams.global_state(batch)[:, :-1]
            state = state._replace(state_moments=state.state_moments.update(shared, batch.valid))
        return state._replace(observation_moments=moments)

    def training_inputs(self, state: State, batch: Batch, name: str) -> Inputs:
        features, legal, _ = batch.observation[name]
        shared = teams.global_state(batch) if self.central_critic else batch.state
        features = state.observation_moments[name].normalize(
            features, self.config.normalize_observations
        )
        shared = state.state_moments.normalize(shared, self.config.normalize_observations)
        return Inputs(features, legal, networks.remembered(batch, name), shared)

    def forward(
        self, params: Nest, name: str, inputs: Inputs, carry: Array
    ) -> tuple[ActionDistribution, Array]:
        (actor, critic), group = params, self.spec.groups[name]
        distribution, torso, _ = self._actor.apply(actor[name], group, inputs, carry)
        return distribution, self._critic.apply(critic[name], group, inputs, torso)

    def over_rollouts(
        self, params: Nest, state: State, batch: Batch, inputs: dict[str, Inputs]
    ) -> tuple[dict[str, tuple[ActionDistribution, Array]], Batch]:
        """Returns each group's policy at the steps and its values, and the batch to learn from."""
        outputs, values = {}, {}
        for name, own in inputs.items():
            policy, standard = self.forward(params, name, own, batch.carry[name])
            outputs[name] = at_time(policy, slice(-1)), standard
            values[name] = state.return_moments[name].denormalize(jax.lax.stop_gradient(standard))
        return outputs, teams.with_later_pay(batch, values, self.config.discount)

    def standardized(
        self, moments: Moments, batch: Batch, name: str, log_prob: Array, gae: Array, returns: Array
    ) -> tuple[Targets, Moments]:
        """Returns targets in standard units, and the moments of returns with these merged in."""
        acted = batch.acted[name]
        advantage, value, moments = self._in_standard_units(moments, gae, returns, acted)
        return Targets(batch.action[name], acted, log_prob, advantage, value), moments

    def team_targets(
        self, moments: Moments, batch: Batch, values: Array
    ) -> tuple[Array, Array, Moments]:
        """From the team's `[B, T+1, 1]` values: its advantages, value targets and new moments."""
        config, values = self.config, moments.denormalize(values)
        (reward, discount), valid = teams.team_steps(batch), batch.valid[..., None]
        gae = generalized_advantages(
            reward, config.discount * discount, values, valid, config.gae_lambda
        )
        return self._in_standard_units(moments, gae, gae + values[:, :-1], valid)

    def _in_standard_units(
        self, moments: Moments, gae: Array, returns: Array, counts: Array
    ) -> tuple[Array, Array, Moments]:
        if self.config.normalize_returns:
            moments = moments.update(returns, counts)
        # Advantages are not clipped, or a rare large reward would count for less than it is worth.
        advantage = Moments.initial().update(gae, counts).standardize(gae)
        return advantage, moments.standardize(returns), moments

    def loss_terms(
        self, distribution: ActionDistribution, value: Array, targets: Targets
    ) -> dict[str, Array]:
        """The clipped surrogate (eq. 7), and the other terms of eq. 9."""
        chex.assert_equal_shape([value, targets.value, targets.advantage, targets.log_prob])
        log_ratio = distribution.log_prob(targets.action) - targets.log_prob
        log_ratio = jnp.where(targets.acted, jnp.minimum(log_ratio, MAX_LOG_RATIO), 0)
        ratio, advantage, reach = jnp.exp(log_ratio), targets.advantage, self.config.clip_epsilon
        clipped = jnp.clip(ratio, 1 - reach, 1 + reach)
        terms = {
            "policy_loss": -jnp.minimum(ratio * advantage, clipped * advantage),
            "value_loss": 0.5 * (value - targets.value) ** 2,
            "entropy": distribution.entropy(),
            "approx_kl": ratio - 1 - log_ratio,
            "clip_fraction": (ratio != clipped).astype(jnp.float32),
        }
        return {key: teams.masked_mean(x, targets.acted) for key, x in terms.items()}

    def total_loss(self, terms: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
        loss = terms["policy_loss"] + self.config.value_cost * terms["value_loss"]
        loss -= self.config.entropy_cost * terms["entropy"]
        return loss, {"loss": loss, **terms}

    def _targets(
        self, moments: Moments, batch: Batch, name: str, policy: ActionDistribution, values: Array
    ) -> tuple[Targets, Moments]:
        config = self.config
        values, discount = moments.denormalize(values), config.discount * batch.discount[name]
        reward, acted = batch.reward[name], batch.acted[name]
        gae = generalized_advantages(reward, discount, values, acted, config.gae_lambda)
        log_prob = policy.log_prob(batch.action[name])
        returns = gae + values[:, :-1]
        targets, moments = self.standardized(moments, batch, name, log_prob, gae, returns)
        return corrected_for_lag(targets, batch.extras[name]), moments

    def _loss(self, params: Nest, state: State, minibatch: Nest) -> tuple[Array, Any]:
        steps, carry = minibatch
        by_group = [
            self.loss_terms(*self.forward(params, name, inputs, carry[name]), targets)
            for name, (inputs, targets) in steps.items()
        ]
        loss, metrics = self.total_loss(teams.average(by_group))
        return loss, (metrics, state.return_moments)


class MAPPO(PPO):
    """PPO whose critic also sees the global state."""

    Config = MAPPOConfig
    central_critic = True


def corrected_for_lag(targets: Targets, acting_log_prob: Array) -> Targets:
    """Weights the advantages by how much likelier each action has become since it was taken."""
    log_ratio = jnp.minimum(targets.log_prob - acting_log_prob, jnp.log(_MAX_IMPORTANCE))
    return targets._replace(advantage=jnp.exp(log_ratio) * targets.advantage)


def actor_network(
    config: PPOConfig, group: GroupSpec, inputs: Inputs, carry: Array
) -> tuple[ActionDistribution, Array, Array]:
    features = [encode(inputs.features, group), agent_ids(inputs.features.shape[-2])]
    # Through a head that starts small, the policy's gradient would hardly reach the convolutions.
    torso_gain, head_gain = (1.0, 1.0) if group.images else (math.sqrt(2), 0.01)
    torso = networks.mlp(features, config.hidden_sizes, config.activation, "torso", gain=torso_gain)
    if config.recurrent:
        torso, carry = networks.gru(torso, carry, inputs.remember)
    return policy_head(torso, inputs.legal, group, head_gain), torso, carry


def policy_head(torso: Array, legal: Array, group: GroupSpec, gain: float) -> ActionDistribution:
    choices = sum(group.discrete_sizes)
    outputs = networks.linear(torso, choices + group.continuous_size, "head", gain)
    log_std = hk.get_parameter("log_std", [group.continuous_size], init=_INITIAL_LOG_STD)
    logits, mean = outputs[..., :choices], outputs[..., choices:]
    return ActionDistribution.from_logits(logits, legal, group.discrete_sizes, mean, log_std)


def _critic(
    config: PPOConfig, spec: TeamSpec, group: GroupSpec, inputs: Inputs, actor_torso: Array
) -> Array:
    if config.shared_torso:
        parts = [actor_torso]
    else:
        parts = [encode(inputs.features, group), agent_ids(group.size)]
        if config.recurrent:  # It reads the actor's memory, and so needs no carry of its own.
            parts.append(jax.lax.stop_gradient(actor_torso))
    hidden = [*parts, encode_state(inputs.state, spec)[..., None, :]]
    if inputs.state.shape[-1] or not config.shared_torso:
        hidden = networks.mlp(hidden, config.hidden_sizes, config.activation, "torso")
    return networks.linear(hidden, 1, "value", gain=1.0 if group.images else 0.1)[..., 0]
