import jax
import numpy as np
import pytest
from support import collect
from toys import Ticker

from mava_like.compute.learner import Learner, policy_lag
from mava_like.system import as_version


@pytest.mark.parametrize("steps", [10, 2**31 + 1, 10**11 + 3])
def test_steps_past_the_lag_cap_are_not_learned_from(steps):
    class Counting(Ticker):
        def update(self, state, batch, key, context):
            return state, {"acted": batch.acted["agent"].sum()}, None

    plan, _, batch = collect(Counting, "CartPole-v1", 8, system_config={"max_policy_lag": 2})
    batch = batch._replace(version=np.tile([as_version(steps - 3), as_version(steps - 2)], (8, 4)))
    learner = Learner(plan.system, 0)
    learner.initialize()
    metrics, _ = learner.update(
        learner.stage(jax.tree.map(lambda x: x[None], batch)), {"trainer_steps": steps}
    )
    assert metrics["acted"] == batch.valid[:, 1::2].sum()
    assert metrics["stale_fraction"] == batch.valid[:, ::2].sum() / 64
    assert 2 < policy_lag(batch, plan.table.kind, steps) < 3
    keys = [learner.next_key({"trainer_steps": steps + later}).tolist() for later in (0, 2**32)]
    assert keys[0] != keys[1]
