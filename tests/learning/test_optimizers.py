import jax
import numpy as np
import pytest
from built_in import CASES, KEY, build, context, quickly, spec_of
from numpy.testing import assert_allclose
from toys import Constant

from mava_like.compute.learner import named_arrays
from mava_like.learning.base import BaseConfig
from mava_like.learning.hook_checks import blank_batch
from mava_like.learning.optimizers import apply_gradients, make_optimizer

PARAMS = {"w": np.float32([[2, 0], [0, -2]]), "b": np.float32([2, -2])}


def first_step(gradients, **config):
    optimizer = make_optimizer(BaseConfig(learning_rate=0.1, **config))
    step = quickly(lambda: apply_gradients(optimizer, gradients, PARAMS, optimizer.init(PARAMS)))
    return jax.tree.map(np.subtract, step()[0], PARAMS)


@pytest.mark.parametrize(
    ("config", "change"),
    [
        ({"optimizer": "adam"}, 0),
        ({"optimizer": "adamw"}, -0.1 * 0.01 * 2),
        ({"optimizer": "adamw", "weight_decay": 0.5}, -0.1 * 0.5 * 2),
        ({"optimizer": "muon", "weight_decay": 0.5}, -0.1 * 0.5 * 2),
        # Here the decay is a gradient of 0.5 * 2, which the rule then scales.
        ({"optimizer": "adam", "weight_decay": 0.5}, -0.1),
        ({"optimizer": "radam", "weight_decay": 0.5}, -0.1 * 0.5 * 2),
        ({"optimizer": "rmsprop", "weight_decay": 0.5}, -0.1 / 0.1**0.5),
    ],
)
def test_weight_decay_shrinks_matrices_and_no_vectors(config, change):
    moved = first_step(jax.tree.map(np.zeros_like, PARAMS), **config)
    assert_allclose(moved["w"], [[change, 0], [0, -change]], atol=1e-5)
    assert not moved["b"].any()


def test_muon_steps_about_as_far_in_a_weak_direction_as_in_a_strong_one():
    moved = first_step({"w": np.float32([[1, 0], [0, 0.1]]), "b": PARAMS["b"]}, optimizer="muon")
    assert 0.5 < moved["w"][1, 1] / moved["w"][0, 0] < 2


def test_weight_decay_leaves_the_optimisers_state_as_it_is_saved():
    states = (make_optimizer(BaseConfig(weight_decay=x)).init(PARAMS) for x in (None, 0.1))
    assert len({jax.tree.structure(state) for state in states}) == 1


# The others take their steps as one of these does.
@pytest.mark.parametrize(
    "name", ["ppo", "happo", "pqn", "vdn", "maddpg", "sac", "flashsac", "dmpo"]
)
def test_every_system_takes_the_optimiser_that_is_named(name):
    config, continuous = CASES[name]
    system = build(name, spec_of(Constant, continuous=continuous), **config, optimizer="muon")

    def update():
        state = system.init(KEY)
        return system.update(state, blank_batch(system, state, KEY, context()), KEY, context())[0]

    moments = [
        key for key in named_arrays(jax.eval_shape(update)) if "/mu/" in key and key.endswith("/w")
    ]
    assert moments and all("muon" in key for key in moments)
