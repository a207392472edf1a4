"""SIGTERM to every process of a run, as Slurm, Kubernetes and systemd send it."""

import contextlib
import json
import os
import signal

import psutil
import pytest
from support import TOYS, needs, status

import mava_like
from mava_like.runs.checkpoints import CheckpointFolder

pytestmark = pytest.mark.timed

ENVIRONMENT = f"""
import multiprocessing, runpy, subprocess, time

def echo(requests, answers):
    while True:
        answers.put(requests.get())

class Served(runpy.run_path('{TOYS}')['Clock']):
    '''Each step is a call to a process of its own. Without that process, it raises or hangs.'''

    def __init__(self, hangs):
        super().__init__()
        self._hangs, self._server = hangs, None

    def step(self, action):
        if not self._server:
            self._start()
        self._call()
        return super().step(action)

    def close(self):
        if self._server:
            self._call()

    def _start(self):
        fork = multiprocessing.get_context('fork')
        self._queues = fork.SimpleQueue(), fork.SimpleQueue()
        self._server = fork.Process(target=echo, args=self._queues, daemon=True)
        spare = fork.Process(target=time.sleep, args=[600], daemon=True)
        spare.start()
        sleeper = subprocess.Popen(['sleep', '600'])
        time.sleep(0.5)
        spare.terminate(), sleeper.terminate()
        spare.join(20)
        assert spare.exitcode == sleeper.wait(20) == -15
        self._server.start()

    def _call(self):
        time.sleep(0.005)
        self._queues[0].put(0)
        while not self._hangs and self._queues[1].empty():
            if not self._server.is_alive():
                raise EOFError('The server has gone.')
            time.sleep(0.001)
        self._queues[1].get()
"""


def check_that_it_saves(start, tmp_path, *flags, hangs, env=None):
    (tmp_path / "served.py").write_text(ENVIRONMENT)
    run_dir = tmp_path / "run"
    command = start(
        "train",
        f"--system={TOYS}:Ticker",
        "--env=served.py:Served",
        f"--env_kwargs={json.dumps({'hangs': hangs})}",
        *("--run_dir=run", "--num_executors=1", "--envs_per_executor=1", "--eval_episodes=1"),
        *("--max_steps=1e9", "--checkpoint_seconds=3600", "--max_restarts=0"),
        *flags,
        env={"SPT_NOENV": "1", **(env or {})},
    )
    command.wait_for(lambda: status(run_dir)["counts"].get("trainer_steps", 0) > 1)
    launcher = psutil.Process(command.process.pid)
    for process in dict.fromkeys([launcher, *launcher.children(recursive=True)]):
        with contextlib.suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGTERM)
    command.finish(143, seconds=25)
    final, last = status(run_dir), CheckpointFolder(run_dir / "checkpoints").latest()
    assert final["state"] == "stopped"
    assert last.read("state")["ticks"] == final["counts"]["trainer_steps"] > 1, command.err


def test_the_last_checkpoint_is_saved_though_environments_hang(launcher, start, tmp_path):
    check_that_it_saves(start, tmp_path, f"--launcher={launcher}", hangs=True)


def test_the_last_checkpoint_is_saved_though_environments_and_wandb_fail(start, tmp_path):
    needs("wandb")
    env = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path)}
    check_that_it_saves(start, tmp_path, "--launcher=inline", "--sinks=wandb", hangs=False, env=env)


def test_a_node_that_gets_it_alone_has_died(process_launcher):
    class Signalled:
        def step(self):
            os.kill(os.getpid(), signal.SIGTERM)
            mava_like.sleep(60)

    program = mava_like.Program(max_seconds=100)
    program.add("signalled", Signalled)
    with pytest.raises(mava_like.NodeError, match="Its process"):
        mava_like.launch(program, process_launcher)
