"""MAT (Wen et al. 2022): a transformer whose tokens are the agents.

The encoder reads all observations and gives the values. The decoder picks the actions one agent
after another, each seeing those before it. In training the actions are known, so a mask lets it
take all agents at once.
"""

import functools
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from mava_like.batch import Action, Array, Batch, Nest, Observations, TeamSpec
from mava_like.errors import UsageError
from mava_like.learning import inputs, networks, teams
from mava_like.learning.attention import attend
from mava_like.learning.base import embedded
from mava_like.learning.critic_keys import critics_part
from mava_like.learning.distributions import ActionDistribution, as_vector
from mava_like.learning.encoders import encode, encode_for_actor
from mava_like.learning.networks import at_time, linear, mlp, normalize_layer
from mava_like.learning.normalizers import Moments
from mava_like.learning.on_policy import as_rows, require_multiple, run_epochs
from mava_like.learning.wide_inputs import agent_ids
from mava_like.settings import setting, with_defaults
from mava_like.system import Context, Update
from mava_like.systems import ppo


@with_defaults(hidden_sizes=(64,), num_epochs=4)
class MATConfig(ppo.MAPPOConfig):
    """MAT's settings. Each of hidden_sizes, which must be equal, is a block."""

    num_heads: int = setting(1, "Heads of attention.", minimum=1, fixed=True)


class MAT(ppo.PPOFamily):
    """For a cooperative team that is controlled from one place, which sees all observations."""

    Config = MATConfig
    team_reward = True

    def __init__(self, config: MATConfig, spec: TeamSpec) -> None:
        for name in ("recurrent", "shared_torso"):
            if getattr(config, name):
                raise UsageError(f"--{name} cannot be on for mat, whose network is a transformer.")
        if len(set(config.hidden_sizes)) != 1:
            raise UsageError("--hidden_sizes must be equal for mat: they are residual blocks.")
        require_multiple("hidden_sizes", config.hidden_sizes[0], "num_heads", config.num_heads)
        super().__init__(config, spec)
        self._encoder = networks.transform(functools.partial(_encoder, config, spec))
        self._decoder = networks.transform(functools.partial(_decoder, config))
        self._embedding = networks.transform(functools.partial(_embedding, config))
        self._head = networks.transform(functools.partial(ppo.policy_head, gain=0.01))
        self._critic = networks.transform(functools.partial(_critic, config, spec))

    @classmethod
    def defaults_for(cls, spec: TeamSpec) -> dict[str, Any]:
        for_images = {"hidden_sizes": (128,), "shared_torso": False}
        return super().defaults_for(spec) | (for_images if spec.has_images else {})

    def init(self, key: Array) -> ppo.State:
        groups = self.spec.groups
        keys = iter(jax.random.split(key, 3 + 2 * len(groups)))
        blank = {name: teams.blank_observation(group) for name, group in groups.items()}
        tokens = jnp.zeros((1, 1, self.config.hidden_sizes[0]))
        actor: Nest = {
            "encoder": self._encoder.init(next(keys), blank),
            "decoder": self._decoder.init(next(keys), tokens, tokens),
            "embeddings": {},
            "heads": {},
        }
        for name, group in groups.items():
            action, legal = jnp.zeros(group.action_size), blank[name].legal[:, :1]
            actor["embeddings"][name] = self._embedding.init(next(keys), action)
            actor["heads"][name] = self._head.init(next(keys), tokens, legal, group)
        critic = self._critic.init(next(keys), tokens, blank)
        moments = *inputs.initial_moments(self), {"team": Moments.initial()}
        optimizer = self._checked_optimizer().init((actor, critic))
        return self._with_magnet(
            ppo.State(actor, critic, optimizer, *moments, self._first_extra(key))
        )

    def act(
        self, params: Nest, carry: Nest, observation: Observations, key: Array, context: Context
    ) -> tuple[dict[str, Action], Nest, Nest]:
        actor, agents = params["actor"], len(self.spec.agents)
        observation = self._normalized(params["observation_moments"], observation)
        encoded = self._encoder.apply(actor["encoder"], observation)

        def decode(name: str, earlier: Nest, agent: Nest) -> Nest:
            (last_action, memory), (token, legal, present, place, key) = earlier, agent
            output, memory = self._decoder.apply(
                actor["decoder"], last_action[:, None], token[:, None], memory, place
            )
            distribution = self._head.apply(
                actor["heads"][name], output[:, 0], legal, self.spec.groups[name]
            )
            action = distribution.mode() if context.evaluation else distribution.sample(key)
            taken = self._embed(actor, name, action, present)
            return (taken, memory), (action, distribution.log_prob(action))

        memory = jnp.zeros((*encoded.shape[:2], 2 * encoded.shape[2]))
        earlier = jnp.zeros_like(encoded[:, 0]), [memory] * 2 * len(self.config.hidden_sizes)
        turns = encoded.swapaxes(0, 1), jnp.arange(agents), jax.random.split(key, agents)
        tokens, places, keys = (teams.split(self.spec, x, axis=0) for x in turns)
        actions, log_probs = {}, {}
        for name, (_, legal, present) in observation.items():
            each = tokens[name], legal.swapaxes(0, 1), present.T, places[name], keys[name]
            earlier, chosen = jax.lax.scan(functools.partial(decode, name), earlier, each)
            actions[name], log_probs[name] = jax.tree.map(lambda x: x.swapaxes(0, 1), chosen)
        return actions, carry, log_probs

    def predict(
        self, params: Nest, carry: Nest, observation: Observations, context: Context, state: Array
    ) -> dict[str, dict[str, Array]]:
        """Each agent's policy is the one that follows the greedy actions of the agents before it."""
        greedy = context._replace(evaluation=True)
        actions, _, _ = self.act(params, carry, observation, jnp.zeros(2, jnp.uint32), greedy)
        observation = self._normalized(params["observation_moments"], observation)
        encoded = self._encoder.apply(params["actor"]["encoder"], observation)
        present = {name: each.present for name, each in observation.items()}
        policies, _ = self._policies(params["actor"], encoded, observation, actions, present)
        found = {name: policy.described() for name, policy in policies.items()}
        if "critic" in params:
            value = self._team_value(params["critic"], encoded, observation)
            value = params["return_moments"]["team"].denormalize(value)
            for name, each in found.items():
                each["value"] = jnp.broadcast_to(value, present[name].shape)
        return found

    def update(self, state: ppo.State, batch: Batch, key: Array, context: Context) -> Update:
        batch, steps = self._hooked(state.extra, batch)
        state = inputs.with_moments_of(self, state, batch)
        observation = self._normalized(state.observation_moments, batch.observation)
        encoded = self._encoder.apply(state.actor["encoder"], observation)
        value = self._team_value(state.critic, encoded, observation)
        paid = *teams.team_steps(batch), batch.valid[..., None]
        advantage, returns, moments = self._advantages(state.return_moments["team"], value, paid)
        observation, taken = at_time(observation, slice(-1)), (batch.action, batch.acted)
        policies, _ = self._policies(state.actor, encoded[:, :-1], observation, *taken)
        magnets: Nest = dict.fromkeys(policies)
        if state.magnet:
            encoded = self._encoder.apply(state.magnet["encoder"], observation)
            magnets, _ = self._policies(state.magnet, encoded, observation, *taken)
        targets = {
            name: ppo.targets_of(batch, name, x, advantage, returns, magnets[name])
            for name, x in policies.items()
        }
        data, _ = as_rows(self.config, (observation, targets, steps), ())
        learned, metrics = run_epochs(self, self._loss, ppo.learned_of(state), data, key)
        return self._with_magnet(ppo.trained(state, learned, {"team": moments})), metrics, None

    def _loss(self, rows: Nest, params: Nest) -> tuple[Any, ...]:
        """Eq. 4 for the encoder, and eq. 5 for the decoder.

        The paper fits each agent's value to the team's return. Fitting their mean, which is all
        that the advantage uses, leaves a token only its own share to learn, and learns faster.
        """
        (actor, critic), (observation, targets, steps) = params, rows
        encoded = self._encoder.apply(actor["encoder"], observation)
        value = self._team_value(critic, encoded, observation)
        values = teams.split(self.spec, jnp.broadcast_to(value, encoded.shape[:-1]))
        actions, acted = ({name: x[i] for name, x in targets.items()} for i in range(2))
        policies, hidden = self._policies(actor, encoded, observation, actions, acted)
        terms = (self._loss_terms(targets[name], policies[name], values[name]) for name in targets)
        return *self._total_loss(*terms), embedded(steps, hidden)

    def _team_value(self, critic: Nest, encoded: Array, observation: Observations) -> Array:
        """The mean of the agents' values, as in the paper's joint advantage."""
        values = self._critic.apply(critic, encoded, observation)[..., 0]
        return teams.mean_of_agents(values, teams.presence(observation))

    def _policies(
        self, actor: Nest, encoded: Array, observation: Observations, actions: Nest, acted: Nest
    ) -> tuple[dict[str, ActionDistribution], dict[str, Array]]:
        """Each agent's policy and the decoder's output, given the actions that the agents before it took."""
        groups = self.spec.groups
        taken = jnp.concatenate([self._embed(actor, n, actions[n], acted[n]) for n in groups], -2)
        shifted = jnp.concatenate([jnp.zeros_like(taken[..., :1, :]), taken[..., :-1, :]], axis=-2)
        rows = (jax.lax.collapse(x, 0, -2) for x in (shifted, encoded))
        decoded, _ = self._decoder.apply(actor["decoder"], *rows)
        outputs = teams.split(self.spec, decoded.reshape(encoded.shape), axis=-2)
        policies = {
            name: self._head.apply(
                actor["heads"][name], outputs[name], observation[name].legal, group
            )
            for name, group in groups.items()
        }
        return policies, outputs

    def _embed(self, actor: Nest, name: str, action: Action, acted: Array) -> Array:
        vector = jnp.where(acted[..., None], as_vector(self.spec.groups[name], action), 0)
        return self._embedding.apply(actor["embeddings"][name], vector) * acted[..., None]

    def _normalized(self, moments: dict[str, Moments], observation: Observations) -> Observations:
        enabled = self.config.normalize_observations
        return {
            name: each._replace(
                features=moments[name].normalize(each.features, enabled) * each.present[..., None]
            )
            for name, each in observation.items()
        }


def _encoder(config: MATConfig, spec: TeamSpec, observation: Observations) -> Array:
    """Returns a `[..., N, width]` token for each agent of the team."""
    by_group = []
    for index, (name, group) in enumerate(spec.groups.items()):
        features = encode_for_actor(
            config, observation[name].features, group, f"group_{index}_image"
        )
        parts = [features, agent_ids(group.size)]
        by_group.append(mlp(parts, config.hidden_sizes[:1], config.activation, f"group_{index}"))
    joined = jnp.concatenate(by_group, axis=-2)
    tokens = normalize_layer(jax.lax.collapse(joined, 0, -2), "input_norm")
    sees = teams.presence(observation).reshape(len(tokens), 1, -1)
    for block in range(len(config.hidden_sizes)):
        pairs = linear(tokens, 2 * tokens.shape[-1], f"block_{block}_pairs")
        tokens = _attention(config, tokens, pairs, sees, f"block_{block}")
        tokens = _feed_forward(config, tokens, f"block_{block}")
    return tokens.reshape(joined.shape)


def _decoder(
    config: MATConfig,
    last_actions: Array,
    encoded: Array,
    memory: list[Array] | None = None,
    place: Array = None,
) -> tuple[Array, list[Array]]:
    """Takes `[B, N, width]` tokens: each agent's own, and the action of the agent before it.

    In acting it takes only the agent at `place`, with the earlier ones' keys and values as `memory`.
    """
    places = np.arange((memory[0] if memory else encoded).shape[1])
    sees = (places <= (place if memory else places[:, None])).reshape(1, -1, len(places))
    remembered: list[Array] = []

    def masked_attention(queries: Array, sources: Array, name: str) -> Array:
        pairs = linear(sources, 2 * sources.shape[-1], f"{name}_pairs")
        if memory:
            pairs = jnp.where(places[:, None] == place, pairs, memory[len(remembered)])
        remembered.append(pairs)
        return _attention(config, queries, pairs, sees, name)

    start = hk.get_parameter("start", encoded.shape[-1:], init=hk.initializers.RandomNormal(0.1))
    tokens = normalize_layer(last_actions + start, "input_norm")
    for block in range(len(config.hidden_sizes)):
        tokens = masked_attention(tokens, tokens, f"block_{block}_actions")
        tokens = masked_attention(encoded, tokens, f"block_{block}_observations")
        tokens = _feed_forward(config, tokens, f"block_{block}")
    return mlp(tokens, config.hidden_sizes[:1], config.activation, "output"), remembered


def _embedding(config: MATConfig, action: Array) -> Array:
    return mlp(action, config.hidden_sizes[:1], config.activation, "action")


def _critic(config: MATConfig, spec: TeamSpec, encoded: Array, observation: Observations) -> Array:
    """The actor shares the encoder, so the parts that only critics may see come in after it."""
    parts = [encoded]
    for index, (name, group) in enumerate(spec.groups.items() if config.critic_keys else ()):
        hidden = critics_part(observation[name].features, group, config.critic_keys)
        parts.append(jax.lax.collapse(encode(*hidden, f"group_{index}_image"), -2)[..., None, :])
    return ppo.value_network(config, parts, layers=1)


def _attention(config: MATConfig, tokens: Array, pairs: Array, sees: Array, name: str) -> Array:
    """A residual step. `pairs` has the keys and the values side by side."""
    width = tokens.shape[-1]
    parts = linear(tokens, width, f"{name}_query"), *jnp.split(pairs, 2, axis=-1)
    query, key, value = (x.reshape(*x.shape[:2], config.num_heads, -1) for x in parts)
    attended = attend(query, key, value, sees)
    return normalize_layer(
        tokens + linear(attended, width, f"{name}_mix", gain=0.1), f"{name}_mix_norm"
    )


def _feed_forward(config: MATConfig, tokens: Array, name: str) -> Array:
    hidden = mlp(tokens, config.hidden_sizes[:1], config.activation, f"{name}_up")
    return normalize_layer(
        tokens + linear(hidden, tokens.shape[-1], f"{name}_down", gain=0.1), f"{name}_down_norm"
    )
