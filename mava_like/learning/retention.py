"""Retention over a team's agents and over time (Sun et al. 2023; Mahjoub et al. 2025, section 3).

Each head keeps a matrix S, to which every token adds kᵀv, and from which a query reads qS. After
each time step S shrinks by the head's rate κ, and after an episode's last step it is cleared.
"""

import jax
import jax.numpy as jnp
import numpy as np

from mava_like.batch import Array

_CHUNK = 64  # Tokens. Scores are held only within a chunk, so memory is linear in the tokens.


def decay_rates(heads: int, scale: float) -> np.ndarray:
    """Each head's κ: `scale` times a number from 1 - 1/32 to 1 - 1/512."""
    return scale * (1 - np.geomspace(1 / 32, 1 / 512, heads, dtype=np.float32))


def retain(query: Array, key: Array, value: Array, memory: Array) -> tuple[Array, Array]:
    """The recurrent form: adds `[B, tokens, heads, size]` tokens to S, and then reads it for each."""
    memory = memory + jnp.einsum("bnhd,bnhe->bhde", key, value)
    return jnp.einsum("bnhd,bhde->bnhe", query, memory), memory


def retain_in_chunks(
    tokens: tuple[Array, Array, Array],
    memory: Array,
    keeps: Array,
    rates: np.ndarray,
    is_causal: bool,
) -> Array:
    """The same for whole rollouts, in parallel.

    Args:
        tokens: The queries, keys and values, as `[B, T, N, heads, size]`.
        memory: S before the first step, as `[B, heads, size, size]`.
        keeps: `[B, T]`; whether S outlasts each step.
        is_causal: Whether an agent sees nothing of the later agents of its own step.
    """
    batch, steps, agents, heads, size = tokens[0].shape
    # A chunk is `length` whole steps, or one of the `blocks` that a large team's step is cut into.
    length, blocks = min(max(_CHUNK // agents, 1), steps), -(-agents // _CHUNK) if is_causal else 1
    width, all_steps = -(-agents // blocks), -(-steps // length) * length
    padding = (0, 0), (0, all_steps - steps), (0, blocks * width - agents), (0, 0), (0, 0)
    query, key, value = (
        jnp.pad(x, padding).reshape(batch, -1, length * width, heads, size).swapaxes(2, 3)
        for x in tokens
    )
    times = np.arange(all_steps).repeat(blocks * width).reshape(-1, length * width, 1)
    first, after = times[:, :1], np.append(times[1:, 0], all_steps).reshape(-1, 1, 1)
    episode = jnp.cumsum(jnp.pad(~keeps, ((0, 0), (1, all_steps - steps))), axis=1)

    def kept(earlier: np.ndarray, later: np.ndarray, gaps: np.ndarray) -> Array:
        """The share of what was written at the earlier times that is left at the later ones."""
        is_same_episode = episode[:, earlier] == episode[:, later]
        return is_same_episode[:, :, None] * np.float32(rates[:, None, None] ** gaps[:, None])

    def pass_on(memory: Array, chunk: tuple[Array, Array]) -> tuple[Array, Array]:
        return chunk[0] * memory + chunk[1], memory

    written = (key * kept(times, after, after - times)).swapaxes(3, 4) @ value
    by_chunk = kept(first, after, after - first).swapaxes(0, 1), written.swapaxes(0, 1)
    before = jax.lax.scan(pass_on, memory, by_chunk)[1].swapaxes(0, 1)
    read = kept(first, times, times - first) * (query @ before)
    if width > _CHUNK:
        read += query @ (key.swapaxes(3, 4) @ value)
    else:
        gaps = times[:1] - times[:1].swapaxes(1, 2)
        sees = np.tri(length * width, dtype=bool) if is_causal else gaps >= 0
        shares = sees * kept(times.swapaxes(1, 2), times, np.maximum(gaps, 0))
        read += (query @ key.swapaxes(3, 4) * shares) @ value
    read = read.swapaxes(2, 3).reshape(batch, all_steps, blocks * width, heads, size)
    return read[:, :steps, :agents]
