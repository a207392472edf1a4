"""HAPPO (Kuba et al. 2022): PPO in which the agents update one after another, in a random order.

Each agent has its own actor, and one critic values the global state for the team. An agent's
advantage is multiplied by the probability ratios of those that have already updated (eq. 11).
A group's actors are stacked along a first axis, so that a team compiles as one agent does.
"""

import functools
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp

from mava_like.batch import Array, Batch, GroupSpec, Nest, TeamSpec
from mava_like.errors import UsageError
from mava_like.learning import networks, teams
from mava_like.learning.encoders import encode_state
from mava_like.learning.networks import at_time
from mava_like.learning.normalizers import Moments
from mava_like.learning.off_policy import descend
from mava_like.learning.on_policy import as_rows, over_minibatches
from mava_like.settings import with_defaults
from mava_like.system import Context, Update
from mava_like.systems.ppo import (
    MAX_LOG_RATIO,
    PPO,
    Inputs,
    MAPPOConfig,
    State,
    Targets,
    corrected_for_lag,
)


@with_defaults()
class HAPPOConfig(MAPPOConfig):
    """HAPPO's settings."""


class HAPPO(PPO):
    """For a cooperative team whose agents must act differently."""

    Config = HAPPOConfig
    central_critic = team_reward = True

    def __init__(self, config: HAPPOConfig, spec: TeamSpec) -> None:
        if config.shared_torso:
            raise UsageError("--shared_torso cannot be on for happo: its critic is the team's.")
        super().__init__(config, spec)
        self._one_actor = self._actor
        self._actor = hk.Transformed(self._init_actors, self._apply_actors)
        self._critic = networks.transform(functools.partial(_critic, config, spec))

    @classmethod
    def defaults_for(cls, spec: TeamSpec) -> dict[str, Any]:
        return super().defaults_for(spec) | {"shared_torso": False}

    def init(self, key: Array) -> State:
        actor = {}
        for index, name in enumerate(self.spec.groups, 1):
            actor[name] = self._init_actors(jax.random.fold_in(key, index), name)
        state_size = teams.global_state_size(self.spec)
        critic = self._critic.init(jax.random.fold_in(key, 0), jnp.zeros((1, 1, state_size)))
        optimizer = {
            "actor": {name: jax.vmap(self._optimizer.init)(each) for name, each in actor.items()},
            "critic": self._optimizer.init(critic),
        }
        moments = teams.initial_moments(self.spec), Moments.initial(state_size)
        return State(actor, critic, optimizer, *moments, {"team": Moments.initial()})

    def update(self, state: State, batch: Batch, key: Array, context: Context) -> Update:
        state, groups = self.with_moments_of(state, batch), self.spec.groups
        inputs = {name: self.training_inputs(state, batch, name) for name in groups}
        shared = next(iter(inputs.values())).state
        values = self._critic.apply(state.critic, shared)
        advantage, returns, moments = self.team_targets(state.return_moments["team"], batch, values)
        order_key, actor_key, critic_key = jax.random.split(key, 3)
        updates = [
            functools.partial(self._update_agent, name, inputs[name], batch, advantage)
            for name in groups
        ]

        def take_turn(learned: Nest, turn: tuple[Array, ...]) -> Any:
            group, place, key = turn
            return jax.lax.switch(group, updates, learned, place, key)

        agents = [
            (i, place) for i, group in enumerate(groups.values()) for place in range(group.size)
        ]
        order = jax.random.permutation(order_key, jnp.array(agents))
        first = state.actor, state.optimizer["actor"], jnp.zeros_like(advantage)
        (actor, actor_optimizer, _), by_agent = jax.lax.scan(
            take_turn, first, (*order.T, jax.random.split(actor_key, len(agents)))
        )
        (critic, critic_optimizer), terms = self._update_critic(
            state, (shared[:, :-1], returns, batch.valid[..., None]), critic_key
        )
        optimizer = {"actor": actor_optimizer, "critic": critic_optimizer}
        state = state._replace(
            actor=actor, critic=critic, optimizer=optimizer, return_moments={"team": moments}
        )
        return state, self.total_loss(jax.tree.map(jnp.mean, by_agent) | terms)[1], None

    def _update_agent(
        self,
        name: str,
        inputs: Inputs,
        batch: Batch,
        advantage: Array,
        learned: Nest,
        place: Array,
        key: Array,
    ) -> tuple[Nest, dict[str, Array]]:
        """`learned` holds all actors, their optimisers, and the log of the ratios so far."""
        actors, optimizers, log_factor = learned
        own = functools.partial(jax.lax.dynamic_slice_in_dim, start_index=place, slice_size=1)
        inputs = at_time(inputs._replace(state=None), slice(-1))
        steps = inputs, batch.action[name], batch.acted[name], batch.extras[name]
        inputs, action, acted, acting_log_prob = jax.tree.map(lambda x: own(x, axis=2), steps)
        carry = own(batch.carry[name], axis=1)
        before = jax.tree.map(lambda x: x[place], (actors[name], optimizers[name]))

        def policy(params: Nest, inputs: Inputs, carry: Array) -> Any:
            return self._one_actor.apply(params, self.spec.groups[name], inputs, carry)[0]

        def step(now: Nest, minibatch: Nest) -> Any:
            (inputs, targets), carry = minibatch

            def loss(params: Nest) -> Any:  # The critic has a turn of its own.
                terms = self.loss_terms(policy(params, inputs, carry), targets.value, targets)
                return self.total_loss(terms)[0], terms

            *now, terms = descend(self._optimizer, loss, *now)
            return tuple(now), terms

        log_prob = policy(before[0], inputs, carry).log_prob(action)
        advantage *= jnp.exp(jnp.minimum(log_factor, MAX_LOG_RATIO))
        targets = Targets(action, acted, log_prob, advantage, jnp.zeros_like(advantage))
        data = as_rows(self.config, (inputs, corrected_for_lag(targets, acting_log_prob)), carry)
        after, terms = over_minibatches(self.config, step, before, data, key)
        log_factor += jnp.where(
            acted, policy(after[0], inputs, carry).log_prob(action) - log_prob, 0
        )
        actor, optimizer = jax.tree.map(
            lambda x, new: x.at[place].set(new), (actors[name], optimizers[name]), after
        )
        return (actors | {name: actor}, optimizers | {name: optimizer}, log_factor), terms

    def _update_critic(
        self, state: State, steps: Nest, key: Array
    ) -> tuple[Nest, dict[str, Array]]:
        def step(now: Nest, minibatch: Nest) -> Any:
            shared, returns, valid = minibatch

            def loss(params: Nest) -> Any:
                error = self._critic.apply(params, shared) - returns
                value_loss = teams.masked_mean(0.5 * error**2, valid)
                return self.config.value_cost * value_loss, {"value_loss": value_loss}

            *now, terms = descend(self._optimizer, loss, *now)
            return tuple(now), terms

        before = state.critic, state.optimizer["critic"]
        return over_minibatches(self.config, step, before, as_rows(self.config, steps, ())[0], key)

    def _init_actors(self, key: Array, name: str) -> Nest:
        group, carry = self.spec.groups[name], self.initial_carry()[name][None, :1]
        features, legal, present = (x[:, None, :1] for x in teams.blank_observation(group))
        inputs, keys = Inputs(features, legal, present, None), jax.random.split(key, group.size)
        return jax.vmap(lambda key: self._one_actor.init(key, group, inputs, carry))(keys)

    def _apply_actors(self, params: Nest, group: GroupSpec, inputs: Inputs, carry: Array) -> Nest:
        """Runs each of a group's actors on its own agent, as a group of one."""

        def apply(params: Nest, inputs: Inputs, carry: Array) -> Nest:
            inputs = jax.tree.map(lambda x: x[:, :, None], inputs)
            *outputs, carry = self._one_actor.apply(params, group, inputs, carry[:, None])
            return *jax.tree.map(lambda x: x[:, :, 0], outputs), carry[:, 0]

        return jax.vmap(apply, (0, 2, 1), (2, 2, 1))(params, inputs, carry)


def _critic(config: HAPPOConfig, spec: TeamSpec, state: Array) -> Array:
    hidden = networks.mlp(
        encode_state(state, spec), config.hidden_sizes, config.activation, "torso"
    )
    return networks.linear(hidden, 1, "value", gain=0.1)
