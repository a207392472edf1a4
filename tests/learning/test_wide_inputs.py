import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from mava_like.learning import networks, teams
from mava_like.learning.wide_inputs import Visible, agent_ids, ids_apart, side_by_side

RANDOM = np.random.default_rng(0)
VECTORS = [RANDOM.normal(size=(3, 40, 2)).astype("f"), RANDOM.normal(size=(3, 2, 5)).astype("f")]


@pytest.mark.parametrize(
    "sees", [~np.eye(40, 42, dtype=bool), RANDOM.random((40, 42)) < 0.2], ids=["others", "some"]
)
def test_a_layer_on_parts_is_the_layer_on_them_side_by_side_without_the_copies(sees):
    state = RANDOM.normal(size=(3, 1, 50)).astype("f")
    parts = [VECTORS[0], agent_ids(40), state[..., :0], state, Visible(VECTORS, sees)]
    layer = networks.transform(lambda inputs: networks.linear(inputs, 8, "layer"))
    params = jax.tree.map(lambda x: x + 0.1, layer.init(jax.random.key(0), side_by_side(parts)))
    assert_allclose(layer.apply(params, parts), layer.apply(params, side_by_side(parts)), atol=1e-4)
    steps = jax.make_jaxpr(lambda params: layer.apply(params, parts))(params).eqns
    assert max(value.aval.size for step in steps for value in step.outvars) < 3 * 40 * 50


@pytest.mark.parametrize("agents", [1, 3, 40])
def test_only_a_large_group_has_its_ids_apart_and_they_lose_nothing(agents):
    features = 2 * teams.with_agent_ids(VECTORS[0][:, :agents]) - 1
    parts = ids_apart(features)
    assert [part.shape for part in parts[1:]] == ([(40, 40)] if agents == 40 else [])
    assert_allclose(side_by_side(parts), features)
