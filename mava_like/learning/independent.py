"""Bases for continuous control from transitions, in which each agent acts by itself."""

import abc
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from mava_like.batch import Action, Array, Batch, GroupSpec, Nest, TeamSpec
from mava_like.errors import UsageError
from mava_like.learning import teams
from mava_like.learning.base import BaseSystem
from mava_like.learning.critics import ReturnRange
from mava_like.learning.networks import at_time
from mava_like.learning.normalizers import Moments
from mava_like.learning.off_policy import Transitions, sequence_priorities
from mava_like.system import Context, Observations, Update


class Transition(NamedTuple):
    """One group's n-step transitions, as `[B, N, ...]`. Features end with the agent's id."""

    features: Array
    action: Array
    reward: Array
    factor: Array  # Of the value at `next_features`.
    next_features: Array
    acted: Array
    weight: Array
    step_reward: Array = None  # Of the first step alone.
    past_return: Array = None

    @classmethod
    def of_group(cls, batch: Batch, transitions: Transitions, name: str) -> "Transition":
        features = teams.with_agent_ids(batch.observation[name].features)
        steps = cls(
            transitions.now(features),
            transitions.now(batch.action[name].continuous),
            *transitions.sum_rewards(batch.reward[name], batch.discount[name]),
            next_features=transitions.later(features),
            acted=transitions.now(batch.acted[name]),
            weight=batch.weight[:, None, None],
            step_reward=transitions.now(batch.reward[name]),
            past_return=transitions.now(batch.past_return.get(name)),
        )
        return at_time(steps, 0)

    def seen(self, later: bool) -> Array:
        return self.next_features if later else self.features

    def mean(self, losses: Array) -> Array:
        chex.assert_equal_shape([losses, self.acted])
        return teams.masked_mean(losses * self.weight, self.acted)

    def merged_into(self, returns: ReturnRange, discount: float) -> ReturnRange:
        return returns.update(self.past_return, self.step_reward, self.acted, discount)

    def normalized(self, moments: Moments, enabled: bool) -> tuple[Moments, "Transition"]:
        """Merges the features into `moments`. Returns those, and the transitions in their units."""
        if not enabled:
            return moments, self
        moments = moments.update(self.features, self.acted)
        now, later = moments.normalize(self.features), moments.normalize(self.next_features)
        return moments, self._replace(features=now, next_features=later)


class ContinuousAgents(BaseSystem):
    """A subclass gives one group's policy. Until the first update, actions are uniform."""

    def __init__(self, config: Any, spec: TeamSpec, **needs: bool) -> None:
        super().__init__(config, spec)
        for name, group in spec.groups.items():
            if group.discrete_sizes:
                raise UsageError(
                    f"--system: {type(self).__name__.lower()} needs continuous actions, and "
                    f"'{name}' has discrete ones. Try ppo, madqn or maddpg."
                )
        self.data = config.data_spec(num_envs=8, **needs)

    def group_carry(self, group: GroupSpec) -> Nest:
        return ()

    @abc.abstractmethod
    def act_group(
        self, params: Nest, carry: Nest, group: GroupSpec, features: Array, key: Array | None
    ) -> tuple[Array, Nest]:
        """Returns `[B, N, continuous_size]` actions and the next carry. No key means evaluation."""

    def initial_carry(self) -> Nest:
        return {name: self.group_carry(group) for name, group in self.spec.groups.items()}

    def act(
        self, params: Nest, carry: Nest, observation: Observations, key: Array, context: Context
    ) -> tuple[dict[str, Action], Nest, Nest]:
        actions, next_carry = {}, {}
        for index, (name, group) in enumerate(self.spec.groups.items()):
            act_key, random_key = jax.random.split(jax.random.fold_in(key, index))
            features = teams.with_agent_ids(observation[name].features)
            action, next_carry[name] = self.act_group(
                params[name], carry[name], group, features, None if context.evaluation else act_key
            )
            if not context.evaluation:
                action = random_until_trained(action, random_key, context)
            actions[name] = Action(jnp.zeros((*action.shape[:-1], 0), jnp.int32), action)
        return actions, next_carry, ()


class IndependentLearners(ContinuousAgents):
    """Each group learns by itself. A subclass gives one group's networks and update."""

    @abc.abstractmethod
    def init_group(self, key: Array, group: GroupSpec, features: Array, action: Array) -> Nest:
        """Returns a group's state, given its `blank_step`."""

    @abc.abstractmethod
    def group_policy(self, state: Nest) -> Nest: ...

    @abc.abstractmethod
    def update_group(self, state: Nest, group: GroupSpec, data: Transition, key: Array) -> Update:
        """Returns the next state, metrics and `[B, N]` errors for priorities."""

    def init(self, key: Array) -> Nest:
        return {
            name: self.init_group(jax.random.fold_in(key, index), group, *blank_step(group))
            for index, (name, group) in enumerate(self.spec.groups.items())
        }

    def policy(self, state: Nest) -> Nest:
        return {name: self.group_policy(state[name]) for name in self.spec.groups}

    def update(self, state: Nest, batch: Batch, key: Array, context: Context) -> Update:
        transitions, next_state, metrics, errors = Transitions(batch, self.config), {}, [], {}
        for index, (name, group) in enumerate(self.spec.groups.items()):
            data = Transition.of_group(batch, transitions, name)
            next_state[name], group_metrics, errors[name] = self.update_group(
                state[name], group, data, jax.random.fold_in(key, index)
            )
            metrics.append(group_metrics)
        acted = transitions.now(teams.join(batch.acted))
        priorities = sequence_priorities(teams.join(errors)[:, None], acted)
        return next_state, teams.average(metrics), priorities


def blank_step(group: GroupSpec) -> tuple[Array, Array]:
    """Returns `[1, N, ...]` features and an action to initialise networks with."""
    features = teams.with_agent_ids(teams.blank_observation(group).features)
    return features, jnp.zeros((1, group.size, group.continuous_size))


def random_until_trained(action: Array, key: Array, context: Context) -> Array:
    uniform = jax.random.uniform(key, action.shape, minval=-1, maxval=1)
    return jnp.where(context.trainer_steps > 0, action, uniform)
