"""What a run keeps of its policies and its replay, over kills and resumes."""

import json
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from jax_toys import Walk
from support import toy_experiment

from mava_like import Counter, Experiment, load_policy, train
from mava_like.errors import FatalError
from mava_like.nodes.checkpointer import Checkpointer
from mava_like.nodes.metrics import Metrics
from mava_like.runs.checkpoints import POLICY, REPLAY, CheckpointFolder

WEIGHTS = {"weights": np.zeros(1)}


class Attempt:
    """A launch's checkpointer, with one trainer step for every ten steps. To drop it is to kill it."""

    def __init__(self, run_dir, **settings):
        config = {"format_version": 4, "env": "x", "system_config": {}, "changes": [], **settings}
        (run_dir / "config.json").write_text(json.dumps(config))
        self.counter = Counter()
        self.node = Checkpointer(
            run_dir / "checkpoints", self.counter, Metrics(run_dir), keep=1, snapshot_interval=100
        )

    def reach(self, steps, score, is_saved=False):
        more = steps - self.counter.get_counts()["executor_steps"]
        counts = self.counter.increment(executor_steps=more, trainer_steps=more // 10)
        self.node.keep_snapshot(WEIGHTS, counts)
        self.node.offer_best(WEIGHTS, counts, score)
        if is_saved:
            self.node.save(WEIGHTS, WEIGHTS, counts["trainer_steps"])
        return self


def names(run_dir, pattern):
    return sorted(path.name for path in (run_dir / "checkpoints").glob(pattern))


def best_return(run_dir):
    return CheckpointFolder(run_dir / "checkpoints").best().info["mean_return"]


def test_a_start_after_a_kill_before_any_checkpoint_has_none_of_the_old_snapshots(tmp_path):
    train(toy_experiment(tmp_path, max_steps=500, snapshot_interval=200))
    for entry in tmp_path.glob("checkpoints/0*"):
        shutil.rmtree(entry)
    train(toy_experiment(tmp_path, max_steps=300, snapshot_interval=300, seed=1))
    assert names(tmp_path, "step-*") == ["step-300"]
    assert names(tmp_path, "set-aside-*step*") == ["set-aside-1-step-200", "set-aside-1-step-400"]


@pytest.mark.parametrize(("change", "best"), [({"max_steps": 900}, 9), ({"seed": 1}, 2)])
def test_a_best_from_lost_steps_stays_only_under_the_same_settings(change, best, tmp_path):
    Attempt(tmp_path, seed=0).reach(100, 1).reach(200, 2, is_saved=True).reach(300, 5).reach(400, 9)
    Attempt(tmp_path, **{"seed": 0} | change)
    assert names(tmp_path, "step-*") == ["step-100", "step-200"]
    assert best_return(tmp_path) == best


def test_a_return_to_the_first_settings_drops_the_best_of_the_attempt_between(tmp_path):
    Attempt(tmp_path, seed=0).reach(200, 2, is_saved=True).reach(300, 1)
    Attempt(tmp_path, seed=1).reach(300, 9)
    last = Attempt(tmp_path, seed=0)
    assert best_return(tmp_path) == 2
    last.reach(300, 3, is_saved=True)
    assert (best_return(tmp_path), len(names(tmp_path, "best-*"))) == (3, 1)
    assert names(tmp_path, "set-aside-*") == [
        "set-aside-1-step-300",
        "set-aside-2-best-000002",
        "set-aside-2-step-300",
    ]


def test_a_checkpoint_fills_in_a_snapshot_only_until_the_next_weights_come(tmp_path):
    attempt, folder = Attempt(tmp_path), CheckpointFolder(tmp_path / "checkpoints")
    counts = attempt.counter.increment(executor_steps=120)
    attempt.node.save(WEIGHTS, WEIGHTS, 0)
    assert folder.named("step-100").read(POLICY)["weights"] == 0
    attempt.node.keep_snapshot({"weights": np.ones(1)}, counts | {"trainer_steps": 1})
    assert folder.named("step-100").read(POLICY)["weights"] == 1


def test_no_best_is_infinite(tmp_path):
    info = {"counts": {"trainer_steps": 0}, "mean_return": np.inf}  # As format 3 could have it.
    CheckpointFolder(tmp_path / "checkpoints").write_best(WEIGHTS, info)
    attempt = Attempt(tmp_path).reach(100, 1)
    with pytest.raises(FatalError, match="mean_return became NaN or infinite"):
        attempt.reach(200, np.inf)
    assert best_return(tmp_path) == 1


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def modes(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {("replay" in path.name, stat.S_IMODE(path.stat().st_mode)) for path in files}


@pytest.mark.parametrize("settings", [{}, {"env": Walk}], ids=["executors", "compiled"])
def test_only_saved_replay_is_private_and_a_copy_without_it_works(
    settings, tmp_path, usual_umask, messages
):
    saving = {"system_config": {"kind": "uniform"}, "checkpoint_replay": True, "max_steps": 200}
    train(toy_experiment(run_dir := tmp_path / "run", **saving, **settings))
    assert modes(run_dir / "checkpoints") == {(True, 0o600), (False, 0o644)}

    copy = shutil.copytree(run_dir, tmp_path / "copy", ignore=shutil.ignore_patterns("*replay*"))
    assert load_policy(copy).counts["executor_steps"] >= 200
    train(Experiment.from_run(copy, max_steps=300, **settings))
    assert "so it is refilled" in messages.text and "damaged" not in messages.text


def test_replay_is_private_on_its_way_and_in_an_earlier_format(tmp_path, usual_umask):
    folder = CheckpointFolder(tmp_path / "checkpoints")
    folder.write_ahead(f"{REPLAY}-00000", WEIGHTS)
    assert modes(tmp_path) == {(True, 0o600)}
    info = {"counts": {"executor_steps": 1, "trainer_steps": 1}}
    folder.write([(f"{REPLAY}.red.00000", WEIGHTS)], info, keep=1)
    for path in tmp_path.glob("checkpoints/*/*"):
        path.chmod(0o644)
    Attempt(tmp_path)
    assert modes(tmp_path / "checkpoints") == {(True, 0o600), (False, 0o644)}


_AS_ANOTHER_USER = """
import os, pathlib, sys
from mava_like.runs.checkpoints import CheckpointFolder
os.setgroups([]), os.setgid(65534), os.setuid(65534)
latest = CheckpointFolder(pathlib.Path(sys.argv[1])).latest()
print(*latest.read("policy"), os.access(latest.path, os.W_OK))
(latest.path / "replay-00000.safetensors").read_bytes()
"""


@pytest.mark.skipif(os.getuid() != 0, reason="only root can become another user")
def test_another_user_reads_the_policy_and_not_the_replay(usual_umask):
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        CheckpointFolder(Path(name)).write([(POLICY, WEIGHTS), ("replay-00000", WEIGHTS)], {}, 1)
        command = [sys.executable, "-c", _AS_ANOTHER_USER, name]
        result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout == "weights False\n"
    assert "PermissionError" in result.stderr


def test_a_real_resume_keeps_the_best_of_lost_steps_until_a_setting_changes(tmp_path):
    train(toy_experiment(tmp_path, max_steps=200))
    for change, set_aside in [({}, 0), ({}, 0), ({"seed": 1}, 1)]:
        train(Experiment.from_run(tmp_path, max_steps=400, **change))
        assert len(names(tmp_path, "set-aside-*-best-*")) == set_aside
        shutil.rmtree(max(tmp_path.glob("checkpoints/0*")))  # As a kill would have left the folder.
