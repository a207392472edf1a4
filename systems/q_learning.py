"""Q-learning: MADQN, VDN (Sunehag et al. 2018), QMIX (Rashid et al. 2018) and R2D2 (Kapturowski
et al. 2019). They are one algorithm with different defaults.
"""

import dataclasses
import functools
from typing import Any, ClassVar

import chex
import jax.numpy as jnp

from mava_like.batch import Array, Batch, Nest, TeamSpec
from mava_like.learning import inputs, off_policy, teams
from mava_like.learning.base import embedded
from mava_like.learning.distributions import select
from mava_like.learning.losses import conservative_loss
from mava_like.learning.off_policy import RecurrentReplayConfig, State, Transitions
from mava_like.learning.q_agents import QAgents, QAgentsConfig
from mava_like.learning.returns import n_step_target, unscale_value
from mava_like.learning.tracing import is_on
from mava_like.settings import setting, unless_redefined, with_defaults
from mava_like.system import Context, Update


@dataclasses.dataclass(frozen=True)
class MADQNConfig(QAgentsConfig, RecurrentReplayConfig):
    """MADQN's settings."""

    double_q: bool = setting(True, "The online network picks the action that the target values.")
    rescale_values: bool = setting(False, "Learns squashed values, and so shuns risk.", fixed=True)
    conservative_cost: float = setting(
        0.0,
        "CQL: lowers the values of actions that the data lacks. Try 1 with --dataset.",
        minimum=0,
    )


# Longer targets would charge an action with the teammates' later exploration.
@with_defaults(mixer="sum", n_step=1)
class VDNConfig(MADQNConfig):
    """VDN's settings."""


@with_defaults(mixer="monotonic", n_step=1)
class QMIXConfig(MADQNConfig):
    """QMIX's settings."""


# The paper also rescales values, and corrects only partly for the priorities. Either one changes
# which action is best where rewards are random, so both are left to launch/paper/r2d2.flags.
# Unscaled values must then grow large from a GRU's bounded outputs, which takes a higher rate. And
# a full correction for steeper priorities would leave few sequences of a batch with any weight.
@with_defaults(
    learning_rate=5e-3,
    recurrent=True,
    hidden_sizes=(64,),
    n_step=5,
    batch_size=32,
    samples_per_insert=4.0,
    updates_per_call=4,
    target_update_rate=0.02,
    prioritized=True,
    priority_exponent=0.5,
    exploration="per_executor",
)
class R2D2Config(MADQNConfig):
    """R2D2's settings."""


class MADQN(QAgents):
    """Double Q-learning from replay, in which each agent learns from its own reward."""

    Config: ClassVar[type] = MADQNConfig
    num_envs: ClassVar[int] = 24

    def __init__(self, config: MADQNConfig, spec: TeamSpec) -> None:
        super().__init__(config, spec)
        needs = {"uses_state": self._mixes_by_state, "team_reward": config.mixer != "none"}
        self.data = config.data_spec(self.num_envs, **needs)

    def init(self, key: Array) -> State:
        online, moments = self.init_online(key)
        state = State(
            online, online, self._checked_optimizer().init(online), *moments, jnp.int32(0)
        )
        return state._replace(extra=self._first_extra(key))

    def update(self, state: State, batch: Batch, key: Array, context: Context) -> Update:
        batch, steps = self._hooked(state.extra, batch)
        config, transitions = self.config, Transitions(batch, self.config)
        state, carry = inputs.with_moments_of(self, state, batch), config.first_carry(batch)
        seen, shared = self._training_inputs(state, batch, carry)

        def values(params: Nest, later: bool) -> tuple[Nest, Nest]:
            network = functools.partial(self.q_values, params["agents"], key)
            return transitions.run(network, seen, carry["memory"], later)

        valued, _ = values(state.target, True)
        chooser = values(state.online, True)[0] if config.double_q else valued
        following = transitions.later((batch.observation, shared))
        later = self._greedy_value(state.target, valued, chooser, *following)
        reward, discount, counts = self._steps(batch)
        rewards = transitions.sum_rewards(reward, discount)
        target = n_step_target(*rewards, later, config.rescale_values)
        mask, taken = transitions.now((counts, (batch.action, batch.acted, shared)))

        def loss(params: Nest) -> Any:
            each, hidden = values(params, False)
            value = self._taken_value(params, each, *taken)
            chex.assert_equal_shape([value, target])
            total = transitions.mean(self._checked_value_loss(value, target), mask)
            metrics = {"loss": total, "q_mean": teams.masked_mean(value, mask)}
            if is_on(config.conservative_cost):
                metrics["conservative_loss"] = self._conservative_loss(each, batch, transitions)
                total += config.conservative_cost * metrics["conservative_loss"]
            return total, metrics, embedded(transitions.now(steps), hidden), value

        (*learned, extra), metrics, value = self._descend(
            loss, (state.online, state.optimizer, state.extra)
        )
        state = off_policy.stepped(config, state, *learned, extra=extra)
        priorities = off_policy.sequence_priorities(value - target, mask)
        return state, metrics | self._exploration_metrics(context), priorities

    def _conservative_loss(self, values: Nest, batch: Batch, transitions: Transitions) -> Array:
        """Under a mixer, the agents' terms are summed. For VDN that is exactly the joint action's term."""
        seen, action, acted = transitions.now(
            (batch.observation, batch.action, teams.join(batch.acted))
        )
        terms = {
            name: conservative_loss(q, select(q, action[name].discrete[..., 0]), seen[name].legal)
            for name, q in values.items()
        }
        if self.config.mixer == "none":
            return transitions.mean(teams.join(terms), acted)
        summed = jnp.where(acted, teams.join(terms), 0).sum(axis=-1, keepdims=True)
        return transitions.mean(summed, transitions.valid[..., None])

    def _described(self, params: Nest, values: Array) -> dict[str, Array]:
        if self.config.rescale_values:
            values = jnp.where(jnp.isfinite(values), unscale_value(values), values)
        return super()._described(params, values)


class VDN(MADQN):
    """For a cooperative team, whose value is the sum of its agents' (eq. 1)."""

    Config = VDNConfig


class QMIX(MADQN):
    """For a cooperative team, whose value is a monotonic mix of its agents' (eq. 5 and 6)."""

    Config = QMIXConfig


class R2D2(MADQN):
    """For tasks that need memory: a recurrent network on prioritised sequences."""

    Config = R2D2Config

    @classmethod
    def defaults_for(cls, spec: TeamSpec) -> dict[str, Any]:
        """The higher rate is meant for small dense networks, so convolutions get MADQN's."""
        for_images = unless_redefined({"learning_rate": MADQNConfig.learning_rate}, cls.Config)
        return for_images if spec.has_images else {}
