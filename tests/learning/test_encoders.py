import jax
import numpy as np
import pytest
from cases import Beacon, Gallery
from support import collect

from mava_like import Experiment
from mava_like.compute.acting import unpacked
from mava_like.compute.learner import Learner, named_arrays
from mava_like.experiment.plan import make_plan
from mava_like.systems import BUILT_IN

CONTINUOUS = "sac", "flashsac", "dmpo"
PIXELS = 16 * 16 * 3


def widest_input(plan):
    """Without the running moments, which have an entry for each pixel."""
    shapes = named_arrays(plan.state_shapes)
    return max(x.shape[0] for name, x in shapes.items() if name.endswith("/w") and x.ndim == 2)


@pytest.mark.parametrize("system", BUILT_IN)
def test_no_dense_layer_takes_raw_pixels(system):
    env, kwargs = (Beacon, {"continuous": True}) if system in CONTINUOUS else (Gallery, {})
    config = {"hidden_sizes": [8], "recurrent_size": 8} if system.endswith("ppo") else {}
    plan = make_plan(Experiment(system, env, kwargs, config, launcher="inline"))
    # A centralised critic has its own agent's embedding and both agents', of 288 numbers each.
    assert widest_input(plan) < (PIXELS + 288 if system in ("maddpg", "mad4pg") else PIXELS)


@pytest.mark.parametrize(
    ("system", "config"),
    [
        ("mappo", {"batch_size": 256, "num_epochs": 1, "hidden_sizes": [8]}),
        ("qmix", {"updates_per_call": 1}),
    ],
)
def test_an_image_state_travels_as_bytes_and_its_convolutions_learn(system, config):
    plan, state, batch = collect(
        system, Gallery, 8, env_kwargs={"in_state": True}, system_config=config
    )
    assert batch.state.dtype == np.uint8 and widest_input(plan) < PIXELS
    np.testing.assert_allclose(unpacked(batch.state[0, 0], plan.system.spec.state_images), 0.2)
    learner = Learner(plan.system, 0)
    learner.initialize(before := named_arrays(state))
    learner.update(learner.stage(jax.tree.map(lambda x: x[None], batch)), {"trainer_steps": 0})
    after = named_arrays(learner.state)
    biases = [
        name
        for name in before
        if "state_image_0_0/b" in name and name.startswith(("critic", "online"))
    ]
    assert biases and all(np.any(after[name] != before[name]) for name in biases)
