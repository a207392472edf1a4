"""DIAL (Foerster et al. 2016): recurrent Q-learners whose gradients cross agents through messages.

At each step an agent hears the mean of what the others said at the step before. Only an agent with
a choice of actions speaks and hears, so an environment limits the channel through its action mask.
In the switch riddle, that makes the channel the switch in the room.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from mava_like.batch import Array, GroupSpec, Nest, TeamSpec
from mava_like.errors import UsageError
from mava_like.learning import networks, teams
from mava_like.learning.encoders import torso
from mava_like.learning.networks import Inputs
from mava_like.learning.q_agents import q_head
from mava_like.settings import setting, with_defaults
from mava_like.systems.q_learning import MADQN, MADQNConfig


@with_defaults(
    recurrent=True,
    hidden_sizes=(64,),
    discount=1.0,
    n_step=1,
    sequence_length=8,
    sequence_stride=8,
    burn_in=0,
    batch_size=64,
    samples_per_insert=1.0,
    updates_per_call=4,
    replay_size=50_000,
    target_update_rate=0.05,
    normalize_observations=False,
)
class DIALConfig(MADQNConfig):
    """DIAL's settings."""

    messages: bool = setting(True, "Off, agents hear nothing.", fixed=True)
    message_size: int = setting(1, "Bits in a message.", minimum=1, fixed=True)
    message_noise: float = setting(2.0, "The deviation of the noise in training.", minimum=0)


class DIAL(MADQN):
    """For teams that must learn what to tell each other."""

    Config = DIALConfig
    num_envs = 96

    def __init__(self, config: DIALConfig, spec: TeamSpec) -> None:
        if not config.recurrent:
            raise UsageError("--recurrent cannot be off for dial: messages arrive a step later.")
        super().__init__(config, spec)

    def initial_carry(self) -> Nest:
        carry = super().initial_carry()
        # What each agent will hear.
        inbox = teams.zero_carry(self.spec, self.config.message_size)
        return {**carry, "memory": {name: (carry["memory"][name], inbox[name]) for name in inbox}}

    def _q_network(self, group: GroupSpec, seen: Inputs, memory: Nest) -> tuple[Nest, Nest]:
        """Takes one step, and also returns the logits of what the agents say."""
        state, inbox = memory
        hidden, state = torso(self.config, group, seen, state, inbox[:, None])
        # A large gain, or the first messages would drown in the noise and get no useful gradient.
        said = 4 * networks.linear(hidden, self.config.message_size, "message")
        return (q_head(self.config, hidden, seen.legal)[:, 0], hidden[:, 0], said[:, 0]), state

    def q_values(
        self, params: Nest, key: Array | None, seen: dict[str, Inputs], memory: Nest
    ) -> tuple[tuple[Nest, Nest], Nest]:
        batch, steps = next(iter(seen.values())).remember.shape[:2]
        shape = steps, batch, len(self.spec.agents), self.config.message_size
        # The group's index is folded into the same key for exploration, so this one takes a later.
        noise_key = None if key is None else jax.random.fold_in(key, len(seen))
        noise = None if noise_key is None else jax.random.normal(noise_key, shape)

        def step(memory: Nest, now: Any) -> tuple[Nest, Nest]:
            inputs, noise = networks.one_step(now[0]), now[1]
            values, hidden, states, logits, speaks = {}, {}, {}, [], []
            for name, observed in inputs.items():
                has_channel = (observed.remember & (observed.legal.sum(axis=-1) > 1))[:, 0, :, None]
                has_channel &= self.config.messages
                state, inbox = memory[name]
                (values[name], hidden[name], said), states[name] = self._network.apply(
                    params[name], self.spec.groups[name], observed, (state, inbox * has_channel)
                )
                logits.append(said)
                speaks.append(has_channel)
            messages = regularize(jnp.concatenate(logits, axis=1), noise, self.config.message_noise)
            heard = _mean_of_others(messages, jnp.concatenate(speaks, axis=1))
            inboxes = teams.split(self.spec, heard, axis=1)
            return {name: (states[name], inboxes[name]) for name in inputs}, (values, hidden)

        swap = functools.partial(jax.tree.map, lambda x: jnp.swapaxes(x, 0, 1))
        memory, outputs = jax.lax.scan(step, memory, (swap(seen), noise))
        return swap(outputs), memory


def regularize(logits: Array, noise: Array | None, deviation: float) -> Array:
    """The paper's DRU: a noisy sigmoid in training, which drives logits apart; a bit when played."""
    if noise is None:
        return (logits > 0).astype(jnp.float32)
    return jax.nn.sigmoid(logits + deviation * noise)


def _mean_of_others(messages: Array, speaks: Array) -> Array:
    """Takes `[B, N, size]` messages. They arrive as -1 to 1, so that silence, 0, differs from both."""
    said = jnp.where(speaks, 2 * messages - 1, 0)
    others = speaks.sum(axis=1, keepdims=True) - speaks
    return (said.sum(axis=1, keepdims=True) - said) / jnp.maximum(others, 1)
