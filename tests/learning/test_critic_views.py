import jax
import jax.numpy as jnp
import pytest

from mava_like.batch import GroupSpec, TeamSpec
from mava_like.learning.critic_views import CriticViews
from mava_like.learning.wide_inputs import side_by_side


@pytest.mark.parametrize(
    ("kind", "neighbours", "observations", "actions"),
    [
        ("decentralised", {}, [1, 1, 0], [-1]),
        ("centralised", {}, [1, 1, 0, 1, 2, 3], [-1, 0, 20, 30]),
        ("state", {}, [1, 1, 0, 9], [-1, 0, 20, 30]),
        ("networked", {"a": ["c"]}, [1, 1, 0, 1, 0, 3], [-1, 0, 0, 30]),
    ],
)
def test_what_each_kind_of_critic_sees(kind, neighbours, observations, actions):
    spec = TeamSpec({"g": GroupSpec(("a", "b"), 1, (), 1), "h": GroupSpec(("c",), 1, (), 1)}, 1)
    views, arrays = (
        CriticViews(spec, kind, neighbours),
        {"g": jnp.array([[1.0], [2.0]]), "h": jnp.array([[3.0]])},
    )
    own, others = jax.tree.map(jnp.negative, arrays), jax.tree.map(lambda x: 10 * x, arrays)
    seen = side_by_side(views.observation_parts("g", arrays, jnp.array([9.0])))
    assert seen[0].tolist() == observations
    assert side_by_side(views.action_parts("g", own, others))[0].tolist() == actions
