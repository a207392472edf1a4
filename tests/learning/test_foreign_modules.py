"""Flax and Equinox modules as encoders."""

import jax
import numpy as np
import pytest
from built_in import KEY, build, quickly, spec_of
from numpy.testing import assert_allclose
from papers import Doors

from mava_like import UsageError, encode
from mava_like.compute.learner import named_arrays
from mava_like.learning import networks
from mava_like.policies.encoder_choice import check_rows_are_independent, with_encoders


def linen_class(with_state=False):
    linen = pytest.importorskip("flax.linen")

    class Encoder(linen.Module):
        @linen.compact
        def __call__(self, observation):
            hidden = linen.Dense(3)(observation["goal"])
            return linen.BatchNorm(use_running_average=True)(hidden) if with_state else hidden

    return Encoder


def nnx_class(with_state=False):
    nnx = pytest.importorskip("flax.nnx")

    class Encoder(nnx.Module):
        def __init__(self, rngs):
            self.layer = nnx.Linear(2, 3, rngs=rngs)
            self.norm = nnx.BatchNorm(3, rngs=rngs) if with_state else None

        def __call__(self, observation):
            return self.layer(observation["goal"])

    return Encoder


def equinox_class():
    equinox = pytest.importorskip("equinox")

    class Encoder(equinox.Module):
        layers: equinox.nn.MLP

        def __init__(self, key):
            self.layers = equinox.nn.MLP(2, 3, 4, 0, key=key)

        def __call__(self, observation):
            return self.layers(observation["goal"])

    return Encoder


def network_of(encoder):
    spec = with_encoders(spec_of(Doors), encoder, "auto")
    check_rows_are_independent(spec)
    features = np.zeros((2, 52), "f")
    features[:, :2] = np.eye(2)  # The goal comes first.
    return networks.transform(lambda: encode(features, spec.groups["agent"]))


@pytest.mark.parametrize("make", [linen_class, nnx_class, equinox_class])
def test_a_class_gets_weights_of_its_own_from_each_seed_and_they_take_gradients(make):
    network = network_of(make())
    first, second = map(quickly(network.init), (KEY, KEY + 1))
    assert sorted(x.size for x in jax.tree.leaves(first)) == [3, 6]
    assert not np.allclose(network.apply(first), network.apply(second))
    gradients = jax.grad(lambda params: network.apply(params).sum())(first)
    assert all(np.all(x != 0) for x in jax.tree.leaves(gradients))
    shapes = named_arrays(jax.eval_shape(build("ppo", spec_of(Doors), make()).init, KEY))
    assert {key.split("/")[0] for key in shapes if "encoder/" in key} == {
        "actor",
        "critic",
        "optimizer",
    }


@pytest.mark.parametrize("library", ["nnx", "equinox"])
def test_an_instance_begins_with_the_weights_that_it_holds(library):
    if library == "nnx":
        module = nnx_class()(pytest.importorskip("flax.nnx").Rngs(5))
    else:
        module = equinox_class()(jax.random.key(5))
    network, expected = (
        network_of(module),
        [module({"goal": goal}) for goal in np.eye(2, dtype="f")],
    )
    assert_allclose(network.apply(network.init(KEY)), expected, atol=1e-6)


@pytest.mark.parametrize("make", [linen_class, nnx_class])
def test_a_module_with_state_is_refused(make):
    with pytest.raises(UsageError, match="The module keeps"):
        network_of(make(with_state=True))
