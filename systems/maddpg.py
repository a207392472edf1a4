"""MADDPG (Lowe et al. 2017), and MAD4PG: the same with D4PG's categorical critic and n-step targets."""

import functools
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import optax

from mava_like.batch import Action, Array, Batch, GroupSpec, Nest, TeamSpec
from mava_like.learning import distributions, inputs, networks, off_policy, teams
from mava_like.learning.base import BaseSystem, embedded
from mava_like.learning.critic_views import CriticViews
from mava_like.learning.critics import ReturnRange, ValueHead
from mava_like.learning.distributions import as_vector, gumbel_softmax, mask_illegal, split_parts
from mava_like.learning.encoders import encode, encode_state, torso
from mava_like.learning.hook_checks import is_overridden
from mava_like.learning.independent import random_until_trained
from mava_like.learning.losses import cloning_loss, cross_entropy, deterministic_policy_loss
from mava_like.learning.networks import Inputs
from mava_like.learning.off_policy import RecurrentReplayConfig, State, Transitions
from mava_like.learning.tracing import is_on
from mava_like.settings import setting, with_defaults
from mava_like.system import Context, Observations, Update


@with_defaults(n_step=1, samples_per_insert=16.0)
class MADDPGConfig(RecurrentReplayConfig):
    """MADDPG's settings."""

    critic: Literal["decentralised", "centralised", "state", "networked"] = setting(
        "centralised",
        "What a critic sees: decentralised (its own agent), centralised (all agents), state (the "
        "global state and all actions) or networked (its neighbours).",
        fixed=True,
    )
    neighbours: dict[str, list[str]] = setting(
        {}, "For a networked critic: JSON from each agent to those it sees.", fixed=True
    )
    num_atoms: int = setting(
        1, "The critic's bins; 1 learns the value itself.", minimum=1, fixed=True
    )
    value_limit: float | None = setting(
        None, "The bins span plus and minus this; by default, the returns.", above=0, fixed=True
    )
    exploration_noise: float = setting(0.3, "The deviation added to continuous actions.", minimum=0)
    action_penalty: float = setting(1e-3, "Keeps the actor's outputs from saturating.", minimum=0)
    cloning_cost: float = setting(
        0.0, "TD3+BC: keeps actions near the data's. Try 0.4 with --dataset.", minimum=0
    )
    twin_critics: bool = setting(
        False,
        "TD3: targets take the lower of two critics, at a noisy action. On with --dataset.",
        fixed=True,
    )


@with_defaults(num_atoms=51, n_step=5)
class MAD4PGConfig(MADDPGConfig):
    """MAD4PG's settings."""


class MADDPG(BaseSystem):
    """Deterministic policies for any action space, with critics that may see the other agents."""

    Config: ClassVar[type] = MADDPGConfig

    def __init__(self, config: MADDPGConfig, spec: TeamSpec) -> None:
        super().__init__(config, spec)
        teams.require_bounded_actions(spec, self)
        self._views = CriticViews(spec, config.critic, config.neighbours)
        self.data = config.data_spec(16, tracks_returns=True, uses_state=config.critic == "state")
        self._actor = networks.transform(functools.partial(_actor, config))
        self._critic = networks.transform(functools.partial(_critic, config, self._views))
        self._critic_memory = networks.transform(
            functools.partial(_critic_memory, config, spec, self._views)
        )

    def init(self, key: Array) -> State:
        groups, seen = self.spec.groups, inputs.blank(self.spec)
        online: Nest = {"actor": {}, "critic": {}}
        moments, state_moments = inputs.initial_moments(self)
        features = {name: each.features for name, each in seen.items()}
        actions = {name: jnp.zeros((1, 1, g.size, g.action_size)) for name, g in groups.items()}
        for name, group in groups.items():
            key, actor_key, memory_key, critic_key = jax.random.split(key, 4)
            carry = self.initial_carry()[name][None]
            online["actor"][name] = self._actor.init(actor_key, group, seen[name], carry)
            view = features, state_moments.mean[None, None], seen[name].remember
            memory = self._critic_memory.init(memory_key, name, view, carry)
            summary, _ = self._critic_memory.apply(memory, name, view, carry)
            head = self._critic.init(critic_key, name, summary, actions, actions)
            online["critic"][name] = {"memory": memory, "head": head}
            if self.config.twin_critics:
                twin_key = jax.random.fold_in(critic_key, 1)
                online["critic"][name]["twin"] = self._critic.init(
                    twin_key, name, summary, actions, actions
                )
        returns = {name: ReturnRange.initial() for name in groups}
        optimizer = self._optimizers().init(online)
        state = State(online, online, optimizer, moments, state_moments, jnp.int32(0), returns)
        return state._replace(extra=self._first_extra(key))

    def policy(self, state: State) -> Nest:
        return {"actor": state.online["actor"], "observation_moments": state.observation_moments}

    def initial_carry(self) -> dict[str, Array]:
        return teams.zero_carry(self.spec, self.config.recurrent_size * self.config.recurrent)

    def act(
        self, params: Nest, carry: Nest, observation: Observations, key: Array, context: Context
    ) -> tuple[dict[str, Action], Nest, Nest]:
        actions, next_carry = {}, {}
        seen = inputs.for_acting(self, params["observation_moments"], observation)
        for index, (name, group) in enumerate(self.spec.groups.items()):
            actor, legal = params["actor"][name], observation[name].legal
            (outputs, _), next_carry[name] = self._actor.apply(
                actor, group, seen[name], carry[name]
            )
            choice_key, noise_key, random_key = jax.random.split(jax.random.fold_in(key, index), 3)
            draw = None if context.evaluation else choice_key
            *one_hots, continuous = _action_parts(group, outputs[:, 0], legal, draw)
            if not context.evaluation:
                noise = jax.random.normal(noise_key, continuous.shape)
                continuous += self.config.exploration_noise * noise
                continuous = random_until_trained(jnp.clip(continuous, -1, 1), random_key, context)
            choices = [part.argmax(axis=-1) for part in one_hots]
            discrete = distributions.stack_choices(choices, continuous.shape[:-1])
            actions[name] = Action(discrete, continuous)
        return actions, next_carry, ()

    def predict(
        self, params: Nest, carry: Nest, observation: Observations, context: Context, state: Array
    ) -> dict[str, dict[str, Array]]:
        seen, found = inputs.for_acting(self, params["observation_moments"], observation), {}
        for name, group in self.spec.groups.items():
            (outputs, _), _ = self._actor.apply(
                params["actor"][name], group, seen[name], carry[name]
            )
            logits, raw = jnp.split(outputs[:, 0], [sum(group.discrete_sizes)], axis=-1)
            arguments = logits, observation[name].legal, group.discrete_sizes, jnp.tanh(raw), 0.0
            found[name] = distributions.ActionDistribution.from_logits(*arguments).described()
            found[name].pop("std", None)  # The policy is deterministic.
        return found

    def update(self, state: State, batch: Batch, key: Array, context: Context) -> Update:
        batch, steps = self._hooked(state.extra, batch)
        config, groups, transitions = self.config, self.spec.groups, Transitions(batch, self.config)
        state = inputs.with_moments_of(self, state, batch)
        (seen, shared), returns = inputs.for_training(self, state, batch), {}
        for name, own in seen.items():
            present = batch.observation[name].present
            seen[name] = own._replace(features=own.features * present[..., None])
            paid = batch.past_return[name], batch.reward[name], batch.acted[name]
            returns[name] = state.returns[name].update(*paid, config.discount)
        carry = config.first_carry(batch)

        def choose(actors: Nest, later: bool) -> tuple[Nest, Nest, Nest]:
            """Returns each group's actions (vectors, zero for the absent), outputs and embedding."""
            actions, raw, hidden = {}, {}, {}
            observed = (transitions.later if later else transitions.now)(batch.observation)
            for index, (name, group) in enumerate(groups.items()):
                actor = functools.partial(self._actor.apply, actors[name], group)
                raw[name], hidden[name] = transitions.run(actor, seen[name], carry[name], later)
                _, legal, present = observed[name]
                draw = None if later else jax.random.fold_in(key, index)
                parts = _action_parts(group, raw[name], legal, draw)
                if later and config.twin_critics:
                    parts[-1] = _smoothed(parts[-1], jax.random.fold_in(key, len(groups) + index))
                actions[name] = jnp.concatenate(parts, axis=-1) * present[..., None]
            return actions, raw, hidden

        def summarize(critic: Nest, name: str, later: bool) -> Nest:
            features = {group: each.features for group, each in seen.items()}
            view = features, shared, seen[name].remember
            memory = functools.partial(self._critic_memory.apply, critic["memory"], name)
            return transitions.run(memory, view, jnp.zeros_like(carry[name]), later)

        acted = transitions.now(batch.acted)
        taken = {
            n: as_vector(g, transitions.now(batch.action[n])) * acted[n][..., None]
            for n, g in groups.items()
        }
        next_actions, _, _ = choose(state.target["actor"], later=True)
        value_loss = self._checked_value_loss if is_overridden(self, "value_loss") else None

        def loss(params: Nest) -> Any:
            chosen, raw, hidden = choose(params["actor"], later=False)
            metrics, errors = [], {}
            for name in groups:
                critic, target = params["critic"][name], state.target["critic"][name]
                head = ValueHead(
                    config.num_atoms, returns[name].limit(config.value_limit), value_loss
                )
                reward, factor = transitions.sum_rewards(batch.reward[name], batch.discount[name])
                following = summarize(target, name, True), next_actions, next_actions
                later = self._critic.apply(target["head"], name, *following)
                summary = summarize(critic, name, False)
                outputs = self._critic.apply(critic["head"], name, summary, taken, taken)
                twin_loss = 0.0
                if config.twin_critics:
                    other = self._critic.apply(target["twin"], name, *following)
                    later = jnp.where(
                        (head.value(other) < head.value(later))[..., None], other, later
                    )
                    twin = self._critic.apply(critic["twin"], name, summary, taken, taken)
                    twin_loss = head.loss(twin, reward, factor, later)
                # Each agent improves its own action, with the others' as they were taken (eq. 5).
                fixed, summary = jax.lax.stop_gradient((critic["head"], summary))
                value = head.value(self._critic.apply(fixed, name, summary, chosen, taken))
                errors[name] = head.value(outputs) - reward - factor * head.value(later)
                losses = {
                    "critic_loss": head.loss(outputs, reward, factor, later),  # Eq. 6.
                    "actor_loss": deterministic_policy_loss(
                        value, raw[name], config.action_penalty
                    ),
                }
                if config.twin_critics:
                    losses["critic_loss"] += twin_loss
                if is_on(
                    config.cloning_cost
                ):  # Times |Q|, so that the cost suits any scale of rewards.
                    size = jax.lax.stop_gradient(teams.masked_mean(jnp.abs(value), acted[name]))
                    legal = transitions.now(batch.observation[name].legal)
                    losses["cloning_loss"] = _distance(groups[name], raw[name], legal, taken[name])
                    losses["actor_loss"] += config.cloning_cost * size * losses["cloning_loss"]
                means = {label: transitions.mean(x, acted[name]) for label, x in losses.items()}
                q_mean = teams.masked_mean(head.value(outputs), acted[name])
                metrics.append(means | {"q_mean": q_mean})
            means = teams.average(metrics)
            total = means["critic_loss"] + means["actor_loss"]
            return total, means, embedded(transitions.now(steps), hidden), teams.join(errors)

        before = state.online, state.optimizer, state.extra
        (*learned, extra), metrics, errors = self._descend(loss, before, self._optimizers())
        state = off_policy.stepped(config, state, *learned, extra=extra, returns=returns)
        return state, metrics, off_policy.sequence_priorities(errors, teams.join(acted))

    def _optimizers(self) -> optax.GradientTransformation:
        """The actors' gradient and the critics' are clipped apart."""
        parts = dict.fromkeys(("actor", "critic"), self._checked_optimizer())
        return optax.multi_transform(parts, {name: name for name in parts})


class MAD4PG(MADDPG):
    """MADDPG whose critics learn the distribution of returns."""

    Config = MAD4PGConfig


def _action_parts(group: GroupSpec, outputs: Array, legal: Array, key: Array | None) -> list[Array]:
    """Returns a one-hot for each discrete part, then the continuous part."""
    choices = sum(group.discrete_sizes)
    logits = split_parts(mask_illegal(outputs[..., :choices], legal), group.discrete_sizes)
    keys = [None] * len(logits) if key is None else jax.random.split(key, len(logits))
    return [*map(gumbel_softmax, logits, keys), jnp.tanh(outputs[..., choices:])]


def _smoothed(action: Array, key: Array) -> Array:
    """TD3's noise on a target's action (Fujimoto et al. 2018, eq. 14)."""
    noise = jnp.clip(0.2 * jax.random.normal(key, action.shape), -0.5, 0.5)
    return jnp.clip(action + noise, -1, 1)


def _distance(group: GroupSpec, outputs: Array, legal: Array, taken: Array) -> Array:
    """From the actor's action to the `taken` vector. Each discrete part adds its cross-entropy."""
    choices, sizes = sum(group.discrete_sizes), group.discrete_sizes
    logits = split_parts(mask_illegal(outputs[..., :choices], legal), sizes)
    discrete = sum(map(cross_entropy, logits, split_parts(taken[..., :choices], sizes)))
    return discrete + cloning_loss(jnp.tanh(outputs[..., choices:]), taken[..., choices:])


def _actor(
    config: MADDPGConfig, group: GroupSpec, seen: Inputs, carry: Array
) -> tuple[Nest, Array]:
    hidden, carry = torso(config, group, seen, carry)
    return (networks.linear(hidden, group.action_size, "head", gain=0.1), hidden), carry


def _critic_memory(
    config: MADDPGConfig, spec: TeamSpec, views: CriticViews, name: str, view: Nest, carry: Array
) -> tuple[Nest, Array]:
    """Sums up the past observations, so that actions can be tried without unrolling again."""
    features, shared, remember = view
    embeddings = {
        other: encode(features[other], group, name=f"group_{index}_image")
        for index, (other, group) in enumerate(spec.groups.items())
    }
    observed = embeddings, encode_state(shared, spec)
    if not config.recurrent:
        return (observed, []), carry
    parts = views.observation_parts(name, *observed)
    hidden = networks.mlp(parts, config.hidden_sizes[:1], "relu", "torso")
    hidden, carry = networks.gru(hidden, carry, remember)
    return (observed, [hidden]), carry


def _critic(
    config: MADDPGConfig, views: CriticViews, name: str, summary: Nest, own: Nest, others: Nest
) -> Array:
    observed, memory = summary
    view = [*views.observation_parts(name, *observed), *memory]
    hidden = networks.mlp(
        view + views.action_parts(name, own, others), config.hidden_sizes, "relu", "torso"
    )
    return networks.linear(hidden, config.num_atoms, "head", gain=0.1)
