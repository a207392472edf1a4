import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import collect
from toys import Ticker

from mava_like.compute.context import advanced, unpack_context
from mava_like.compute.learner import Learner, policy_lag, update_key
from mava_like.rollout.query import EXECUTOR_STEPS, pack_context
from mava_like.system import as_version
from mava_like.systems.q_learning import MADQN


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
    contexts = (pack_context({"trainer_steps": steps + later}) for later in (0, 2**32))
    assert len({tuple(update_key(0, jnp.array(each), 0).tolist()) for each in contexts}) == 2


@pytest.mark.parametrize("steps", [7, 2**24 + 1, 2**32 - 3, 10**11 + 1])
def test_counts_stay_exact_inside_a_compiled_call(steps):
    periods = 2, 1000, 999_983, 2**31 - 1

    @jax.jit
    def remainders(packed):
        context = unpack_context(advanced(packed, EXECUTOR_STEPS, 5), False)
        counts = context.exact_executor_steps, context.exact_trainer_steps
        return [[count.remainder(period) for period in periods] for count in counts], context

    found, context = remainders(pack_context({"executor_steps": steps, "trainer_steps": steps}))
    assert found == [[count % period for period in periods] for count in (steps + 5, steps)]
    assert context.executor_steps == pytest.approx(steps + 5) and context.version == as_version(
        steps
    )


def test_the_exponents_of_prioritised_replay_follow_their_schedules():
    class Weighing(MADQN):
        def update(self, state, batch, key, context):
            return state, {"weight": batch.weight[0]}, jnp.full(len(batch.weight), 16.0)

    config = {"importance_exponent": "linear:0:1:100", "priority_exponent": "linear:0.8:0:100"}
    config |= {"prioritized": True, "hidden_sizes": [2], "batch_size": 2, "updates_per_call": 1}
    plan, _, batch = collect(Weighing, "CartPole-v1", 2, system_config=config)
    learner = Learner(plan.system, 0)
    learner.initialize()
    batches = jax.tree.map(lambda x: x[None], batch._replace(weight=np.float32([0.25, 1])))
    metrics, priorities = learner.update(learner.stage(batches), {"executor_steps": 50})
    assert metrics["weight"] == pytest.approx(0.25**0.5)
    assert priorities[0, 0] ** plan.table.priority_exponent == pytest.approx(16**0.4)
