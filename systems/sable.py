"""Sable (Mahjoub et al. 2025, arXiv 2410.01706): MAT's network with retention in place of attention.

Retention sums the tokens into a matrix of fixed size. So the team remembers its episode, and the
memory that an update needs is linear in the number of agents.
"""

import math

import haiku as hk
import jax
import jax.numpy as jnp

from mava_like.batch import Array, Nest, TeamSpec
from mava_like.learning.agents_in_turn import AgentsInTurn, MATConfig, Memory, Span
from mava_like.learning.networks import linear
from mava_like.learning.retention import decay_rates, retain, retain_in_chunks
from mava_like.settings import setting, with_defaults

# The norm makes an untrained layer's read, which is noise, as large as a trained one's. So the gate
# starts nearly shut, as its authors' does, and opens slowly.
_GATE_SCALE = 0.125


@with_defaults(recurrent=True, num_heads=4)
class SableConfig(MATConfig):
    """Sable's settings. With --norecurrent, retention spans only the agents of one step."""

    memory_decay: float = setting(
        0.8, "About the share of the memory that outlasts a step.", above=0, maximum=1, fixed=True
    )


class Sable(AgentsInTurn):
    """For a cooperative team that is controlled from one place, however large."""

    Config = SableConfig

    def __init__(self, config: SableConfig, spec: TeamSpec) -> None:
        super().__init__(config, spec)
        self._rates = decay_rates(config.num_heads, config.memory_decay)

    def initial_carry(self) -> Nest:
        return self._blank_memory() if self.config.recurrent else {}

    def _blank_memory(self, *leading: int) -> Memory:
        heads = self.config.num_heads
        size = self.config.hidden_sizes[0] // heads
        return dict.fromkeys(self._mixing_layers, jnp.zeros((*leading, heads, size, size)))

    def _memory_from(self, carry: Nest, rows: int) -> Memory:
        return carry or self._blank_memory(rows)

    def _carry_after(self, carry: Nest, memory: Memory) -> Nest:
        return {name: self._rates[:, None, None] * memory[name] for name in carry}

    def _mix(
        self, queries: Array, sources: Array, memory: Array, name: str, span: Span
    ) -> tuple[Array, Array]:
        width, by_head = queries.shape[-1], (*queries.shape[:-1], self.config.num_heads, -1)
        key, value = jnp.split(linear(sources, 2 * width, f"{name}_pairs"), 2, axis=-1)
        query, gate = jnp.split(linear(queries, 2 * width, f"{name}_query"), 2, axis=-1)
        key *= span.present[..., None] / math.sqrt(memory.shape[-1])
        query, key, value = (x.reshape(by_head) for x in (query, key, value))
        if span.keeps is None:
            read, memory = retain(query[:, 0], key[:, 0], value[:, 0], memory)
        else:
            keeps = span.keeps & self.config.recurrent
            read = retain_in_chunks((query, key, value), memory, keeps, self._rates, span.is_causal)
        # Each head has a norm of its own, since the heads' sums grow at different rates.
        read = hk.LayerNorm(-1, False, False, name=f"{name}_norm")(read).reshape(queries.shape)
        return jax.nn.swish(_GATE_SCALE * gate) * read, memory
