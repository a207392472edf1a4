"""FlashSAC (arXiv 2604.04539): SAC with few, large updates, kept stable by bounding every norm.

Features are batch-normalised, weights return to unit norm after each step, and the twin critics
are categorical on rewards scaled to fit their support.
"""

import copy
import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from mava_like.batch import Array, GroupSpec, Nest, TeamSpec
from mava_like.errors import UsageError
from mava_like.learning import teams
from mava_like.learning.critics import ReturnRange, ValueHead
from mava_like.learning.distributions import squashed_policy
from mava_like.learning.encoders import encode, encode_for_actor
from mava_like.learning.independent import IndependentLearners, Pull, Transition
from mava_like.learning.losses import temperature_loss
from mava_like.learning.off_policy import MAX_COUNT, ReplayConfig
from mava_like.learning.optimizers import descend, make_optimizer
from mava_like.learning.returns import soft_value
from mava_like.learning.unit_networks import linear, residual_torso, to_unit_norm, transform
from mava_like.settings import setting, with_defaults
from mava_like.system import Update
from mava_like.systems.sac import State


@with_defaults(
    learning_rate=1.3e-3,
    hidden_sizes=(32, 32),
    n_step=1,
    samples_per_insert=64.0,
    target_update_rate=0.02,
    updates_per_call=4,
)
class FlashSACConfig(ReplayConfig):
    """FlashSAC's settings. Each of hidden_sizes, which must be equal, is a block of the critics."""

    actor_width: int = setting(32, "The width of the actor's blocks.", minimum=1, fixed=True)
    expansion: int = setting(4, "How much wider a block is inside.", minimum=1, fixed=True)
    num_atoms: int = setting(101, "The critics' bins.", minimum=2, fixed=True)
    value_limit: float = setting(5.0, "The bins span plus and minus this.", above=0, fixed=True)
    learning_rate_steps: int = setting(
        50_000, "Updates over which the rate halves.", minimum=1, maximum=MAX_COUNT
    )
    actor_update_period: int = setting(
        2, "Updates between the actor's steps.", minimum=1, maximum=1024
    )
    initial_temperature: float = setting(0.01, "The entropy's first weight.", above=0, fixed=True)
    target_deviation: float = setting(0.15, "Holds the entropy of a Gaussian this wide.", above=0)
    noise_exponent: float = setting(2.0, "Of the zeta law for how long noise is held.", minimum=0)
    max_noise_steps: int = setting(16, "The longest that noise is held.", minimum=1, maximum=2**16)


class Network(NamedTuple):
    """Weights, with batch norm's running moments."""

    weights: Nest
    statistics: Nest


class FlashSAC(IndependentLearners):
    """Continuous control from replay, for large networks and large batches."""

    Config = FlashSACConfig

    def __init__(self, config: FlashSACConfig, spec: TeamSpec) -> None:
        super().__init__(config, spec, tracks_returns=True)
        teams.require_bounded_actions(spec, self)
        if len(set(config.hidden_sizes)) != 1:
            raise UsageError("--hidden_sizes must be equal for flashsac: they are residual blocks.")
        self._head = ValueHead(config.num_atoms, config.value_limit)
        self._actor = transform(functools.partial(_actor, config))
        self._critics = transform(functools.partial(_critics, config))

    def optimizer(self) -> optax.GradientTransformation:
        # The user's own schedule takes the place of the paper's decay.
        config, floor = self.config, 1.0 if "learning_rate" in self.schedules else 0.5
        rate = optax.cosine_decay_schedule(config.learning_rate, config.learning_rate_steps, floor)
        return make_optimizer(config, rate)

    def _actor_optimizer(self) -> optax.GradientTransformation:
        """The actor takes fewer steps than the critics, so its rate decays over fewer."""
        steps = self.config.learning_rate_steps / self.config.actor_update_period
        slower = copy.copy(self)
        slower.config = dataclasses.replace(self.config, learning_rate_steps=steps)
        return slower._checked_optimizer()

    @property
    def embedding_size(self) -> int:
        return int(self.config.actor_width)

    def init_group(self, key: Array, group: GroupSpec, features: Array, action: Array) -> State:
        def initial(network: Any, key: Array) -> Network:
            weights, statistics = network.init(key, features, action, None, group)
            return Network(to_unit_norm(weights), statistics)

        actor, critics = map(initial, (self._actor, self._critics), jax.random.split(key))
        log_temperature = jnp.float32(math.log(self.config.initial_temperature))
        actor_optimizer = self._actor_optimizer().init((actor.weights, log_temperature))
        optimizers = actor_optimizer, self._checked_optimizer().init(critics.weights)
        learned = actor, critics, critics, log_temperature
        return State(*learned, *optimizers, jnp.int32(0), returns=ReturnRange.initial())

    def group_policy(self, state: State) -> Nest:
        return state.actor

    def group_carry(self, group: GroupSpec) -> Nest:
        """The exploration noise, and for how many more steps it is held."""
        return jnp.zeros((group.size, group.continuous_size)), jnp.zeros(group.size, jnp.int32)

    def run_actor(self, params: Nest, group: GroupSpec, features: Array, noise: Array) -> Nest:
        (action, _, hidden), _ = self._actor.apply(*params, features, noise, None, group)
        return action, hidden

    def act_group(
        self, params: Nest, carry: Nest, group: GroupSpec, features: Array, key: Array | None
    ) -> tuple[Array, Nest]:
        noise, steps_left = carry
        if key is not None:
            noise_key, time_key = jax.random.split(key)
            times = np.arange(1, self.config.max_noise_steps + 1)
            logits = -self.config.noise_exponent * np.log(times)
            held_for = 1 + jax.random.categorical(time_key, logits, shape=steps_left.shape)
            expired = steps_left == 0
            noise = jnp.where(expired[..., None], jax.random.normal(noise_key, noise.shape), noise)
            steps_left = jnp.where(expired, held_for, steps_left) - 1
        return self.run_actor(params, group, features, noise)[0], (noise, steps_left)

    def update_group(
        self, state: State, group: GroupSpec, data: Transition, key: Array, pull: Pull
    ) -> Update:
        config = self.config
        returns = data.merged_into(state.returns, config.discount)
        scale = jnp.maximum(returns.moments.deviation, returns.largest / config.value_limit)
        data = data._replace(reward=data.reward / scale)
        noise = jax.random.normal(key, (3, *data.action.shape))
        is_due = state.updates % config.actor_update_period == 0
        update_actor = functools.partial(self._update_actor, state, group, data, noise[:2], pull)
        state = jax.lax.cond(is_due, update_actor, lambda: state)
        state, metrics, errors = self._update_critics(state, group, data, noise[2])
        updates = config.count_update(state.updates, config.actor_update_period)
        state = state._replace(returns=returns, updates=updates)
        return state, metrics | {"reward_scale": scale}, errors

    def _update_actor(
        self, state: State, group: GroupSpec, data: Transition, noise: Array, pull: Pull
    ) -> State:
        """SAC's losses for the actor and the temperature (Haarnoja et al. 2018, eq. 9 and 18)."""
        features, counted = _both_ends(data)
        temperature, deviation = jnp.exp(state.log_temperature), self.config.target_deviation
        log = math.log if isinstance(deviation, float) else jnp.log
        target_entropy = 0.5 * log(2 * math.pi * math.e * deviation**2) * group.continuous_size

        def loss(params: Nest) -> Any:
            weights, log_temperature = params
            (actions, log_probs, _), statistics = self._actor.apply(
                weights, state.actor.statistics, features, noise, counted, group
            )
            logits, _ = self._critics.apply(*state.critics, data.features, actions[0], None, group)
            value = soft_value(self._head.value(logits), temperature, log_probs[0])
            entropy = -teams.masked_mean(log_probs[0], data.acted)
            tuning = temperature_loss(jnp.exp(log_temperature), entropy, target_entropy)
            return data.mean(-value) + tuning + pull(
                state.actor._replace(weights=weights)
            ), statistics

        params = state.actor.weights, state.log_temperature
        (weights, log_temperature), optimizer, statistics = descend(
            self._actor_optimizer(), loss, params, state.actor_optimizer
        )
        actor = Network(to_unit_norm(weights), statistics)
        return state._replace(
            actor=actor, log_temperature=log_temperature, actor_optimizer=optimizer
        )

    def _update_critics(
        self, state: State, group: GroupSpec, data: Transition, noise: Array
    ) -> Update:
        head, temperature = self._head, jnp.exp(state.log_temperature)
        (next_action, log_prob, _), _ = self._actor.apply(
            *state.actor, data.next_features, noise, None, group
        )
        features, counted = _both_ends(data)
        inputs = features, jnp.stack([data.action, next_action]), counted, group
        logits, target_statistics = self._critics.apply(*state.target_critics, *inputs)
        values = head.value(logits[:, 1])
        later = jnp.where((values[0] <= values[1])[..., None], logits[0, 1], logits[1, 1])
        reward = data.reward - data.factor * temperature * log_prob

        def loss(weights: Nest) -> Any:
            logits, statistics = self._critics.apply(weights, state.critics.statistics, *inputs)
            total = data.mean(head.loss(logits[:, 0], reward, data.factor, later).mean(axis=0))
            return total, (total, head.value(logits[0, 0]), statistics)

        weights, optimizer, (total, value, statistics) = descend(
            self._checked_optimizer(), loss, state.critics.weights, state.critic_optimizer
        )
        weights = to_unit_norm(weights)
        targets = self.config.move_targets(state.target_critics.weights, weights, state.updates)
        critics, targets = Network(weights, statistics), Network(targets, target_statistics)
        state = state._replace(critics=critics, target_critics=targets, critic_optimizer=optimizer)
        metrics = {
            "critic_loss": total,
            "q_mean": teams.masked_mean(value, data.acted),
            "entropy": -teams.masked_mean(log_prob, data.acted),
            "temperature": temperature,
        }
        return state, metrics, value - reward - data.factor * values.min(axis=0)


def _both_ends(data: Transition) -> tuple[Array, Array]:
    """Present and next features go through as one batch, so that batch norm treats both alike."""
    counted = jnp.stack([data.acted, data.acted & (data.factor > 0)])
    return jnp.stack([data.features, data.next_features]), counted


def _actor(
    config: FlashSACConfig, features: Array, noise: Array, counted: Array | None, group: GroupSpec
) -> tuple[Array, Array, Array]:
    features = encode_for_actor(config, features, group)
    hidden = residual_torso(
        features, config.actor_width, len(config.hidden_sizes), config.expansion, counted, "actor"
    )
    return *squashed_policy(
        linear(hidden, 2 * noise.shape[-1], "head", bias=True), noise, -10.0
    ), hidden


def _critics(
    config: FlashSACConfig, features: Array, action: Array, counted: Array | None, group: GroupSpec
) -> Array:
    inputs = jnp.concatenate([encode(features, group), action], axis=-1)
    sizes, logits = config.hidden_sizes, []
    for name in ("first", "second"):
        hidden = residual_torso(inputs, sizes[0], len(sizes), config.expansion, counted, name)
        logits.append(linear(hidden, config.num_atoms, f"{name}_head", bias=True))
    return jnp.stack(logits)
