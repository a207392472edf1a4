import jax
import numpy as np
import pytest

from mava_like.learning import networks
from mava_like.learning.mixers import monotonic_mix


@pytest.mark.parametrize("seed", range(3))
def test_the_mixer_is_monotonic(seed):
    random = np.random.default_rng(seed)
    mixer = networks.transform(lambda values, state: monotonic_mix(values, state, 8))
    values, state = 10 * random.normal(size=(500, 3)), 3 * random.normal(size=(500, 5))
    shapes = jax.eval_shape(mixer.init, jax.random.key(0), values, state)
    params = jax.tree.map(lambda x: random.normal(size=x.shape), shapes)
    slopes = jax.jit(jax.grad(lambda v: mixer.apply(params, v, state).sum()))(values)
    assert slopes.min() >= 0 < slopes.mean()
