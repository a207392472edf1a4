"""Which weights are scored under which label, and scores that overflow."""

import json
import signal

import pytest
from jax_toys import Walk
from support import records, status, toy_experiment
from toys import Clock

import mava_like
from mava_like import Experiment, NodeError, train
from mava_like.graph import runtime
from mava_like.nodes.evaluator import Evaluator


class FallsBehind(Evaluator):
    """Scores step 0, and presses Ctrl-C when several more steps are pending."""

    def step(self):
        super().step()
        runtime.wait_until(lambda: self.counter.get_counts()["executor_steps"] > 900)
        signal.raise_signal(signal.SIGINT)
        mava_like.sleep(60)


def scored(run_dir):
    own = [record for record in records(run_dir, "evaluator") if "eval_step" in record]
    assert all(0 <= record["executor_steps"] - record["eval_step"] < 128 for record in own)
    return [record["eval_step"] for record in own]


@pytest.mark.parametrize("env", [Clock, Walk])
def test_evaluations_that_ctrl_c_leaves_pending_get_no_later_weights(env, tmp_path):
    experiment = toy_experiment(tmp_path, env=env, eval_interval=300, max_steps=1500)
    program = mava_like.build_program(experiment)
    node = program.nodes["evaluator"]
    program.replace("evaluator", FallsBehind, *node.args, **node.kwargs)
    assert mava_like.launch(program).state == "stopped"
    train(experiment)
    assert scored(tmp_path) == [0, 1200, 1500]


def test_shorter_intervals_begin_at_the_point_of_resume(tmp_path):
    train(toy_experiment(tmp_path, eval_interval=1000, snapshot_interval=1000, max_steps=700))
    train(Experiment.from_run(tmp_path, eval_interval=200, snapshot_interval=200, max_steps=1000))
    assert scored(tmp_path) == [0, 800, 1000]
    assert {path.name for path in tmp_path.glob("checkpoints/step-*")} == {"step-800", "step-1000"}


class RichClock(Clock):
    def __init__(self, pay=1.0):
        super().__init__(lengths=[20])
        self._pay = pay

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self._pay, *rest


class RichWalk(Walk):
    def __init__(self, pay=1.0):
        super().__init__(max_steps_in_episode=20)
        self._pay = pay

    def step_env(self, key, state, action, params):
        observation, state, reward, *rest = super().step_env(key, state, action, params)
        return observation, state, self._pay * reward, *rest


@pytest.mark.parametrize("env", [RichClock, RichWalk])
@pytest.mark.parametrize("node", ["evaluator", "executor/0"])
def test_a_return_that_overflows_fails_by_name_and_is_written_nowhere(node, env, tmp_path):
    settings = {"eval_env_kwargs": {"pay": 3e37}}
    if node != "evaluator":  # Replay never fills, so that no loss overflows first.
        settings = {"env_kwargs": {"pay": -3e37}, "eval_env_kwargs": {"pay": 1.0}}
        settings |= {"system_config": {"kind": "uniform", "min_size": 4000}, "num_executors": 1}
    with pytest.raises(NodeError, match=f"'{node}' failed:\n.*mean_return became NaN or infinite"):
        train(toy_experiment(tmp_path, env=env, max_steps=3000, **settings))
    assert status(tmp_path)["nodes"][node]["restarts"] == 0
    lines = (tmp_path / "metrics.jsonl").read_text().splitlines()
    for text in [*lines, *(path.read_text() for path in tmp_path.rglob("*.json"))]:
        json.loads(text, parse_constant=pytest.fail)
