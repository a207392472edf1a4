"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018, arXiv 1812.05905)."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from mava_like.batch import Array, GroupSpec, Nest, TeamSpec
from mava_like.learning import networks, teams
from mava_like.learning.distributions import bounded_log_std, squashed_gaussian
from mava_like.learning.encoders import encode
from mava_like.learning.independent import IndependentLearners, Transition
from mava_like.learning.normalizers import Moments
from mava_like.learning.off_policy import ReplayConfig, descend
from mava_like.learning.wide_inputs import ids_apart
from mava_like.settings import setting, with_defaults
from mava_like.system import Update


@with_defaults(hidden_sizes=(128, 128), samples_per_insert=64.0, n_step=2)
class SACConfig(ReplayConfig):
    """SAC's settings."""

    initial_temperature: float = setting(0.2, "The first weight of the entropy.", above=0)
    target_entropy: float = setting(-1.0, "The entropy to hold, for each action dimension.")
    normalize_observations: bool = setting(True, "By their running moments.", fixed=True)


class State(NamedTuple):
    """All that is learned. Checkpoints name their arrays after these fields."""

    actor: Nest
    critics: Nest
    target_critics: Nest
    log_temperature: Array
    actor_optimizer: optax.OptState
    critic_optimizer: optax.OptState
    moments: Moments
    updates: Array


class SAC(IndependentLearners):
    """Continuous control from replay, with twin critics and an entropy bonus."""

    Config = SACConfig

    def __init__(self, config: SACConfig, spec: TeamSpec) -> None:
        super().__init__(config, spec)
        teams.require_bounded_actions(spec, self)
        self._optimizer = config.optimizer()
        self._actor = networks.transform(functools.partial(_actor, config))
        self._critics = networks.transform(functools.partial(_critics, config))

    def init_group(self, key: Array, group: GroupSpec, features: Array, action: Array) -> State:
        actor_key, critic_key = jax.random.split(key)
        actor = self._actor.init(actor_key, features, action, group)
        critics = self._critics.init(critic_key, features, action, group)
        log_temperature = jnp.float32(math.log(self.config.initial_temperature))
        optimizers = self._optimizer.init((actor, log_temperature)), self._optimizer.init(critics)
        moments = Moments.initial(features.shape[-1])
        return State(actor, critics, critics, log_temperature, *optimizers, moments, jnp.int32(0))

    def group_policy(self, state: State) -> Nest:
        return {"actor": state.actor, "moments": state.moments}

    def act_group(
        self, params: Nest, carry: Nest, group: GroupSpec, features: Array, key: Array | None
    ) -> tuple[Array, Nest]:
        shape = *features.shape[:-1], group.continuous_size
        noise = jnp.zeros(shape) if key is None else jax.random.normal(key, shape)
        features = params["moments"].normalize(features, self.config.normalize_observations)
        return self._actor.apply(params["actor"], features, noise, group)[0], carry

    def update_group(self, state: State, group: GroupSpec, data: Transition, key: Array) -> Update:
        moments, temperature = state.moments, jnp.exp(state.log_temperature)
        if self.config.normalize_observations:
            moments, data = data.normalized(moments)
        next_noise, noise = jax.random.normal(key, (2, *data.action.shape))
        sample = functools.partial(self._actor.apply, group=group)
        values = functools.partial(self._critics.apply, group=group)
        next_action, next_log_prob = sample(state.actor, data.next_features, next_noise)
        later = jnp.minimum(*values(state.target_critics, data.next_features, next_action))
        target = data.reward + data.factor * (later - temperature * next_log_prob)

        def critic_loss(critics: Nest) -> Any:  # Eq. 5.
            first, second = values(critics, data.features, data.action)
            loss = data.mean(0.5 * ((first - target) ** 2 + (second - target) ** 2))
            return loss, (loss, first)

        critics, critic_optimizer, (loss, value) = descend(
            self._optimizer, critic_loss, state.critics, state.critic_optimizer
        )

        def actor_loss(params: Nest) -> Any:  # Eq. 9, and eq. 18 for the temperature.
            actor, log_temperature = params
            action, log_prob = sample(actor, data.features, noise)
            value = jnp.minimum(*values(critics, data.features, action))
            loss = data.mean(temperature * log_prob - value)
            entropy = -jax.lax.stop_gradient(teams.masked_mean(log_prob, data.acted))
            surplus = entropy - self.config.target_entropy * action.shape[-1]
            return loss + log_temperature * surplus, {"actor_loss": loss, "entropy": entropy}

        (actor, log_temperature), actor_optimizer, metrics = descend(
            self._optimizer, actor_loss, (state.actor, state.log_temperature), state.actor_optimizer
        )
        targets = self.config.move_targets(state.target_critics, critics, state.updates)
        learned = actor, critics, targets, log_temperature
        updates = self.config.count_update(state.updates)
        state = State(*learned, actor_optimizer, critic_optimizer, moments, updates)
        q_mean = teams.masked_mean(value, data.acted)
        metrics |= {"critic_loss": loss, "temperature": temperature, "q_mean": q_mean}
        return state, metrics, value - target


def _actor(config: SACConfig, features: Array, noise: Array, group: GroupSpec) -> Nest:
    embedding = ids_apart(encode(features, group))
    hidden = networks.mlp(embedding, config.hidden_sizes, "relu", "torso")
    mean, raw = jnp.split(networks.linear(hidden, 2 * noise.shape[-1], "head", gain=0.1), 2, -1)
    return squashed_gaussian(mean, bounded_log_std(raw + 0.5, -5.0, 2.0), noise)


def _critics(config: SACConfig, features: Array, action: Array, group: GroupSpec) -> list[Array]:
    return twin_values(config, [*ids_apart(encode(features, group)), action])


def twin_values(config: SACConfig, inputs: list[Array]) -> list[Array]:
    return [
        networks.linear(networks.mlp(inputs, config.hidden_sizes, "relu", name), 1, name)[..., 0]
        for name in ("first", "second")
    ]
