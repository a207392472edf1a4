"""A base for Q-learning: epsilon-greedy agents whose values may be mixed into the team's."""

import dataclasses
import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp

from mava_like.batch import Action, Array, Batch, GroupSpec, Nest, TeamSpec
from mava_like.errors import UsageError
from mava_like.learning import inputs, networks, teams
from mava_like.learning.base import BaseSystem
from mava_like.learning.distributions import mask_illegal, select
from mava_like.learning.encoders import encode_state, torso
from mava_like.learning.mixers import monotonic_mix
from mava_like.learning.networks import Inputs
from mava_like.learning.normalizers import Moments
from mava_like.learning.returns import double_q_value
from mava_like.learning.wide_inputs import side_by_side
from mava_like.settings import setting
from mava_like.system import Context, Observations


@dataclasses.dataclass(frozen=True)
class QAgentsConfig:
    """The settings of every Q-learner, beside those of `RecurrentConfig`."""

    mixer: Literal["none", "sum", "monotonic"] = setting(
        "none", "How the agents' values make the team's: none, sum or monotonic.", fixed=True
    )
    mixer_size: int = setting(32, "The monotonic mixer's width.", minimum=1, fixed=True)
    dueling: bool = setting(True, "Learns a state's value and each action's advantage.", fixed=True)
    fingerprints: bool = setting(False, "Agents see epsilon and the trainer step.", fixed=True)
    exploration: Literal["schedule", "per_executor"] = setting(
        "schedule", "schedule, or per_executor for a fixed epsilon each, from 0.4 down to 0.4^8."
    )
    epsilon_start: float = setting(1.0, "The schedule's first epsilon.", minimum=0, maximum=1)
    epsilon_end: float = setting(0.05, "The schedule's last epsilon.", minimum=0, maximum=1)
    epsilon_steps: int = setting(50_000, "Executor steps between the two.", minimum=1)


class QAgents(BaseSystem):
    """A subclass gives the update. Its state has `online`, `observation_moments` and `state_moments`."""

    def __init__(self, config: Any, spec: TeamSpec) -> None:
        super().__init__(config, spec)
        for name, group in spec.groups.items():
            if len(group.discrete_sizes) != 1 or group.continuous_size:
                raise UsageError(
                    f"--system: Q-learning needs a Discrete action space, and that of '{name}' is "
                    "not one. ppo takes any action space."
                )
        self._mixes_by_state = config.mixer == "monotonic"
        if config.critic_keys and not self._mixes_by_state:
            raise UsageError(
                "--critic_keys: no network would see those parts. A Q-learner needs --mixer=monotonic."
            )
        self._network = networks.transform(self._q_network)
        self._mixer = networks.transform(functools.partial(_mixer, config, spec))

    def _q_network(self, group: GroupSpec, seen: Inputs, memory: Nest) -> tuple[Nest, Nest]:
        """The Haiku function from one group's inputs to (Q-values, embedding) and the next memory."""
        hidden, memory = torso(self.config, group, seen, memory)
        return (q_head(self.config, hidden, seen.legal), hidden), memory

    def init_online(self, key: Array) -> tuple[dict[str, Nest], tuple[Nest, Moments]]:
        """Returns the weights of the "agents" and the "mixer", and the two kinds of moments."""
        moments, state_moments = inputs.initial_moments(self)
        carry = jax.tree.map(lambda x: x[None], self.initial_carry())
        last_action = networks.one_step(carry["last_action"])
        seen = self._extended(inputs.blank(self.spec), last_action, jnp.zeros((1, 2)))
        agents_key, mixer_key = jax.random.split(key)
        online: Nest = {"agents": {}, "mixer": {}}
        for index, (name, group) in enumerate(self.spec.groups.items()):
            arguments = (
                jax.random.fold_in(agents_key, index),
                group,
                seen[name],
                carry["memory"][name],
            )
            online["agents"][name] = self._network.init(*arguments)
        if self._mixes_by_state:
            values = jnp.zeros(len(self.spec.agents))
            online["mixer"] = self._mixer.init(mixer_key, values, state_moments.mean)
        return online, (moments, state_moments)

    def policy(self, state: Any) -> Nest:
        return {"agents": state.online["agents"], "observation_moments": state.observation_moments}

    def initial_carry(self) -> Nest:
        memory = teams.zero_carry(self.spec, self.config.recurrent_size * self.config.recurrent)
        return {
            "memory": memory,
            "last_action": {n: self._one_hot(n, jnp.full(len(m), -1)) for n, m in memory.items()},
        }

    def q_values(
        self, params: Nest, key: Array | None, seen: dict[str, Inputs], memory: Nest
    ) -> tuple[tuple[Nest, Nest], Nest]:
        """Returns `[B, T, N, ...]` (values, embeddings) by group, and the next memory.

        No key means evaluation.
        """
        values, hidden, next_memory = {}, {}, {}
        for name, group in self.spec.groups.items():
            arguments = params[name], group, seen[name], memory[name]
            (values[name], hidden[name]), next_memory[name] = self._network.apply(*arguments)
        return (values, hidden), next_memory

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
        epsilon, noise_key = self.epsilon(context), None if context.evaluation else key
        values, memory, fingerprint = self._step(params, carry, observation, noise_key, context)
        actions, last_action = {}, {}
        for index, (name, observed) in enumerate(observation.items()):
            scores = values[name]
            if not context.evaluation:
                # The largest of some uniform draws is a uniform choice among the legal actions.
                shape = *scores.shape[:-1], scores.shape[-1] + 1
                draws = jax.random.uniform(jax.random.fold_in(key, index), shape)
                scores = jnp.where(draws[..., :1] < epsilon, draws[..., 1:], scores)
            choice = jnp.argmax(mask_illegal(scores, observed.legal), axis=-1).astype(jnp.int32)
            actions[name] = Action(choice[..., None], jnp.zeros((*choice.shape, 0)))
            last_action[name] = self._one_hot(name, jnp.where(observed.present, choice, -1))
        return actions, {"memory": memory, "last_action": last_action}, fingerprint

    def predict(
        self, params: Nest, carry: Nest, observation: Observations, context: Context, state: Array
    ) -> dict[str, dict[str, Array]]:
        values, _, _ = self._step(params, carry, observation, None, context)
        legal = {n: jnp.where(x.legal, values[n], -jnp.inf) for n, x in observation.items()}
        return {name: self._described(params, own) for name, own in legal.items()}

    def _described(self, params: Nest, values: Array) -> dict[str, Array]:
        return {"q_values": values, "value": values.max(axis=-1)}

    def _step(
        self, params: Nest, carry: Nest, observation: Observations, key: Array, context: Context
    ) -> tuple[dict[str, Array], Nest, Array]:
        """Returns `[B, N, actions]` values by group, the next memory and the fingerprint."""
        envs = len(next(iter(observation.values())).present)
        fingerprint = jnp.stack([self.epsilon(context), jnp.log1p(context.trainer_steps) / 10])
        fingerprint = jnp.tile(fingerprint[: 2 * self.config.fingerprints], (envs, 1))
        seen = inputs.for_acting(self, params["observation_moments"], observation)
        seen = self._extended(seen, networks.one_step(carry["last_action"]), fingerprint)
        (values, _), memory = self.q_values(params["agents"], key, seen, carry["memory"])
        return networks.at_time(values, 0), memory, fingerprint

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
            name: double_q_value(valued[name], chooser[name], each.legal)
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

    def _extended(
        self, seen: dict[str, Inputs], last_action: Nest, fingerprint: Array
    ) -> dict[str, Inputs]:
        """Appends each agent's last action and the `[B, 2]` fingerprint to its features."""
        fingerprint = fingerprint[:, None, None, : 2 * self.config.fingerprints]
        features = {
            n: side_by_side([x.features, last_action[n], fingerprint]) for n, x in seen.items()
        }
        return {name: own._replace(features=features[name]) for name, own in seen.items()}

    def _training_inputs(
        self, state: Any, batch: Batch, carry: Nest
    ) -> tuple[dict[str, Inputs], Array]:
        """Returns what the agents see, and what the mixer sees."""
        (seen, shared), last_action = inputs.for_training(self, state, batch), {}
        for name, first in carry["last_action"].items():
            choice = jnp.where(batch.acted[name], batch.action[name].discrete[..., 0], -1)
            last_action[name] = jnp.concatenate([first[:, None], self._one_hot(name, choice)], 1)
        # A fingerprint changes slowly, so that of the first trained step stands for the sequence.
        return self._extended(seen, last_action, batch.extras[:, self.data.burn_in]), shared


def _mixer(config: QAgentsConfig, spec: TeamSpec, values: Array, state: Array) -> Array:
    return monotonic_mix(values, encode_state(state, spec), config.mixer_size)


def q_head(config: QAgentsConfig, hidden: Array, legal: Array) -> Array:
    outputs = networks.linear(hidden, legal.shape[-1] + config.dueling, "q", gain=0.3)
    if not config.dueling:
        return outputs
    value, advantages = outputs[..., :1], outputs[..., 1:]
    mean = jnp.mean(advantages, axis=-1, keepdims=True, where=legal)
    return value + advantages - mean
