"""A run folder tells which settings made which steps."""

import errno
import fcntl
import json

import pytest
from cases import Beacon
from support import records, status, toy_experiment

from mava_like import Experiment, UsageError, build_program, launch, load_policy, train
from mava_like.cli.experiment_flags import read_experiment
from mava_like.experiment.planning import make_plan
from mava_like.report.folders import find_runs
from mava_like.runs import history
from mava_like.runs.checkpoints import CheckpointFolder


def config(run_dir):
    return json.loads((run_dir / "config.json").read_text())


def contents(run_dir):
    return {path: path.read_bytes() for path in run_dir.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "end", [{"max_steps": 200}, {"limits": {"trainer_steps": 2}}, {"stop_at_return": 5}], ids=str
)
def test_a_finished_run_writes_nothing(end, tmp_path, messages):
    first = train(toy_experiment(tmp_path, **end))
    before = contents(tmp_path)
    again = train(Experiment.from_run(tmp_path, seed=7, system_config={"min_size": 3}))
    assert contents(tmp_path) == before
    assert (again.state, again.exit_code) == ("finished", 0)
    assert again.results["checkpointer"] == first.results["checkpointer"]
    assert again.nodes["counter"].values["counts"] == status(tmp_path)["counts"]
    assert "already finished" in messages.text and "--seed was 0 and is now 7" in messages.text


def test_a_launch_that_takes_no_step_leaves_the_settings(tmp_path):
    train(toy_experiment(tmp_path, max_steps=200))
    (tmp_path / "status.json").unlink()  # As if it had been killed just after its last checkpoint.
    before = config(tmp_path)
    train(Experiment.from_run(tmp_path, seed=7))
    assert config(tmp_path) == before and status(tmp_path)["state"] == "finished"


def test_each_change_is_listed_with_its_step_and_given_settings_stand_apart(tmp_path):
    train(toy_experiment(tmp_path, max_steps=200, system_config={"stride": 4}))
    counts = status(tmp_path)["counts"]
    train(Experiment.from_run(tmp_path, max_steps=400, system_config={"min_size": 3}))
    saved = config(tmp_path)
    assert saved["changes"] == [
        {
            "executor_steps": counts["executor_steps"],
            "trainer_steps": counts["trainer_steps"],
            "settings": {
                "max_steps": {"from": 200, "to": 400},
                "system_config.min_size": {"from": 8, "to": 3},
            },
        }
    ]
    assert saved["given"].keys() == {"system", "env", "system_config", "launcher", "max_steps"}
    assert saved["given"]["system_config"] == {"stride": 4, "min_size": 3}
    (run,) = find_runs([tmp_path])
    assert run.settings[f"min_size before step {counts['executor_steps']:,}"] == 8


def test_the_settings_of_a_launch_that_left_no_checkpoint_drop_out():
    at = {"executor_steps": 100, "trainer_steps": 4}
    lost = at | {"settings": {"seed": {"from": 0, "to": 1}}}
    saved = {"seed": 1, "system_config": {}, "teams": {}, "changes": [lost]}
    assert history.changes_with(saved, saved | {"seed": 0}, at) == []
    (change,) = history.changes_with(saved, saved | {"seed": 2}, at)
    assert change["settings"] == {"seed": {"from": 0, "to": 2}}
    assert history.changes_with(saved, saved, at | {"executor_steps": 150}) == [lost]


def test_what_the_user_did_not_set_is_derived_again(tmp_path):
    train(toy_experiment(tmp_path, limits={"trainer_steps": 1}))

    def resolved(*flags):
        return make_plan(read_experiment([f"--run_dir={tmp_path}", *flags])[0]).experiment

    assert config(tmp_path)["envs_per_executor"] == 8
    assert resolved("--num_executors=4").envs_per_executor == 2
    assert resolved("--num_executors=4", "--envs_per_executor=8").envs_per_executor == 8
    # As a run with no limit leaves it.
    saved = config(tmp_path) | {"limits": {}, "max_steps": 1_000_000}
    (tmp_path / "config.json").write_text(json.dumps(saved))
    assert resolved().max_steps == 1_000_000
    assert resolved("--max_seconds=60").max_steps is None


def test_the_best_starts_anew_when_the_evaluation_changes(tmp_path):
    settings = {"env": Beacon, "env_kwargs": {"pay": 100}, "eval_interval": 100}
    old_best = train(toy_experiment(tmp_path, max_steps=200, **settings)).results["checkpointer"]
    result = train(Experiment.from_run(tmp_path, max_steps=400, env_kwargs={"pay": 1}))
    best = CheckpointFolder(tmp_path / "checkpoints").best().info["mean_return"]
    assert best == result.results["checkpointer"]["best_return"] <= 3
    assert best in [record["mean_return"] for record in records(tmp_path, "evaluator")]
    former = CheckpointFolder(tmp_path / "checkpoints").named("former-best-000001")
    assert former.info["mean_return"] == old_best["best_return"] > 3
    assert load_policy(tmp_path, "former-best-000001").counts == former.info["counts"]
    with pytest.raises(UsageError, match=r"one of latest, best, 0.*former-best-000001"):
        load_policy(tmp_path, "../elsewhere")


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOTSUP])
def test_a_file_system_without_locks_is_named(number, tmp_path, monkeypatch):
    def refuse(*arguments):
        raise OSError(number, "refused")

    program = build_program(toy_experiment(tmp_path, max_steps=200))
    monkeypatch.setattr(fcntl, "flock", refuse)
    with pytest.raises(UsageError, match="has no locks"):
        launch(program)
