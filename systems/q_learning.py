"""Q-learning: MADQN, VDN (Sunehag et al. 2018), QMIX (Rashid et al. 2018) and R2D2 (Kapturowski
et al. 2019). They are one algorithm with different defaults.
"""

import dataclasses
import functools
from typing import Any, ClassVar, NamedTuple

import chex
import jax.numpy as jnp
import optax

from mava_like.batch import Array, Batch, GroupSpec, Nest, TeamSpec
from mava_like.learning import networks, off_policy, teams
from mava_like.learning.encoders import encode
from mava_like.learning.networks import Inputs
from mava_like.learning.normalizers import Moments
from mava_like.learning.off_policy import RecurrentReplayConfig, Transitions, descend
from mava_like.learning.q_agents import QAgents, QAgentsConfig, q_head
from mava_like.learning.returns import rescale_value, unscale_value
from mava_like.learning.wide_inputs import agent_ids
from mava_like.settings import setting, with_defaults
from mava_like.system import Context, Update


@dataclasses.dataclass(frozen=True)
class MADQNConfig(QAgentsConfig, RecurrentReplayConfig):
    """MADQN's settings."""

    double_q: bool = setting(True, "The online network picks the action that the target values.")
    rescale_values: bool = setting(False, "Learns squashed values, and so shuns risk.", fixed=True)


# Longer targets would charge an action with the teammates' later exploration.
@with_defaults(mixer="sum", n_step=1)
class VDNConfig(MADQNConfig):
    """VDN's settings."""


@with_defaults(mixer="monotonic", n_step=1)
class QMIXConfig(MADQNConfig):
    """QMIX's settings."""


# The paper also rescales values, and corrects only partly for the priorities. Either one changes
# which action is best where rewards are random, so both are left to launch/paper/r2d2.flags.
@with_defaults(
    recurrent=True,
    hidden_sizes=(64,),
    n_step=5,
    batch_size=32,
    samples_per_insert=4.0,
    updates_per_call=4,
    target_update_rate=0.02,
    prioritized=True,
    priority_exponent=0.9,
    exploration="per_executor",
)
class R2D2Config(MADQNConfig):
    """R2D2's settings."""


class State(NamedTuple):
    """All that is learned. Checkpoints name their arrays after these fields."""

    online: dict[str, Nest]  # "agents" and "mixer"
    target: dict[str, Nest]
    optimizer: optax.OptState
    observation_moments: dict[str, Moments]
    state_moments: Moments
    updates: Array


class MADQN(QAgents):
    """Double Q-learning from replay, in which each agent learns from its own reward."""

    Config: ClassVar[type] = MADQNConfig
    num_envs: ClassVar[int] = 24

    def __init__(self, config: MADQNConfig, spec: TeamSpec) -> None:
        super().__init__(config, spec, _network)
        data = config.data_spec(self.num_envs, uses_state=self._mixes_by_state)
        self.data = dataclasses.replace(data, team_reward=config.mixer != "none")
        self._optimizer = config.optimizer()

    def init(self, key: Array) -> State:
        online, moments, state_moments = self.init_online(key)
        return State(
            online, online, self._optimizer.init(online), moments, state_moments, jnp.int32(0)
        )

    def update(self, state: State, batch: Batch, key: Array, context: Context) -> Update:
        config, transitions = self.config, Transitions(batch, self.config)
        state, shared = self._with_moments_of(state, batch)
        carry = config.first_carry(batch)
        inputs = self._training_inputs(state.observation_moments, batch, carry)

        def values(params: Nest, later: bool) -> dict[str, Array]:
            network = functools.partial(self.q_values, params["agents"], key)
            return transitions.run(network, inputs, carry["memory"], later)

        target = self._target(state, batch, transitions, values, transitions.later(shared))
        mask = transitions.now(self._steps(batch)[2])

        def loss(params: Nest) -> Any:
            steps = transitions.now((batch.action, batch.acted, shared))
            value = self._taken_value(params, values(params, False), *steps)
            chex.assert_equal_shape([value, target])
            total = transitions.mean(0.5 * (value - target) ** 2, mask)
            return total, (total, value)

        online, optimizer, (total, value) = descend(
            self._optimizer, loss, state.online, state.optimizer
        )
        metrics = {"loss": total, "q_mean": teams.masked_mean(value, mask)}
        targets = config.move_targets(state.target, online, state.updates)
        updates = config.count_update(state.updates)
        state = state._replace(online=online, target=targets, optimizer=optimizer, updates=updates)
        priorities = off_policy.sequence_priorities(value - target, mask)
        return state, metrics | self._exploration_metrics(context), priorities

    def _target(
        self, state: State, batch: Batch, transitions: Transitions, values: Any, shared: Array
    ) -> Array:
        """The double Q target (van Hasselt et al. 2016, eq. 4), over n steps."""
        config, later = self.config, transitions.later(batch.observation)
        valued = values(state.target, True)
        chooser = values(state.online, True) if config.double_q else valued
        value = self._greedy_value(state.target, valued, chooser, later, shared)
        reward, factor = transitions.sum_rewards(*self._steps(batch)[:2])
        if config.rescale_values:
            return rescale_value(reward + factor * unscale_value(value))
        return reward + factor * value


class VDN(MADQN):
    """For a cooperative team, whose value is the sum of its agents' (eq. 1)."""

    Config = VDNConfig


class QMIX(MADQN):
    """For a cooperative team, whose value is a monotonic mix of its agents' (eq. 5 and 6)."""

    Config = QMIXConfig


class R2D2(MADQN):
    """For tasks that need memory: a recurrent network on prioritised sequences."""

    Config = R2D2Config


def _network(
    config: MADQNConfig, group: GroupSpec, inputs: Inputs, memory: Array
) -> tuple[Array, Array]:
    features = [encode(inputs.features, group), agent_ids(group.size)]
    hidden = networks.mlp(features, config.hidden_sizes, "relu", "torso")
    if config.recurrent:
        hidden, memory = networks.gru(hidden, memory, inputs.remember)
    return q_head(config, hidden, inputs.legal), memory
