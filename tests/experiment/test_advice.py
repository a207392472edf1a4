import numpy as np
import pytest
from support import records, toy_experiment

import mava_like
from mava_like import Experiment
from mava_like.experiment.advice import advice_by_node
from mava_like.experiment.planning import make_plan
from mava_like.graph.status import LaunchResult, NodeStatus
from mava_like.graph.time_use import TimeUse
from mava_like.runs.bottleneck import Bottleneck


@pytest.mark.slow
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
    bottleneck = Bottleneck(advice_by_node(make_plan(Experiment("ppo", "CartPole-v1"))))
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
