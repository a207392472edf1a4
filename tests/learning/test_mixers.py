import jax
import numpy as np

from mava_like.learning import networks
from mava_like.learning.mixers import monotonic_mix


def test_the_mixer_is_monotonic():
    random = np.random.default_rng(0)
    mixer = networks.transform(lambda values, state: monotonic_mix(values, state, 8))
    values, state = 10 * random.normal(size=(500, 3)), 3 * random.normal(size=(500, 5))
    shapes = jax.eval_shape(mixer.init, jax.random.key(0), values, state)
    gradient = jax.jit(jax.grad(lambda params, v: mixer.apply(params, v, state).sum(), 1))
    for _ in range(3):
        slopes = gradient(jax.tree.map(lambda x: random.normal(size=x.shape), shapes), values)
        assert slopes.min() >= 0 < slopes.mean()
