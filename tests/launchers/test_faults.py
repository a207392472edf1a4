"""Faults injected into real runs. `Command.finish` also checks that no process is left."""

import hashlib
import itertools
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from support import TOY_FLAGS, TOYS, eventually, records, status, toy_experiment

from mava_like import train
from mava_like.runs import checkpoints
from mava_like.runs.checkpoints import CheckpointFolder

pytestmark = [pytest.mark.timed, pytest.mark.timeout(600)]


class Run:
    """A toy run without an end, whose environments each start a process of their own."""

    def __init__(self, start, tmp_path, launcher, *flags, name="run", prefix=()):
        self.dir, self.faults = tmp_path / name, tmp_path / "faults"
        self.faults.mkdir(exist_ok=True)
        kwargs = {"faults": str(self.faults), "step_seconds": 0.002, "child": True}
        self.flags = (
            "train",
            *TOY_FLAGS,
            f"--launcher={launcher}",
            f"--run_dir={self.dir}",
            "--num_executors=2",
            "--eval_episodes=1",
            f"--env_kwargs={json.dumps(kwargs)}",
            "--max_steps=1e9",
            "--checkpoint_seconds=0.5",
            *flags,
        )
        self.command = start(*self.flags, prefix=prefix)

    def node(self, name):
        return status(self.dir)["nodes"][name]

    def wait_for_progress(self):
        """Until every node is there, and the trainer's and the executors' weights have advanced."""
        floor = status(self.dir)["counts"].get("trainer_steps", 0) + 3

        def has_advanced():
            nodes = status(self.dir)["nodes"]
            versions = [
                nodes.get(n, {}).get("policy_version", -1)
                for n in ("executor/0", "executor/1", "evaluator")
            ]
            return min(versions) > floor and all(_is_alive(node["pid"]) for node in nodes.values())

        self.command.wait_for(has_advanced)

    def restarts(self):
        return sum(node["restarts"] for node in status(self.dir)["nodes"].values())

    def survive(self, fault):
        before = self.restarts()
        fault()
        self.command.wait_for(lambda: self.restarts() > before)
        self.wait_for_progress()

    def signal(self, name, number=signal.SIGKILL):
        os.kill(self.node(name)["pid"], number)

    def stop(self, number, send=os.killpg):
        send(self.command.process.pid, number)
        self.command.finish(128 + number, seconds=5)

    def check_consistent(self):
        """No update is counted twice or lost, and no curve runs backwards."""
        final, last = status(self.dir), CheckpointFolder(self.dir / "checkpoints").latest()
        steps = final["counts"]["trainer_steps"]
        assert (
            final["state"],
            last.read("state")["ticks"],
            last.info["counts"]["trainer_steps"],
        ) == ("stopped", steps, steps)
        trainer = records(self.dir, "trainer")
        assert [(r["trainer_steps"], r["ticks"]) for r in trainer] == [
            (n, n) for n in range(1, steps + 1)
        ]
        assert all(
            a["executor_steps"] <= b["executor_steps"] for a, b in itertools.pairwise(trainer)
        )
        # An update takes 64 rows, of which 5 in 6 are steps. A restart may drop a few blocks.
        assert (
            -10
            < final["counts"]["executor_steps"] - steps * 64 * 5 / 6
            < 200 * (1 + self.restarts())
        )


def _is_alive(pid):
    try:
        return pid is not None and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_workers_that_die_or_stall_restart_while_training_goes_on(
    process_launcher, start, tmp_path
):
    run = Run(start, tmp_path, process_launcher, "--stall_seconds=5", "--max_restarts=9")
    run.wait_for_progress()
    assert "another launch is using" in start(*run.flags).finish(2).err
    trainer, children = (
        run.node("trainer")["pid"],
        psutil.Process(run.node("executor/0")["pid"]).children(),
    )
    assert children

    run.survive(lambda: run.signal("executor/0"))
    assert not any(_is_alive(child.pid) for child in children)
    run.survive(lambda: run.signal("evaluator", signal.SIGTERM))
    for fault in ("hang", "hold_the_interpreter"):
        shown = len(run.command.err)
        run.survive((run.faults / f"{fault}.once").touch)
        assert (
            "toys.py" in run.command.err[shown:]
            and "silent for more than 5 s" in run.command.err[shown:]
        )
    assert (run.node("trainer")["pid"], run.restarts()) == (trainer, 4)
    run.stop(signal.SIGINT)
    run.check_consistent()


def test_the_inference_node_restarts_alone(process_launcher, start, tmp_path):
    run = Run(start, tmp_path, process_launcher, "--inference=central")

    def wait_for_updates():
        goal = status(run.dir)["counts"].get("trainer_steps", 0) + 10
        run.command.wait_for(lambda: status(run.dir)["counts"].get("trainer_steps", 0) > goal)

    wait_for_updates()
    run.signal("inference")
    run.command.wait_for(run.restarts)
    wait_for_updates()
    assert (run.node("inference")["restarts"], run.restarts()) == (1, 1)
    assert "/jaxlib/" not in Path(f"/proc/{run.node('variable_source')['pid']}/maps").read_text()
    run.stop(signal.SIGINT)
    run.check_consistent()


def test_the_run_goes_on_from_its_checkpoint_when_the_trainer_or_a_service_dies(
    process_launcher, start, tmp_path
):
    run = Run(start, tmp_path, process_launcher, "--stall_seconds=6")
    run.wait_for_progress()
    for name in ("trainer", "replay", "counter"):
        run.survive(lambda name=name: run.signal(name))
        assert run.node(name)["restarts"] == 1
    frozen = run.node("variable_source")["pid"]
    run.survive(lambda: run.signal("variable_source", signal.SIGSTOP))
    assert "'variable_source' failed" in run.command.err
    assert not _is_alive(frozen)
    run.stop(signal.SIGTERM)
    run.check_consistent()


def test_weights_that_stop_coming_give_a_warning_then_count_as_a_stall(
    default_launcher, start, tmp_path
):
    script = tmp_path / "script.py"
    script.write_text(
        "import mava_like\n"
        "class Failing(mava_like.VariableSource):\n"
        "    def fetch(self, name, known, wait=False):\n"
        "        if not wait and known > 3: raise OSError('no route')\n"
        "        return super().fetch(name, known, wait)\n"
        "def main(experiment):\n"
        "    program = mava_like.build_program(experiment)\n"
        "    program.replace('variable_source', Failing)\n"
        "    mava_like.launch(program)\n"
        "mava_like.run_script(main, num_executors=1, stall_seconds=5, max_restarts=0)\n"
    )
    err = start(*TOY_FLAGS, f"--launcher={default_launcher}", script=script).finish(1).err
    assert err.index("Warning: executor/0: Fetching 'policy' failed") < err.index(
        "Node 'executor/0' failed"
    )
    assert err.rstrip().endswith("more than 5 s: no route")


def test_a_killed_launcher_leaves_nothing_and_the_same_command_resumes(launcher, start, tmp_path):
    run = Run(start, tmp_path, launcher)
    run.wait_for_progress()
    eventually(CheckpointFolder(run.dir / "checkpoints").latest)
    run.command.process.kill()
    run.command.finish(-signal.SIGKILL)

    run = Run(start, tmp_path, launcher)
    run.wait_for_progress()
    assert "Resuming from the checkpoint" in run.command.err
    run.stop(signal.SIGTERM, os.kill)
    run.check_consistent()


def _with_console(code):
    """A prefix that runs `code` and then becomes the command, with Python's usual buffers."""
    become = "os.environ.pop('PYTHONUNBUFFERED', 0); os.execv(sys.argv[1], sys.argv[1:])"
    return [sys.executable, "-c", f"import fcntl, os, signal, sys, termios; {code}; {become}"]


def run_in_a_terminal_that_closes(start, tmp_path, launcher, nohup):
    terminal, line = os.openpty()
    prefix = _with_console(
        f"os.dup2(os.open('{os.ttyname(line)}', os.O_RDWR), 2); "
        "fcntl.ioctl(2, termios.TIOCSCTTY, 0); "
        f"signal.signal(signal.SIGHUP, signal.{'SIG_IGN' if nohup else 'SIG_DFL'})"
    )
    run = Run(start, tmp_path, launcher, "--checkpoint_seconds=3600", prefix=prefix)
    while b" steps" not in os.read(terminal, 2**16):
        pass
    run.wait_for_progress()
    os.close(line)
    os.close(terminal)
    return run


def test_a_terminal_that_closes_stops_the_run(launcher, start, tmp_path):
    run = run_in_a_terminal_that_closes(start, tmp_path, launcher, nohup=False)
    run.command.finish(129, seconds=5)
    run.check_consistent()


def test_under_nohup_the_run_outlives_its_terminal(process_launcher, start, tmp_path):
    run = run_in_a_terminal_that_closes(start, tmp_path, process_launcher, nohup=True)
    run.wait_for_progress()
    run.stop(signal.SIGTERM)
    run.check_consistent()


@pytest.mark.parametrize(
    ("code", "launcher"),
    [
        ("os.dup2(os.pipe()[1], 2)", "inline"),
        ("os.dup2(os.open('/dev/full', os.O_WRONLY), 2)", "auto"),
    ],
    ids=["closed_pipe", "full_disk"],
)
def test_a_console_that_cannot_be_written_does_not_end_the_run(code, launcher, start, tmp_path):
    run = Run(start, tmp_path, launcher, "--checkpoint_seconds=3600", prefix=_with_console(code))
    run.wait_for_progress()
    run.survive((run.faults / "raise.once").touch)
    run.stop(signal.SIGINT)
    run.check_consistent()


@pytest.mark.parametrize("seconds", [0.5, 2.5, 5, 9])
def test_a_signal_during_start_up_stops_cleanly(seconds, launcher, start, tmp_path):
    # A real system and no cache, so that the later moments fall into its compilation.
    flags = "--env=CartPole-v1", "--system=r2d2", f"--launcher={launcher}", "--run_dir=run"
    command = start("train", *flags, env={"JAX_ENABLE_COMPILATION_CACHE": "false"})
    time.sleep(seconds)
    os.killpg(command.process.pid, signal.SIGINT)
    assert "Traceback" not in command.finish(130, seconds=5).err


def test_a_signal_does_not_wait_for_a_long_compilation(launcher, start, tmp_path):
    """The update is traced in a moment, and has 2^15 sorts once XLA has inlined its calls."""
    (tmp_path / "slow.py").write_text(
        "import pathlib, runpy, jax, jax.numpy as jnp\n"
        f"class Slow(runpy.run_path('{TOYS}')['Ticker']):\n"
        "    def update(self, state, batch, key, context):\n"
        "        f = jax.jit(lambda x: jnp.sort(jnp.sin(x * jnp.arange(3)))[1:2])\n"
        "        for _ in range(15): f = jax.jit(lambda x, f=f: f(f(x)))\n"
        "        x = f(state['ticks'])\n"
        "        pathlib.Path('traced').touch()\n"
        "        return {'ticks': x}, {}, None\n"
    )
    flags = (
        f"--env={TOYS}:Clock",
        "--system=slow.py:Slow",
        f"--launcher={launcher}",
        "--run_dir=run",
    )
    command = start("train", *flags, env={"JAX_ENABLE_COMPILATION_CACHE": "false"})
    command.wait_for((tmp_path / "traced").exists)
    time.sleep(2)
    command.process.terminate()
    assert "***" not in command.finish(143, seconds=5).err  # As Ray's own handler would print.
    assert status(tmp_path / "run")["counts"]["trainer_steps"] == 0


def test_a_signal_while_executors_wait_for_replay(inline_or_default_launcher, start, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import mava_like\n"
        "from mava_like.nodes.trainer import Trainer\n"
        "class Sleepy(Trainer):\n"
        "    def step(self): mava_like.sleep(3600)\n"
        "def main(experiment):\n"
        "    program = mava_like.build_program(experiment)\n"
        "    node = program.nodes['trainer']\n"
        "    program.replace('trainer', Sleepy, *node.args, **node.kwargs)\n"
        "    return mava_like.launch(program)\n"
        "mava_like.run_script(main, num_executors=1, stall_seconds=3, run_dir='run')\n"
    )
    command = start(
        *TOY_FLAGS, "--kind=uniform", f"--launcher={inline_or_default_launcher}", script=script
    )
    command.wait_for(lambda: status(tmp_path / "run")["counts"].get("executor_steps", 0) > 100)
    time.sleep(5)  # Longer than the stall limit.
    command.process.terminate()
    assert "Warning" not in command.finish(143, seconds=5).err
    assert (
        CheckpointFolder(tmp_path / "run" / "checkpoints").latest().info["counts"]["executor_steps"]
        > 100
    )


def test_a_second_signal_ends_it_at_once(launcher, start, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import pathlib, sys, time, mava_like\n"
        "class Stubborn:\n"
        "    def step(self): pathlib.Path('up').touch(); mava_like.sleep(3600)\n"
        "    def close(self): pathlib.Path('closing').touch(); time.sleep(3600)\n"
        "program = mava_like.Program()\n"
        "program.add('stubborn', Stubborn)\n"
        "sys.exit(mava_like.launch(program, sys.argv[1]).exit_code)\n"
    )
    command = start(launcher, script=script)
    for stage in ("up", "closing"):
        command.wait_for((tmp_path / stage).exists)
        time.sleep(1)
        command.process.send_signal(signal.SIGINT)
    command.finish(130, seconds=3)


def test_past_max_restarts_the_nodes_traceback_comes_last(default_launcher, start, tmp_path):
    run = Run(start, tmp_path, default_launcher, "--max_restarts=1")
    run.wait_for_progress()
    (run.faults / "raise").touch()
    err, error = run.command.finish(1).err, status(run.dir)["error"]
    assert err.rstrip().endswith(error) and error.endswith("ZeroDivisionError: the toy broke")
    assert run.node(error.split("'")[1])["restarts"] == 1


def test_nan_fails_the_run_without_a_restart(default_launcher, start, tmp_path):
    run = Run(start, tmp_path, default_launcher)
    run.wait_for_progress()
    (run.faults / "nan_observation.once").touch()
    assert run.command.finish(1).err.rstrip().endswith("observation holds NaN or infinity.")
    assert run.restarts() == 0


def test_runs_at_once_keep_apart(process_launcher, start, tmp_path):
    commands = {
        length: start(
            "train",
            *TOY_FLAGS,
            f"--launcher={process_launcher}",
            f"--run_dir=run{length}",
            "--num_executors=1",
            "--max_steps=6000",
            f'--env_kwargs={{"lengths": [{length}]}}',
        )
        for length in (2, 3, 4)
    }
    for length, command in commands.items():
        assert "Warning" not in command.finish().err
        assert {r["mean_return"] for r in records(tmp_path / f"run{length}", "executor")} == {
            length
        }


def test_a_kill_during_a_checkpoint_loses_only_that_one(start, tmp_path):
    folder, reached = tmp_path / "run" / "checkpoints", 0
    for _ in range(2):
        run = Run(start, tmp_path, "inline", "--width=4e6", "--checkpoint_seconds=0")
        run.command.wait_for(
            lambda floor=reached + 1: any(int(path.name) > floor for path in folder.glob("0*"))
        )
        while not (folder / ".partial" / "state.safetensors").exists():
            pass
        run.command.end()
        last = CheckpointFolder(folder).latest()
        assert last.read("state")["ticks"][-1] == last.info["counts"]["trainer_steps"] > reached
        assert "damaged" not in run.command.err
        reached = last.info["counts"]["trainer_steps"]


def _keep_full_until_a_checkpoint_fails(run, filler):
    """Filling once is not enough: a checkpoint that has just been written frees an older one."""
    shown = len(run.command.err)

    def fill():
        with pytest.raises(OSError, match="No space"), filler.open("ab") as file:
            file.write(bytes(2**23))

    run.command.wait_for(
        lambda: fill() or "Could not write a checkpoint" in run.command.err[shown:]
    )
    fill()


def test_a_full_disk_warns_and_keeps_the_checkpoint_before(launcher, start, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=4m none "$0" && exec "$@"',
        str(disk),
    ]
    if (
        not shutil.which("unshare")
        or subprocess.run([*mount, "true"], capture_output=True).returncode
    ):
        pytest.skip("no rights to mount a small disk")
    with subprocess.Popen([*mount, "sleep", "600"]) as holder:
        try:
            inside = Path(f"/proc/{holder.pid}/root{disk}")
            eventually(lambda: shutil.disk_usage(inside).total < 2**23)
            run = Run(
                start,
                tmp_path,
                launcher,
                "--width=5e4",  # Far more than the room that small files leave when they go.
                name="disk/run",
                prefix=["nsenter", f"--target={holder.pid}", "--mount"],
            )
            run.dir = inside / "run"

            def checkpoint_names():
                return {path.name for path in (run.dir / "checkpoints").glob("0*")}

            run.wait_for_progress()
            eventually(checkpoint_names)
            _keep_full_until_a_checkpoint_fails(run, inside / "filler")
            assert CheckpointFolder(run.dir / "checkpoints").latest().read("state")["ticks"][0] > 0
            (inside / "filler").unlink()
            before = checkpoint_names()
            run.command.wait_for(lambda: checkpoint_names() - before)
            _keep_full_until_a_checkpoint_fails(run, inside / "filler")
            run.command.process.terminate()
            assert "Could not write the last checkpoint" in run.command.finish(1).err
        finally:
            holder.kill()


def test_a_strangers_arrays_run_no_code(start, tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    train(toy_experiment(tmp_path / "run", max_steps=100))
    entry = CheckpointFolder(tmp_path / "run" / "checkpoints").latest()
    data = pickle.dumps(Payload())
    for part in entry.checksums:
        (entry.path / f"{part}.safetensors").write_bytes(data)
    content = {
        "info": entry.info,
        "checksums": dict.fromkeys(entry.checksums, hashlib.sha256(data).hexdigest()),
    }
    (entry.path / "checkpoint.json").write_text(
        json.dumps(content | {"sha256": checkpoints._digest(content)})
    )
    for command in ("train", "evaluate"):
        assert "Cannot read the arrays" in start(command, "--run_dir=run").finish(1).err
    assert not (tmp_path / "ran").exists()
