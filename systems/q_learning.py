"""Q-learning: MADQN, VDN (Sunehag et al. 2018), QMIX (Rashid et al. 2018) and R2D2 (Kapturowski
et al. 2019). They are one algorithm with different defaults.
"""

import dataclasses
import functools
from typing import Any, ClassVar, Literal, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax

from mava_like.batch import Action, Array, Batch, GroupSpec, Nest, TeamSpec
from mava_like.errors import UsageError
from mava_like.learning import networks, off_policy, teams
from mava_like.learning.distributions import mask_illegal, select
from mava_like.learning.encoders import encode, encode_state
from mava_like.learning.mixers import monotonic_mix
from mava_like.learning.networks import Inputs
from mava_like.learning.normalizers import Moments
from mava_like.learning.off_policy import RecurrentReplayConfig, Transitions, descend
from mava_like.learning.returns import rescale_value, unscale_value
from mava_like.settings import setting, with_defaults
from mava_like.system import Context, Observations, System, Update


@dataclasses.dataclass(frozen=True)
class MADQNConfig(RecurrentReplayConfig):
    """MADQN's settings."""

    mixer: Literal["none", "sum", "monotonic"] = setting(
        "none", "How the agents' values make the team's: none, sum or monotonic.", fixed=True
    )
    mixer_size: int = setting(32, "The monotonic mixer's width.", minimum=1, fixed=True)
    double_q: bool = setting(True, "The online network picks the action that the target values.")
    dueling: bool = setting(True, "Learns a state's value and each action's advantage.", fixed=True)
    fingerprints: bool = setting(False, "Agents see epsilon and the trainer step.", fixed=True)
    rescale_values: bool = setting(False, "Learns squashed values.", fixed=True)
    normalize_observations: bool = setting(True, "By their running moments.", fixed=True)
    exploration: Literal["schedule", "per_executor"] = setting(
        "schedule", "schedule, or per_executor for a fixed epsilon each, from 0.4 down to 0.4^8."
    )
    epsilon_start: float = setting(1.0, "The schedule's first epsilon.", minimum=0, maximum=1)
    epsilon_end: float = setting(0.05, "The schedule's last epsilon.", minimum=0, maximum=1)
    epsilon_steps: int = setting(50_000, "Executor steps between the two.", minimum=1)


# Longer targets would charge an action with the teammates' later exploration.
@with_defaults(mixer="sum", n_step=1)
class VDNConfig(MADQNConfig):
    """VDN's settings."""


@with_defaults(mixer="monotonic", n_step=1)
class QMIXConfig(MADQNConfig):
    """QMIX's settings."""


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
    importance_exponent=0.6,
    rescale_values=True,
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


class MADQN(System):
    """Double Q-learning from replay, in which each agent learns from its own reward."""

    Config: ClassVar[type] = MADQNConfig
    num_envs: ClassVar[int] = 24

    def __init__(self, config: MADQNConfig, spec: TeamSpec) -> None:
        super().__init__(config, spec)
        for name, group in spec.groups.items():
            if len(group.discrete_sizes) != 1 or group.continuous_size:
                raise UsageError(
                    f"--system: Q-learning needs a Discrete action space, and that of '{name}' is "
                    "not one. ppo takes any action space."
                )
        self._mixes_by_state = config.mixer == "monotonic"
        data = config.data_spec(self.num_envs, uses_state=self._mixes_by_state)
        self.data = dataclasses.replace(data, team_reward=config.mixer != "none")
        self._optimizer = config.optimizer()
        self._network = networks.transform(functools.partial(_network, config))
        self._mixer = networks.transform(functools.partial(_mixer, config, spec))

    def init(self, key: Array) -> State:
        moments = teams.initial_moments(self.spec)
        observed = {
            name: teams.blank_observation(group) for name, group in self.spec.groups.items()
        }
        carry = jax.tree.map(lambda x: x[None], self.initial_carry())
        inputs = self._acting_inputs(moments, observed, carry, jnp.zeros((1, 2)))
        agents_key, mixer_key = jax.random.split(key)
        online = {"agents": self.init_agents(agents_key, inputs, carry["memory"]), "mixer": {}}
        state = jnp.zeros(teams.global_state_size(self.spec) * self._mixes_by_state)
        if self._mixes_by_state:
            online["mixer"] = self._mixer.init(mixer_key, jnp.zeros(len(self.spec.agents)), state)
        optimizer = self._optimizer.init(online)
        return State(online, online, optimizer, moments, Moments.initial(len(state)), jnp.int32(0))

    def policy(self, state: State) -> Nest:
        return {"agents": state.online["agents"], "observation_moments": state.observation_moments}

    def initial_carry(self) -> Nest:
        memory = teams.zero_carry(self.spec, self.config.recurrent_size * self.config.recurrent)
        return {
            "memory": memory,
            "last_action": {n: self._one_hot(n, jnp.full(len(m), -1)) for n, m in memory.items()},
        }

    def init_agents(self, key: Array, inputs: dict[str, Inputs], memory: Nest) -> Nest:
        return {
            name: self._network.init(jax.random.fold_in(key, i), group, inputs[name], memory[name])
            for i, (name, group) in enumerate(self.spec.groups.items())
        }

    def q_values(
        self, params: Nest, key: Array | None, inputs: dict[str, Inputs], memory: Nest
    ) -> tuple[dict[str, Array], Nest]:
        """Returns each group's `[B, T, N, actions]` values and the next memory. No key: evaluation."""
        values, next_memory = {}, {}
        for name, group in self.spec.groups.items():
            arguments = params[name], group, inputs[name], memory[name]
            values[name], next_memory[name] = self._network.apply(*arguments)
        return values, next_memory

    def epsilon(self, context: Context) -> Array:
        config = self.config
        if config.exploration == "per_executor":
            others = context.num_executors - 1
            rank = jnp.where(others > 0, context.executor_index / jnp.maximum(others, 1), 0.25)
            return 0.4 ** (1 + 7 * rank)
        progress = jnp.minimum(context.executor_steps / float(config.epsilon_steps), 1)
        return config.epsilon_start + progress * (config.epsilon_end - config.epsilon_start)

    def act(
        self, params: Nest, carry: Nest, observation: Observations, key: Array, context: Context
    ) -> tuple[dict[str, Action], Nest, Nest]:
        epsilon, envs = self.epsilon(context), len(next(iter(observation.values())).present)
        fingerprint = jnp.stack([epsilon, jnp.log1p(context.trainer_steps) / 10])
        fingerprint = jnp.tile(fingerprint[: 2 * self.config.fingerprints], (envs, 1))
        inputs = self._acting_inputs(params["observation_moments"], observation, carry, fingerprint)
        values, memory = self.q_values(
            params["agents"], None if context.evaluation else key, inputs, carry["memory"]
        )
        actions, last_action = {}, {}
        for index, (name, observed) in enumerate(observation.items()):
            scores = values[name][:, 0]
            if not context.evaluation:
                # The largest of some uniform draws is a uniform choice among the legal actions.
                shape = *scores.shape[:-1], scores.shape[-1] + 1
                draws = jax.random.uniform(jax.random.fold_in(key, index), shape)
                scores = jnp.where(draws[..., :1] < epsilon, draws[..., 1:], scores)
            choice = jnp.argmax(mask_illegal(scores, observed.legal), axis=-1).astype(jnp.int32)
            actions[name] = Action(choice[..., None], jnp.zeros((*choice.shape, 0)))
            last_action[name] = self._one_hot(name, jnp.where(observed.present, choice, -1))
        return actions, {"memory": memory, "last_action": last_action}, fingerprint

    def update(self, state: State, batch: Batch, key: Array, context: Context) -> Update:
        config, transitions = self.config, Transitions(batch, self.config)
        shared = teams.global_state(batch) if self._mixes_by_state else batch.state
        if config.normalize_observations:
            moments = teams.update_moments(self.spec, state.observation_moments, batch)
            state_moments = state.state_moments.update(shared[:, :-1], batch.valid)
            state = state._replace(observation_moments=moments, state_moments=state_moments)
            shared = state_moments.normalize(shared)
        carry = config.first_carry(batch)
        inputs = self._training_inputs(state.observation_moments, batch, carry)

        def values(params: Nest, later: bool) -> dict[str, Array]:
            network = functools.partial(self.q_values, params["agents"], key)
            return transitions.run(network, inputs, carry["memory"], later)

        target = self._target(state, batch, transitions, values, transitions.later(shared))
        acted = transitions.now(teams.join(batch.acted))
        mask = acted if config.mixer == "none" else transitions.valid[..., None]

        def loss(params: Nest) -> Any:
            taken = {
                n: select(q, transitions.now(batch.action[n].discrete[..., 0]))
                for n, q in values(params, False).items()
            }
            value = self._mix(params, teams.join(taken), acted, transitions.now(shared))
            chex.assert_equal_shape([value, target])
            total = transitions.mean(0.5 * (value - target) ** 2, mask)
            return total, (total, value)

        online, optimizer, (total, value) = descend(
            self._optimizer, loss, state.online, state.optimizer
        )
        metrics = {"loss": total, "q_mean": teams.masked_mean(value, mask)}
        if config.exploration == "schedule":
            metrics["epsilon"] = self.epsilon(context)
        targets = config.move_targets(state.target, online, state.updates)
        state = state._replace(
            online=online, target=targets, optimizer=optimizer, updates=state.updates + 1
        )
        return state, metrics, off_policy.sequence_priorities(value - target, mask)

    def _target(
        self, state: State, batch: Batch, transitions: Transitions, values: Any, shared: Array
    ) -> Array:
        """The double Q target (van Hasselt et al. 2016, eq. 4), over n steps."""
        config, later = self.config, transitions.later(batch.observation)
        valued = values(state.target, True)
        chooser = values(state.online, True) if config.double_q else valued
        greedy = {n: mask_illegal(chooser[n], later[n].legal).argmax(axis=-1) for n in later}
        best = {name: select(valued[name], action) for name, action in greedy.items()}
        present = teams.join({name: observed.present for name, observed in later.items()})
        value = self._mix(state.target, teams.join(best), present, shared)
        reward, discount = teams.join(batch.reward), teams.join(batch.discount)
        if (
            config.mixer != "none" and len(self.spec.agents) > 1
        ):  # The team goes on while any agent does.
            anyone = teams.join(
                {name: observed.present for name, observed in batch.observation.items()}
            )
            discount = anyone[:, 1:].any(axis=-1, keepdims=True).astype(jnp.float32)
            reward = reward.mean(axis=-1, keepdims=True)
        reward, factor = transitions.sum_rewards(reward, discount)
        if config.rescale_values:
            return rescale_value(reward + factor * unscale_value(value))
        return reward + factor * value

    def _mix(self, params: Nest, values: Array, counts: Array, shared: Array) -> Array:
        values = jnp.where(counts, values, 0)
        if self._mixes_by_state:
            return self._mixer.apply(params["mixer"], values, shared)
        return values.sum(axis=-1, keepdims=True) if self.config.mixer == "sum" else values

    def _one_hot(self, name: str, action: Array) -> Array:
        """Only a recurrent agent sees its last action. -1 stands for none."""
        width = self.spec.groups[name].discrete_sizes[0] * self.config.recurrent
        return jax.nn.one_hot(action, width)

    def _features(
        self, moments: Moments, features: Array, last_action: Array, fingerprint: Array
    ) -> Array:
        features = moments.normalize(features, self.config.normalize_observations)
        fingerprint = fingerprint[:, None, None, : 2 * self.config.fingerprints]
        fingerprint = jnp.broadcast_to(fingerprint, (*features.shape[:-1], fingerprint.shape[-1]))
        return teams.with_agent_ids(jnp.concatenate([features, last_action, fingerprint], axis=-1))

    def _acting_inputs(
        self, moments: Nest, observation: Nest, carry: Nest, fingerprint: Array
    ) -> dict[str, Inputs]:
        inputs = {}
        for name, (features, legal, present) in networks.one_step(observation).items():
            last_action = carry["last_action"][name][:, None]
            features = self._features(moments[name], features, last_action, fingerprint)
            inputs[name] = Inputs(features, legal, present)
        return inputs

    def _training_inputs(self, moments: Nest, batch: Batch, carry: Nest) -> dict[str, Inputs]:
        # A fingerprint changes slowly, so that of the first trained step stands for the sequence.
        fingerprint, inputs = batch.extras[:, self.data.burn_in], {}
        for name, (features, legal, _) in batch.observation.items():
            choice = jnp.where(batch.acted[name], batch.action[name].discrete[..., 0], -1)
            taken = self._one_hot(name, choice)
            last_action = jnp.concatenate([carry["last_action"][name][:, None], taken], axis=1)
            features = self._features(moments[name], features, last_action, fingerprint)
            inputs[name] = Inputs(features, legal, networks.remembered(batch, name))
        return inputs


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
    hidden = networks.mlp(encode(inputs.features, group), config.hidden_sizes, "relu", "torso")
    if config.recurrent:
        hidden, memory = networks.gru(hidden, memory, inputs.remember)
    return q_head(config, hidden, inputs.legal), memory


def _mixer(config: MADQNConfig, spec: TeamSpec, values: Array, state: Array) -> Array:
    return monotonic_mix(values, encode_state(state, spec), config.mixer_size)


def q_head(config: MADQNConfig, hidden: Array, legal: Array) -> Array:
    outputs = networks.linear(hidden, legal.shape[-1] + config.dueling, "q", gain=0.3)
    if not config.dueling:
        return outputs
    value, advantages = outputs[..., :1], outputs[..., 1:]
    mean = jnp.mean(advantages, axis=-1, keepdims=True, where=legal)
    return value + advantages - mean
