import concurrent.futures
import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import checked_policy_lags, collect, status, toy_experiment
from toys import Shifts

import mava_like
from mava_like import VariableClient, VariableSource
from mava_like.graph import runtime
from mava_like.nodes.inference import Inference
from mava_like.nodes.variable import Variable
from mava_like.rollout.query import LONE, Query, pack_context


@pytest.mark.slow
@pytest.mark.parametrize("name", ["appo", "r2d2"])
def test_queries_answered_in_one_batch_get_their_own_answers(name):
    plan, state, _ = collect(name, Shifts, 1, system_config={"recurrent": True}, central=True)
    system, source = plan.system, VariableSource()
    source.publish(Variable(system.policy(state), 3))
    envs, queries = plan.environment.make_batch(2), []
    for index in range(4):
        carry = jax.tree.map(lambda x, index=index: x + index / 4, plan.policy.blank_carry(2))
        numbers, seen = pack_context({}, [LONE], index, 4), envs.reset(index).observation
        queries.append(Query(carry, seen, np.array([True, False]), np.uint32([index, 1]), numbers))

    class Patient(runtime.NodeRuntime):
        def hold_call(self, ready, seconds):
            return super().hold_call(ready, 60)

    node = Patient("inference", 0, None, 60)

    def call(query):
        with runtime.acting_as(node), node.call_lock:
            answer = inference.decide(query)
            node.call_lock.notify_all()
            return answer

    inference = Inference(plan.policy, lambda: VariableClient(source), num_splits=8)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(call, queries))
    assert node.status["queries_per_batch"] == 4
    alone = jax.jit(functools.partial(plan.policy.decide, False))
    for query, (decision, version) in zip(queries, answers, strict=True):
        assert version == {LONE: 3}
        jax.tree.map(
            functools.partial(assert_allclose, atol=1e-5),
            decision,
            alone(system.policy(state), query),
        )


def test_a_run_with_central_inference(inline_or_default_launcher, tmp_path):
    settings = {"num_executors": 2, "envs_per_executor": 3, "max_steps": 1500}
    settings["launcher"] = inline_or_default_launcher
    experiment = toy_experiment(tmp_path, inference="central", **settings)
    program = mava_like.build_program(experiment)
    may_use_gpu = {name for name, node in program.nodes.items() if node.options.device != "cpu"}
    assert may_use_gpu == {"trainer", "inference"}
    mava_like.launch(program)
    assert status(tmp_path)["nodes"]["inference"]["policy_version"] > 10
    assert np.median(checked_policy_lags(tmp_path)) <= 2
