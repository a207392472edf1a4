"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018, arXiv 1812.05905)."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from mava_like.batch import Array, GroupSpec, Nest, TeamSpec
from mava_like.learning import networks, teams
from mava_like.learning.base import BaseSystem, Extra
from mava_like.learning.distributions import squashed_policy
from mava_like.learning.encoders import encode, encode_for_actor
from mava_like.learning.independent import IndependentLearners, Pull, Transition
from mava_like.learning.losses import temperature_loss
from mava_like.learning.normalizers import Moments
from mava_like.learning.off_policy import ReplayConfig
from mava_like.learning.optimizers import descend
from mava_like.learning.returns import n_step_target, soft_value
from mava_like.learning.wide_inputs import ids_apart
from mava_like.settings import setting, with_defaults
from mava_like.system import Update


@with_defaults(hidden_sizes=(128, 128), samples_per_insert=64.0, n_step=2)
class SACConfig(ReplayConfig):
    """The settings of SAC and MASAC."""

    initial_temperature: float = setting(0.2, "The entropy's first weight.", above=0, fixed=True)
    target_entropy: float = setting(-1.0, "The entropy to hold, for each action dimension.")
    normalize_observations: bool = setting(True, "By their running moments.", fixed=True)


class State(NamedTuple):
    """All that is learned. Checkpoints name their arrays after these fields."""

    actor: Nest
    critics: Nest
    target_critics: Nest
    log_temperature: Nest
    actor_optimizer: optax.OptState
    critic_optimizer: optax.OptState
    updates: Array
    # Each system of the family keeps statistics of its own, and leaves the other fields empty.
    moments: Nest = None  # SAC
    observation_moments: Nest = None  # MASAC
    state_moments: Nest = None  # MASAC
    returns: Nest = None  # FlashSAC
    extra: Extra = Extra()  # MASAC. The others keep theirs beside the groups' states.


class SAC(IndependentLearners):
    """Continuous control from replay, with twin critics and an entropy bonus."""

    Config = SACConfig

    def __init__(self, config: SACConfig, spec: TeamSpec) -> None:
        super().__init__(config, spec)
        teams.require_bounded_actions(spec, self)
        self._critics = networks.transform(functools.partial(_critics, config))

    def init_group(self, key: Array, group: GroupSpec, features: Array, action: Array) -> State:
        actor_key, critic_key = jax.random.split(key)
        actor = actor_network(self.config).init(actor_key, features, action, group)
        critics = self._critics.init(critic_key, features, action, group)
        log_temperature = jnp.float32(math.log(self.config.initial_temperature))
        state = first_state(self, actor, critics, log_temperature)
        return state._replace(moments=Moments.initial(features.shape[-1]))

    def group_policy(self, state: State) -> Nest:
        return {"actor": state.actor, "moments": state.moments}

    def run_actor(self, params: Nest, group: GroupSpec, features: Array, noise: Array) -> Nest:
        return run_actor(self.config, params, group, features, noise)

    def update_group(
        self, state: State, group: GroupSpec, data: Transition, key: Array, pull: Pull
    ) -> Update:
        config, temperature = self.config, jnp.exp(state.log_temperature)
        moments, data = data.normalized(state.moments, config.normalize_observations)
        next_noise, noise = jax.random.normal(key, (2, *data.action.shape))
        values = functools.partial(self._critics.apply, group=group)

        def policy_value(actor: Nest, critics: Nest, features: Array, noise: Array) -> Any:
            action, log_prob, _ = actor_network(config).apply(actor, features, noise, group)
            return soft_value(values(critics, features, action), temperature, log_prob), log_prob

        def actor_loss(critics: Nest, params: Nest) -> Any:  # Eq. 9 and 18.
            actor, log_temperature = params
            value, log_prob = policy_value(actor, critics, data.features, noise)
            loss, entropy = data.mean(-value), -teams.masked_mean(log_prob, data.acted)
            wanted = config.target_entropy * group.continuous_size
            metrics = {"actor_loss": loss, "entropy": entropy, "temperature": temperature}
            loss += temperature_loss(log_temperature, entropy, wanted)
            return loss + pull({"actor": actor, "moments": moments}), metrics

        later, _ = policy_value(state.actor, state.target_critics, data.next_features, next_noise)
        return soft_update(self, state._replace(moments=moments), data, later, values, actor_loss)


def first_state(system: BaseSystem, actor: Nest, critics: Nest, log_temperature: Nest) -> State:
    init = system._checked_optimizer().init
    optimizers = init((actor, log_temperature)), init(critics)
    return State(actor, critics, critics, log_temperature, *optimizers, jnp.int32(0))


def run_actor(
    config: SACConfig, params: Nest, group: GroupSpec, features: Array, noise: Array
) -> Nest:
    features = params["moments"].normalize(features, config.normalize_observations)
    action, _, hidden = actor_network(config).apply(params["actor"], features, noise, group)
    return action, hidden


def soft_update(
    system: BaseSystem,
    state: State,
    data: Transition,
    later: Array,
    values: Callable[..., Any],
    actor_loss: Callable[..., Any],
) -> Update:
    """Steps the critics, then the actor and the temperature, then the target critics.

    Args:
        later: The soft value at `data.next_features`.
        values: `(critics, features, action) -> the twins' values`.
        actor_loss: `(critics, (actor, log_temperature)) -> (loss, metrics)`.
    """
    optimizer, target = system._checked_optimizer(), n_step_target(data.reward, data.factor, later)

    def critic_loss(critics: Nest) -> Any:  # Eq. 5.
        first, second = values(critics, data.features, data.action)
        loss = data.mean(
            system._checked_value_loss(first, target) + system._checked_value_loss(second, target)
        )
        return loss, (loss, first)

    critics, critic_optimizer, (loss, value) = descend(
        optimizer, critic_loss, state.critics, state.critic_optimizer
    )
    before = (state.actor, state.log_temperature), state.actor_optimizer
    (actor, log_temperature), actor_optimizer, metrics = descend(
        optimizer, functools.partial(actor_loss, critics), *before
    )
    state = state._replace(
        actor=actor,
        critics=critics,
        target_critics=system.config.move_targets(state.target_critics, critics, state.updates),
        log_temperature=log_temperature,
        actor_optimizer=actor_optimizer,
        critic_optimizer=critic_optimizer,
        updates=system.config.count_update(state.updates),
    )
    metrics |= {"critic_loss": loss, "q_mean": teams.masked_mean(value, data.acted)}
    return state, metrics, value - target


def actor_network(config: SACConfig) -> Any:
    """A network from features and Gaussian noise to an action, its log-density and an embedding."""

    def actor(features: Array, noise: Array, group: GroupSpec) -> Nest:
        parts = ids_apart(encode_for_actor(config, features, group))
        hidden = networks.mlp(parts, config.hidden_sizes, "relu", "torso")
        outputs = networks.linear(hidden, 2 * noise.shape[-1], "head", gain=0.1)
        return *squashed_policy(outputs, noise, low=-5.0, shift=0.5), hidden

    return networks.transform(actor)


def _critics(config: SACConfig, features: Array, action: Array, group: GroupSpec) -> list[Array]:
    return twin_values(config, [*ids_apart(encode(features, group)), action])


def twin_values(config: SACConfig, inputs: list[Array]) -> list[Array]:
    return [
        networks.linear(networks.mlp(inputs, config.hidden_sizes, "relu", name), 1, name)[..., 0]
        for name in ("first", "second")
    ]
