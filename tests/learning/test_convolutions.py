import haiku as hk
import jax
import numpy as np
import pytest

from mava_like.learning import tracing
from mava_like.learning.convolutions import with_fast_gradients


@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(3, 1, "SAME"), (2, 2, "VALID"), (3, 2, "SAME")]
)
def test_a_users_convolution_keeps_its_values_and_gradients_on_a_cpu(size, stride, padding):
    @hk.without_apply_rng
    @hk.transform
    def network(images):
        with hk.intercept_methods(with_fast_gradients):
            return (
                hk.Conv2D(4, size, stride, padding=padding, b_init=hk.initializers.Constant(1))(
                    images
                )
                ** 2
            ).mean()

    images = np.random.default_rng(0).random((5, 7, 6, 2), np.float32)
    params, results = jax.jit(network.init)(jax.random.key(0), images), []
    for on_cpu in (False, True):
        with tracing.targeting(is_cpu=on_cpu):
            assert (
                "custom_vjp" in str(jax.make_jaxpr(lambda: network.apply(params, images))())
            ) == on_cpu
            results.append(jax.jit(jax.value_and_grad(network.apply, (0, 1)))(params, images))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), *results)
