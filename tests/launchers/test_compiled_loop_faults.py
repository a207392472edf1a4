"""Faults in a run whose work is all in the compiled loop."""

import os
import signal
import time

import jax_toys
import pytest
from support import TOYS, records, status, toy_experiment

import mava_like
from mava_like import Experiment, train
from mava_like.launchers import choose_launcher
from mava_like.runs.checkpoints import CheckpointFolder

pytestmark = pytest.mark.timed
FLAGS = f"--system={TOYS}:Ticker", f"--env={jax_toys.__file__}:Walk", "--max_steps=1e12"


def ticks(run_dir):
    return CheckpointFolder(run_dir / "checkpoints").latest().read("state")["ticks"]


def updates(run_dir):
    return status(run_dir)["counts"].get("trainer_steps", 0)


@pytest.mark.parametrize("launcher", ["inline", "auto"])
def test_ctrl_c_saves_within_five_seconds_and_the_run_resumes(launcher, start, tmp_path):
    run_dir = tmp_path / "run"
    command = start(
        "train", *FLAGS, f"--launcher={launcher}", "--run_dir=run", "--log_interval=100"
    )
    command.wait_for(lambda: updates(run_dir) > 100)
    began = time.monotonic()
    command.process.send_signal(signal.SIGINT)
    assert command.process.wait(20) == 130 and time.monotonic() - began < 5
    counts = status(run_dir)["counts"]
    assert ticks(run_dir) == counts["trainer_steps"]
    train(Experiment.from_run(run_dir, launcher="inline", max_steps=counts["executor_steps"] + 500))
    assert ticks(run_dir) > counts["trainer_steps"]


def test_by_default_it_has_one_process_which_restarts_after_a_kill_or_a_freeze(start, tmp_path):
    run_dir, more = tmp_path / "run", ("--checkpoint_seconds=0.2", "--stall_seconds=3")
    command = start("train", *FLAGS, *more, "--run_dir=run", "--log_interval=100")

    def new_process(before):
        def is_training():
            pids = {node["pid"] for node in status(run_dir)["nodes"].values()}
            return updates(run_dir) > floor and len(pids) == 1 and pids - {before, None}

        floor = updates(run_dir) + 1000
        return command.wait_for(is_training).pop()

    pid = new_process(command.process.pid)
    for number in (signal.SIGKILL, signal.SIGSTOP):
        os.kill(pid, number)
        pid = new_process(pid)
    assert "killed by SIGKILL" in command.err and "silent for more than 3 s" in command.err
    for each in (pid, command.process.pid):  # As a scheduler does.
        os.kill(each, signal.SIGTERM)
    command.finish(143, seconds=5)
    final = status(run_dir)
    assert (final["launcher"], final["state"]) == ("process", "stopped")
    assert {n: x["restarts"] for n, x in final["nodes"].items() if x["restarts"]} == {"trainer": 2}
    assert ticks(run_dir) == updates(run_dir)
    steps = [record["trainer_steps"] for record in records(run_dir, "trainer")]
    assert steps == list(range(100, updates(run_dir) + 1, 100))


def test_a_node_of_the_users_gets_a_process_of_its_own(tmp_path):
    experiment = toy_experiment(tmp_path, env=FLAGS[1][6:], launcher="auto", max_steps=100)
    program = mava_like.build_program(experiment)
    program.add("mine", dict)
    assert mava_like.launch(program).launcher == choose_launcher("auto")
