"""What makes a run fast, and what tells where its time goes. The speed itself is in benchmarks/."""

import concurrent.futures
import functools
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import TOY_FLAGS, checked_policy_lags, collect, records, status, toy_experiment
from toys import Shifts, Ticker

import mava_like
from mava_like import Experiment, UsageError, VariableSource, machine
from mava_like.acting import blank_carry, decide
from mava_like.graph import context
from mava_like.graph.status import LaunchResult, NodeStatus
from mava_like.graph.time_use import TimeUse
from mava_like.learner import Learner
from mava_like.nodes.inference import Inference
from mava_like.nodes.variables import Variable
from mava_like.plan import make_plan
from mava_like.remedies import remedies
from mava_like.runs.bottleneck import Bottleneck
from mava_like.stepping import ActorState, context_numbers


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


def test_a_cap_that_the_environments_would_always_pass_is_refused():
    with pytest.raises(UsageError, match="--max_policy_lag=16"):
        mava_like.build_program(Experiment("appo", "CartPole-v1", envs_per_executor=2000))


def test_with_a_lag_cap_executors_sample_ahead_and_start_out_of_step(tmp_path):
    settings = {"num_executors": 2, "executor_log_interval": 1, "env_kwargs": {"lengths": [9]}}
    config = {"max_policy_lag": 4, "length": 16}
    mava_like.train(toy_experiment(tmp_path, max_steps=1500, system_config=config, **settings))
    first, second = records(tmp_path, "executor")[:2]
    # Four environments each. One call in ten is a reset, and the second takes half a rollout more.
    assert (first["executor_steps"], second["executor_steps"]) == (4 * 15, 4 * 15 + 4 * 22)


@pytest.mark.parametrize("name", ["appo", "r2d2"])
def test_queries_answered_in_one_batch_get_their_own_answers(name):
    plan, state, _ = collect(name, Shifts, 1, system_config={"recurrent": True}, central=True)
    system, source = plan.system, VariableSource()
    source.publish(Variable(system.policy(state), 3))
    envs, queries = plan.setup.source.make_batch(2), []
    for index in range(4):
        carry = jax.tree.map(lambda x, index=index: x + index / 4, blank_carry(system, 2))
        numbers, seen = context_numbers({}, index, 4), envs.reset(index).observation
        queries.append(ActorState(carry, index).query(seen, np.array([True, False]), numbers))

    class Patient(context.NodeContext):
        def hold_call(self, ready, seconds):
            return super().hold_call(ready, 60)

    node = Patient("inference", 0, None, 60)

    def call(query):
        with context.acting_as(node), node.call_lock:
            answer = inference.decide(query)
            node.call_lock.notify_all()
            return answer

    inference = Inference(system, source, 100, 60, num_lanes=8)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(call, queries))
    assert node.status["queries_per_batch"] == 4
    alone = jax.jit(functools.partial(decide, system, False))
    for query, (decision, version) in zip(queries, answers, strict=True):
        assert version == 3
        jax.tree.map(
            functools.partial(assert_allclose, atol=1e-5),
            decision,
            alone(system.policy(state), query),
        )


def test_a_run_with_central_inference(launcher, tmp_path):
    settings = {"num_executors": 2, "envs_per_executor": 3, "max_steps": 1500}
    experiment = toy_experiment(tmp_path, launcher=launcher, inference="central", **settings)
    program = mava_like.build_program(experiment)
    may_use_gpu = {name for name, node in program.nodes.items() if node.options.device != "cpu"}
    assert may_use_gpu == {"trainer", "inference"}
    mava_like.launch(program)
    assert status(tmp_path)["nodes"]["inference"]["policy_version"] > 10
    assert np.median(checked_policy_lags(tmp_path)) <= 2


def test_the_launcher_starts_no_jax_backend_and_so_takes_no_gpu(start, tmp_path):
    (tmp_path / "script.py").write_text(
        "import jax, mava_like\n"
        "from jax._src import xla_bridge\n"
        "from mava_like.systems import BUILT_IN\n"
        "for name in BUILT_IN:\n"
        "    env = 'Pendulum-v1' if name in ('sac', 'flashsac', 'dmpo') else 'two_step_game'\n"
        "    mava_like.build_program(mava_like.Experiment(name, env, launcher='ray'))\n"
        "    print(xla_bridge.backends_are_initialized())\n"
    )
    assert set(start(script=tmp_path / "script.py").finish().out.split()) == {"False"}


@pytest.mark.parametrize(("cores", "executors", "trainer"), [(16, 10, 6), (2, 2, 2), (1, 4, 1)])
def test_the_trainer_gets_the_cores_that_the_executors_leave(
    cores, executors, trainer, monkeypatch
):
    monkeypatch.setattr(machine, "cores", lambda: cores)
    nodes = mava_like.build_program(
        Experiment("appo", "CartPole-v1", num_executors=executors)
    ).nodes
    assert [nodes[name].options.threads for name in ("trainer", "executor/0")] == [trainer, 1]


def test_the_closing_line_names_slow_executors(tmp_path, messages):
    mava_like.train(
        toy_experiment(
            tmp_path, env_kwargs={"step_seconds": 0.002}, max_steps=2500, eval_interval=10**6
        )
    )
    assert "Bottleneck: executor" in messages.text and "--num_executors" in messages.text
    assert np.median([record["working_share"] for record in records(tmp_path, "trainer")]) < 0.5


@pytest.mark.parametrize(
    ("device", "flag"), [("cpu", "--trainer_device=gpu"), ("NVIDIA H100", "--trainer_devices")]
)
def test_a_slow_trainer_is_sent_to_a_gpu_unless_it_is_on_one(device, flag):
    bottleneck = Bottleneck(remedies(make_plan(Experiment("ppo", "CartPole-v1"))))
    for second in range(3):
        nodes = [
            NodeStatus("counter", None, None, 0, {"counts": {"trainer_steps": second}}),
            NodeStatus("trainer", None, None, 0, {"device": device}, TimeUse(0.9 * second, second)),
            NodeStatus("executor/0", None, None, 0, {}, TimeUse(0.2 * second, second)),
        ]
        by_name = {node.name: node for node in nodes}
        bottleneck.update(LaunchResult("running", None, "ray", second, by_name, {}))
    assert bottleneck.advice().startswith("Bottleneck: trainer (time at work: trainer 90%, ")
    assert bottleneck.advice().endswith(f"{flag}.")


@pytest.mark.skipif(sys.platform != "linux", reason="The cache's place is that on Linux.")
def test_a_second_run_compiles_nothing(start, tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    (tmp_path / "script.py").write_text(
        "import jax, mava_like\n"
        "jax.monitoring.register_event_listener(lambda event, **_: print(event))\n"
        "mava_like.run_script(mava_like.train, launcher='inline', max_steps=200)\n"
    )
    options = {"script": tmp_path / "script.py", "env": {"XDG_CACHE_HOME": str(tmp_path / "cache")}}
    first, second = (start(*TOY_FLAGS, f"--seed={n}", **options).finish().out for n in (0, 1))
    assert first.count("cache_misses") == second.count("cache_hits") >= 4
    assert "cache_misses" not in second
