"""MASAC: soft actor-critic for a team. Twin critics value the global state and every action.

Each agent acts on its own observation. The policies are independent, so the team's entropy is the
sum of theirs, and SAC's equations (Haarnoja et al. 2018) hold for the joint action.
"""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from mava_like.batch import Array, Batch, Nest, TeamSpec
from mava_like.learning import networks, teams
from mava_like.learning.encoders import encode_state
from mava_like.learning.normalizers import Moments
from mava_like.learning.off_policy import Transitions, descend, sequence_priorities
from mava_like.settings import with_defaults
from mava_like.system import Context, Update
from mava_like.systems.sac import SAC, SACConfig, twin_values


@with_defaults()
class MASACConfig(SACConfig):
    """MASAC's settings."""


class State(NamedTuple):
    """All that is learned. Checkpoints name their arrays after these fields."""

    actor: dict[str, Nest]
    critics: Nest
    target_critics: Nest
    log_temperature: dict[str, Array]
    actor_optimizer: optax.OptState
    critic_optimizer: optax.OptState
    observation_moments: dict[str, Moments]
    state_moments: Moments
    updates: Array


class MASAC(SAC):
    """Continuous control by a cooperative team, from replay."""

    Config = MASACConfig

    def __init__(self, config: MASACConfig, spec: TeamSpec) -> None:
        super().__init__(config, spec)
        self.data = dataclasses.replace(self.data, uses_state=True, team_reward=True)
        self._critics = networks.transform(functools.partial(_critics, config, spec))

    def init(self, key: Array) -> State:
        actor, actions, moments = {}, {}, {}
        for index, (name, group) in enumerate(self.spec.groups.items(), 1):
            features = teams.with_agent_ids(teams.blank_observation(group).features)
            actions[name] = jnp.zeros((1, group.size, group.continuous_size))
            actor[name] = self._actor.init(
                jax.random.fold_in(key, index), features, actions[name], group
            )
            moments[name] = Moments.initial(features.shape[-1])
        shared = jnp.zeros((1, teams.global_state_size(self.spec)))
        critics = self._critics.init(jax.random.fold_in(key, 0), shared, actions)
        log_temperature = dict.fromkeys(
            actor, jnp.float32(math.log(self.config.initial_temperature))
        )
        optimizers = self._optimizer.init((actor, log_temperature)), self._optimizer.init(critics)
        learned = actor, critics, critics, log_temperature, *optimizers
        return State(*learned, moments, Moments.initial(shared.shape[-1]), jnp.int32(0))

    def policy(self, state: State) -> Nest:
        return {
            name: {"actor": actor, "moments": state.observation_moments[name]}
            for name, actor in state.actor.items()
        }

    def update(self, state: State, batch: Batch, key: Array, context: Context) -> Update:
        config, transitions = self.config, Transitions(batch, self.config)
        features = {name: teams.with_agent_ids(x.features) for name, x in batch.observation.items()}
        observed = features, teams.global_state(batch)
        acted, valid = transitions.now(batch.acted), transitions.valid[..., None]
        features, shared = transitions.now(observed)
        state = self._with_moments_of(state, features, shared, acted, transitions.valid)
        features, shared = self._normalized(state, features, shared)
        next_features, next_shared = self._normalized(state, *transitions.later(observed))
        temperature = jax.tree.map(jnp.exp, state.log_temperature)

        def soft_value(actor: Nest, critics: Nest, seen: Nest, counts: Nest, key: Array) -> Any:
            """Eq. 3, with a fresh action for each agent that counts. Also returns their log-densities."""
            actions, log_probs, bonus = {}, {}, 0.0
            for index, (name, group) in enumerate(self.spec.groups.items()):
                shape = *counts[name].shape, group.continuous_size
                noise = jax.random.normal(jax.random.fold_in(key, index), shape)
                action, log_probs[name] = self._actor.apply(
                    actor[name], seen[0][name], noise, group
                )
                actions[name] = action * counts[name][..., None]
                bonus -= temperature[name] * jnp.sum(log_probs[name] * counts[name], axis=-1)
            value = jnp.minimum(*self._critics.apply(critics, seen[1], actions))
            return (value + bonus)[..., None], log_probs

        next_key, actor_key = jax.random.split(key)
        present = transitions.later({name: x.present for name, x in batch.observation.items()})
        later, _ = soft_value(
            state.actor, state.target_critics, (next_features, next_shared), present, next_key
        )
        reward, factor = transitions.sum_rewards(*teams.team_steps(batch))
        target = reward + factor * later
        taken = {
            name: jnp.where(acted[name][..., None], action.continuous, 0)
            for name, action in transitions.now(batch.action).items()
        }

        def critic_loss(critics: Nest) -> Any:  # Eq. 5.
            first, second = (x[..., None] for x in self._critics.apply(critics, shared, taken))
            loss = transitions.mean(0.5 * ((first - target) ** 2 + (second - target) ** 2), valid)
            return loss, (loss, first)

        critics, critic_optimizer, (loss, value) = descend(
            self._optimizer, critic_loss, state.critics, state.critic_optimizer
        )

        def actor_loss(params: Nest) -> Any:  # Eq. 9, and eq. 18 for each group's temperature.
            actor, log_temperature = params
            value, log_probs = soft_value(actor, critics, (features, shared), acted, actor_key)
            total = loss = -transitions.mean(value, valid)
            by_group = []
            for name, group in self.spec.groups.items():
                entropy = -jax.lax.stop_gradient(teams.masked_mean(log_probs[name], acted[name]))
                surplus = entropy - config.target_entropy * group.continuous_size
                total += log_temperature[name] * surplus * acted[name].any()
                by_group.append({"entropy": entropy, "temperature": temperature[name]})
            return total, {"actor_loss": loss, **teams.average(by_group)}

        (actor, log_temperature), actor_optimizer, metrics = descend(
            self._optimizer, actor_loss, (state.actor, state.log_temperature), state.actor_optimizer
        )
        targets = config.move_targets(state.target_critics, critics, state.updates)
        learned = actor, critics, targets, log_temperature, actor_optimizer, critic_optimizer
        updates = config.count_update(state.updates)
        state = State(*learned, state.observation_moments, state.state_moments, updates)
        metrics |= {"critic_loss": loss, "q_mean": teams.masked_mean(value, valid)}
        return state, metrics, sequence_priorities(value - target, valid)

    def _with_moments_of(
        self, state: State, features: Nest, shared: Array, acted: Nest, valid: Array
    ) -> State:
        if not self.config.normalize_observations:
            return state
        own = {n: x.update(features[n], acted[n]) for n, x in state.observation_moments.items()}
        return state._replace(
            observation_moments=own, state_moments=state.state_moments.update(shared, valid)
        )

    def _normalized(self, state: State, features: Nest, shared: Array) -> tuple[Nest, Array]:
        enabled, moments = self.config.normalize_observations, state.observation_moments
        own = {name: moments[name].normalize(x, enabled) for name, x in features.items()}
        return own, state.state_moments.normalize(shared, enabled)


def _critics(config: MASACConfig, spec: TeamSpec, state: Array, actions: Nest) -> list[Array]:
    return twin_values(config, [encode_state(state, spec), teams.flatten_agents(actions)])
