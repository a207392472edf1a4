import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

from mava_like.learning.unit_networks import to_unit_norm


def test_unit_norm():
    weights = {
        "dense": {"w": jnp.array([[3.0], [4.0]]), "b": jnp.array([7.0])},
        "norm": {"scale": jnp.array([3.0]), "offset": jnp.array([4.0])},
    }
    assert_allclose(
        np.concatenate([x.ravel() for x in jax.tree.leaves(to_unit_norm(weights))]),
        [7, 0.6, 0.8, 0.8, 0.6],
        rtol=1e-6,
    )
