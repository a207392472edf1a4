import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from mava_like.learning import networks, tracing
from mava_like.learning.distributions import ActionDistribution

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(("width", "is_rounded"), [(64, True), (8, False)])
def test_bfloat16_rounds_only_the_factors_of_large_products(width, is_rounded):
    inputs = RANDOM.normal(size=(64, 64)).astype(np.float32)
    layer = networks.transform(lambda x: networks.linear(x, width, "layer"))
    params = layer.init(np.uint32([0, 1]), inputs)

    def gradients(**target):
        with tracing.targeting(**target):
            found = jax.grad(lambda *x: (layer.apply(*x) ** 2).sum(), (0, 1))(params, inputs)
        return jax.tree.leaves(found)

    for exact, rounded in zip(gradients(), gradients(in_bfloat16=True), strict=True):
        error = np.abs(exact - rounded).max() / np.abs(exact).max()
        assert rounded.dtype == np.float32 and error < 0.02 and (error > 1e-5) == is_rounded


def test_a_cpus_way_to_a_distribution_gives_the_same_numbers():
    logits, empty = RANDOM.normal(size=(64, 3, 5)).astype(np.float32), np.zeros((64, 3, 0))
    legal = (RANDOM.random(logits.shape) < 0.7) | (np.arange(5) == 0)

    def loss(logits):
        policy = ActionDistribution.from_logits(logits, legal, (5,), empty, empty)
        action = policy.sample(np.uint32([0, 1]))
        return (policy.log_prob(action) + policy.entropy()).sum(), action.discrete

    with tracing.targeting(is_cpu=True):
        gradient, actions = jax.jit(jax.grad(loss, has_aux=True))(logits)
    plain_gradient, plain_actions = jax.jit(jax.grad(loss, has_aux=True))(logits)
    assert (actions == plain_actions).all()
    assert_allclose(gradient, plain_gradient, atol=1e-6)
