import dataclasses

import jax
import pytest
from support import LonePlan, lone_executor, records, toy_experiment

import mava_like
from mava_like import Experiment, UsageError
from mava_like.replay.service import Replay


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


@pytest.mark.parametrize(
    ("num_executors", "counted_blocks"), [(32, [1, 2, 3, 4, 4]), (96, [0, 0, 3, 3, 4])]
)
def test_many_executors_count_several_blocks_at_once_and_the_rest_when_they_close(
    num_executors, counted_blocks, tmp_path
):
    settings = {"system_config": {"kind": "uniform"}, "env_kwargs": {"lengths": [1000]}}
    plan = LonePlan(toy_experiment(tmp_path, **settings))
    replay = Replay(dataclasses.replace(plan.table, samples_per_insert=None))
    state = plan.system.init(jax.random.key(0))
    executor, counted = lone_executor(plan, state, replay, 4, num_executors=num_executors), []
    for act in [executor.step] * 4 + [executor.close]:
        act()
        counted.append(executor.counter.get_counts()["executor_steps"])
    assert counted == [64 * blocks for blocks in counted_blocks]
