"""A base for Q-learning: epsilon-greedy agents whose values may be mixed into the team's."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp

from mava_like.batch import Action, Array, Batch, Nest, TeamSpec
from mava_like.errors import UsageError
from mava_like.learning import networks, teams
from mava_like.learning.distributions import mask_illegal, select
from mava_like.learning.encoders import encode_state
from mava_like.learning.mixers import monotonic_mix
from mava_like.learning.networks import Inputs
from mava_like.learning.normalizers import Moments
from mava_like.settings import setting
from mava_like.system import Context, Observations, System


@dataclasses.dataclass(frozen=True)
class QAgentsConfig:
    """The settings of every Q-learner, which also needs `recurrent` and `recurrent_size`."""

    mixer: Literal["none", "sum", "monotonic"] = setting(
        "none", "How the agents' values make the team's: none, sum or monotonic.", fixed=True
    )
    mixer_size: int = setting(32, "The monotonic mixer's width.", minimum=1, fixed=True)
    dueling: bool = setting(True, "Learns a state's value and each action's advantage.", fixed=True)
    fingerprints: bool = setting(False, "Agents see epsilon and the trainer step.", fixed=True)
    normalize_observations: bool = setting(True, "By their running moments.", fixed=True)
    exploration: Literal["schedule", "per_executor"] = setting(
        "schedule", "schedule, or per_executor for a fixed epsilon each, from 0.4 down to 0.4^8."
    )
    epsilon_start: float = setting(1.0, "The schedule's first epsilon.", minimum=0, maximum=1)
    epsilon_end: float = setting(0.05, "The schedule's last epsilon.", minimum=0, maximum=1)
    epsilon_steps: int = setting(50_000, "Executor steps between the two.", minimum=1)


class QAgents(System):
    """A subclass gives the update. Its state has `online`, `observation_moments` and `state_moments`.

    Args:
        network: A Haiku function `(config, group, inputs, memory) -> (values, memory)`.
    """

    def __init__(self, config: Any, spec: TeamSpec, network: Callable[..., Any]) -> None:
        super().__init__(config, spec)
        for name, group in spec.groups.items():
            if len(group.discrete_sizes) != 1 or group.continuous_size:
                raise UsageError(
                    f"--system: Q-learning needs a Discrete action space, and that of '{name}' is "
                    "not one. ppo takes any action space."
                )
        self._mixes_by_state = config.mixer == "monotonic"
        self._network = networks.transform(functools.partial(network, config))
        self._mixer = networks.transform(functools.partial(_mixer, config, spec))

    def init_online(self, key: Array) -> tuple[dict[str, Nest], dict[str, Moments], Moments]:
        """Returns the weights of the "agents" and the "mixer", and the two kinds of moments."""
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
        return online, moments, Moments.initial(len(state))

    def policy(self, state: Any) -> Nest:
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

    def _with_moments_of(self, state: Any, batch: Batch) -> tuple[Any, Array]:
        """Also returns what the mixer sees."""
        shared = teams.global_state(batch) if self._mixes_by_state else batch.state
        if not self.config.normalize_observations:
            return state, shared
        moments = teams.update_moments(self.spec, state.observation_moments, batch)
        state_moments = state.state_moments.update(shared[:, :-1], batch.valid)
        state = state._replace(observation_moments=moments, state_moments=state_moments)
        return state, state_moments.normalize(shared)

    def _steps(self, batch: Batch) -> tuple[Array, Array, Array]:
        """Returns rewards, discounts and which steps count: for each agent, or with a mixer the team."""
        if self.config.mixer == "none":
            return teams.join(batch.reward), teams.join(batch.discount), teams.join(batch.acted)
        return *teams.team_steps(batch), batch.valid[..., None]

    def _greedy_value(
        self, params: Nest, valued: Nest, chooser: Nest, observation: Observations, shared: Array
    ) -> Array:
        """Mixes the values in `valued` of the legal actions that are best in `chooser`."""
        best = {
            name: select(valued[name], mask_illegal(chooser[name], each.legal).argmax(axis=-1))
            for name, each in observation.items()
        }
        return self._mix(params, teams.join(best), teams.presence(observation), shared)

    def _taken_value(
        self, params: Nest, values: Nest, actions: dict[str, Action], acted: Nest, shared: Array
    ) -> Array:
        taken = {name: select(q, actions[name].discrete[..., 0]) for name, q in values.items()}
        return self._mix(params, teams.join(taken), teams.join(acted), shared)

    def _exploration_metrics(self, context: Context) -> dict[str, Array]:
        return {"epsilon": self.epsilon(context)} if self.config.exploration == "schedule" else {}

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
        return jnp.concatenate([features, last_action, fingerprint], axis=-1)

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


def _mixer(config: QAgentsConfig, spec: TeamSpec, values: Array, state: Array) -> Array:
    return monotonic_mix(values, encode_state(state, spec), config.mixer_size)


def q_head(config: QAgentsConfig, hidden: Array, legal: Array) -> Array:
    outputs = networks.linear(hidden, legal.shape[-1] + config.dueling, "q", gain=0.3)
    if not config.dueling:
        return outputs
    value, advantages = outputs[..., :1], outputs[..., 1:]
    mean = jnp.mean(advantages, axis=-1, keepdims=True, where=legal)
    return value + advantages - mean
