import functools

import jax
import numpy as np
import pytest
from built_in import quickly
from numpy.testing import assert_allclose

from mava_like.learning.retention import decay_rates, retain, retain_in_chunks

HEADS, SIZE = 2, 3
RATES = decay_rates(HEADS, 0.8)


def token_by_token(query, key, value, memory, keeps, is_causal):
    read, agents, step = np.zeros_like(query), query.shape[2], jax.jit(retain)
    turns = [slice(i, i + 1) for i in range(agents)] if is_causal else [slice(None)]
    for time in range(query.shape[1]):
        for turn in turns:
            read[:, time, turn], memory = step(
                *(x[:, time, turn] for x in (query, key, value)), memory
            )
        memory = memory * RATES[:, None, None] * keeps[:, time, None, None, None]
    return read


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(("steps", "agents"), [(1, 1), (29, 5), (4, 40), (3, 131)])
def test_the_chunked_form_agrees_with_the_recurrent_one(steps, agents, is_causal):
    random = np.random.default_rng(0)
    tokens = tuple(np.float32(random.normal(size=(3, 4, steps, agents, HEADS, SIZE))))
    memory = np.float32(random.normal(size=(4, HEADS, SIZE, SIZE)))
    keeps = random.random((4, steps)) < 0.8
    chunked = quickly(functools.partial(retain_in_chunks, rates=RATES, is_causal=is_causal))
    expected = token_by_token(*tokens, memory, keeps, is_causal)
    assert_allclose(chunked(tokens, memory, keeps), expected, atol=2e-4)


def test_memory_decays_by_the_step_and_is_cleared_at_an_episodes_end():
    ones, keeps = np.ones((1, 4, 2, 1, 1), np.float32), np.array([[True, True, False, True]])
    read = retain_in_chunks((ones,) * 3, np.full((1, 1, 1, 1), 8.0), keeps, np.array([0.5]), True)
    assert_allclose(read.reshape(4, 2), [[9, 10], [6, 7], [4.5, 5.5], [1, 2]])


@pytest.mark.parametrize("is_causal", [False, True])
def test_the_memory_that_it_needs_is_linear_in_the_agents(is_causal):
    def needed(agents):
        tokens = (np.zeros((1, 2, agents, HEADS, SIZE), np.float32),) * 3
        arguments = tokens, np.zeros((1, HEADS, SIZE, SIZE), np.float32), np.ones((1, 2), bool)
        chunked = jax.jit(functools.partial(retain_in_chunks, rates=RATES, is_causal=is_causal))
        return chunked.lower(*arguments).compile().memory_analysis().temp_size_in_bytes

    assert needed(1280) < 12 * needed(128)
