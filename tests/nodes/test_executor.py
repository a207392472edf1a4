import pytest
from support import records, toy_experiment

import mava_like
from mava_like import Experiment, UsageError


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
