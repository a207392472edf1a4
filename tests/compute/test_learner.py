import jax
import numpy as np
from support import collect
from toys import Ticker

from mava_like.compute.learner import Learner


def test_steps_past_the_lag_cap_are_not_learned_from():
    class Counting(Ticker):
        def update(self, state, batch, key, context):
            return state, {"acted": batch.acted["agent"].sum()}, None

    plan, _, batch = collect(Counting, "CartPole-v1", 8, system_config={"max_policy_lag": 2})
    batch = batch._replace(version=np.tile(np.int32([7, 8] * 4), (8, 1)))
    learner = Learner(plan.system, 0)
    learner.initialize()
    metrics, _ = learner.update(
        learner.stage(jax.tree.map(lambda x: x[None], batch)), {"trainer_steps": 10}
    )
    assert metrics["acted"] == batch.valid[:, 1::2].sum()
    assert metrics["stale_fraction"] == batch.valid[:, ::2].sum() / 64
