"""Implicit Q-learning (Kostrikov et al. 2021, arXiv 2110.06169), which values only recorded actions.

Each agent learns from its own observation and reward. The paper scales each benchmark's rewards by
hand. Here values are learned in units of the rewards' size, and advantages in units of their own.
"""

import functools
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax

from mava_like.batch import Array, Batch, GroupSpec, Nest, TeamSpec
from mava_like.errors import UsageError
from mava_like.learning import inputs, networks, off_policy, teams
from mava_like.learning.base import Extra, embedded
from mava_like.learning.distributions import as_vector
from mava_like.learning.encoders import encode
from mava_like.learning.losses import advantage_weight, expectile_weight
from mava_like.learning.normalizers import Moments
from mava_like.learning.off_policy import Transitions
from mava_like.learning.returns import n_step_target
from mava_like.learning.wide_inputs import agent_ids
from mava_like.settings import setting, with_defaults
from mava_like.system import Context, Update
from mava_like.systems.bc import BCConfig, ClonedActors

_SIZE_RATE = 0.02  # How fast the advantages' size follows that in each batch.


@with_defaults(learning_rate=5e-4, target_update_rate=0.02)
class ImplicitQConfig(BCConfig):
    """The settings of implicit Q-learning."""

    expectile: float = setting(
        0.7, "0.5 values the data's policy, and 1 its best actions.", above=0, maximum=1
    )
    inverse_temperature: float = setting(
        3.0, "Favours the better actions. 0 clones the data.", minimum=0
    )
    normalize_advantages: bool = setting(
        True, "Weighs actions by advantages in units of their size."
    )


class State(NamedTuple):
    """All that is learned. Checkpoints name their arrays after these fields."""

    actor: dict[str, Nest]
    critics: dict[str, Nest]
    value: dict[str, Nest]
    target_critics: dict[str, Nest]
    optimizer: optax.OptState
    observation_moments: dict[str, Moments]
    state_moments: Moments
    reward_moments: dict[str, Moments]
    advantage_size: dict[str, Array]
    updates: Array
    extra: Extra


class ImplicitQ(ClonedActors):
    """Offline learning for any action space. It can go on learning online."""

    Config: ClassVar[type] = ImplicitQConfig

    def __init__(self, config: ImplicitQConfig, spec: TeamSpec) -> None:
        if config.recurrent:
            raise UsageError(
                "--recurrent: implicit_q has no memory. bc has, and so do the Q-learners."
            )
        super().__init__(config, spec)
        self._critics = networks.transform(functools.partial(_values, config, ("first", "second")))
        self._value = networks.transform(functools.partial(_values, config, ("value",)))

    @classmethod
    def defaults_for(cls, spec: TeamSpec) -> dict[str, Any]:
        # Strong weights move a Gaussian's mean far along the critic's slope, errors included.
        is_continuous = any(group.continuous_size for group in spec.groups.values())
        return {"inverse_temperature": 0.5} if is_continuous else {}

    def init(self, key: Array) -> State:
        actor, critics, value = self._first_actors(key), {}, {}
        for name, seen in inputs.blank(self.spec).items():
            (key, critic_key, value_key), group = jax.random.split(key, 3), self.spec.groups[name]
            action = jnp.zeros((1, 1, group.size, group.action_size))
            critics[name] = self._critics.init(critic_key, group, seen.features, action)
            value[name] = self._value.init(value_key, group, seen.features)
        observation_moments, state_moments = inputs.initial_moments(self)
        return State(
            actor=actor,
            critics=critics,
            value=value,
            target_critics=critics,
            optimizer=self._optimizers().init((actor, critics, value)),
            observation_moments=observation_moments,
            state_moments=state_moments,
            reward_moments={name: Moments.initial() for name in actor},
            advantage_size={name: jnp.float32(1) for name in actor},
            updates=jnp.int32(0),
            extra=self._first_extra(key),
        )

    def update(self, state: State, batch: Batch, key: Array, context: Context) -> Update:
        batch, steps = self._hooked(state.extra, batch)
        config, transitions = self.config, Transitions(batch, self.config)
        state, acted = inputs.with_moments_of(self, state, batch), transitions.now(batch.acted)
        (seen, _), moments, known = inputs.for_training(self, state, batch), {}, {}
        for name, group in self.spec.groups.items():
            moments[name] = state.reward_moments[name].update(batch.reward[name], batch.acted[name])
            unit = _value_unit(moments[name], config.discount)
            taken = transitions.now((seen[name].features, as_vector(group, batch.action[name])))
            (later,) = self._value.apply(
                state.value[name], group, transitions.later(seen[name].features)
            )
            reward, factor = transitions.sum_rewards(batch.reward[name], batch.discount[name])
            best_known = jnp.minimum(
                *self._critics.apply(state.target_critics[name], group, *taken)
            )
            known[name] = unit, taken, n_step_target(reward / unit, factor, later), best_known

        def loss(params: Nest) -> Any:
            actors, critics, values = params
            log_probs, hidden = self._log_probs(actors, batch, transitions, seen)
            terms, errors, sizes = [], {}, {}
            for name, (unit, taken, target, q_target) in known.items():
                group, mask = self.spec.groups[name], acted[name]
                twins = self._critics.apply(critics[name], group, *taken)
                (value,) = self._value.apply(values[name], group, taken[0])
                advantage = jax.lax.stop_gradient(q_target - value)
                size = jnp.sqrt(teams.masked_mean(advantage**2, mask))
                sizes[name] = optax.incremental_update(size, state.advantage_size[name], _SIZE_RATE)
                scale = 1 / (sizes[name] + 1e-6) if config.normalize_advantages else unit
                weight = advantage_weight(scale * advantage, config.inverse_temperature)
                asymmetry = expectile_weight(advantage, config.expectile)
                losses = {  # The paper's equations 5, 6 and 7.
                    "value_loss": asymmetry * self._checked_value_loss(value, q_target),
                    "critic_loss": sum(self._checked_value_loss(q, target) for q in twins),
                    "actor_loss": -weight * log_probs[name],
                }
                means = {field: transitions.mean(x, mask) for field, x in losses.items()}
                terms.append(means | {"q_mean": unit * teams.masked_mean(twins[0], mask)})
                errors[name] = twins[0] - target
            metrics = teams.average(terms)
            total = metrics["value_loss"] + metrics["critic_loss"] + metrics["actor_loss"]
            return total, metrics, embedded(transitions.now(steps), hidden), errors, sizes

        before = (state.actor, state.critics, state.value), state.optimizer, state.extra
        after, metrics, errors, sizes = self._descend(loss, before, self._optimizers())
        (actor, critics, value), optimizer, extra = after
        state = state._replace(
            actor=actor,
            critics=critics,
            value=value,
            target_critics=config.move_targets(state.target_critics, critics, state.updates),
            optimizer=optimizer,
            reward_moments=moments,
            advantage_size=sizes,
            updates=config.count_update(state.updates),
            extra=extra,
        )
        return state, metrics, off_policy.sequence_priorities(teams.join(errors), teams.join(acted))

    def _optimizers(self) -> optax.GradientTransformation:
        """The actors' gradient is clipped apart, since its weights can make it large."""
        parts = dict.fromkeys(("actor", "critic"), self._checked_optimizer())
        return optax.multi_transform(parts, ("actor", "critic", "critic"))


def _value_unit(rewards: Moments, discount: float) -> Array:
    """The spread of a discounted sum of independent rewards of this size."""
    return jnp.sqrt(
        (rewards.mean**2 + rewards.variance + 1e-12) / jnp.maximum(1 - discount**2, 1e-3)
    )


def _values(
    config: ImplicitQConfig,
    names: tuple[str, ...],
    group: GroupSpec,
    features: Array,
    *action: Array,
) -> list[Array]:
    parts = [encode(features, group), agent_ids(group.size), *action]
    hidden = (networks.mlp(parts, config.hidden_sizes, config.activation, name) for name in names)
    return [
        networks.linear(x, 1, name, gain=0.1)[..., 0] for name, x in zip(names, hidden, strict=True)
    ]
