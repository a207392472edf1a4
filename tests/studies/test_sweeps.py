"""Sweeps with real processes, and the requests that are refused before any starts."""

import json
import signal

import filelock
import pytest
from support import TOY_FLAGS, eventually, records, status, toy_experiment

import mava_like
from mava_like import UsageError
from mava_like.cli.sweeping import sweep
from mava_like.report.comparison import compare
from mava_like.runs.study import Study
from mava_like.studies.capacity import Needs, find_places
from mava_like.studies.combinations import with_values
from mava_like.studies.folder import StudyFolder


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.slow
def test_a_failed_run_stops_no_other_and_alone_is_run_again(tmp_path, messages):
    (faults := tmp_path / "faults").mkdir()
    (faults / "raise").touch()
    study, grid = tmp_path / "my study", {"env_kwargs.faults": [str(faults), None]}
    experiment = toy_experiment(None, max_steps=200, max_restarts=0, launcher="auto")
    result = mava_like.sweep(experiment, study, [3], grid, parallel=1)
    broken, healthy = result.runs
    assert list(result.runs.values()) == ["failed", "finished"] and result.exit_code == 1
    assert healthy.name == "Ticker_Clock_env_kwargs.faults-None_seed-3"
    assert "failed: ZeroDivisionError: the toy broke" in messages.text
    assert "Finished after" in (healthy / "logs" / "launcher.log").read_text()
    assert mava_like.Experiment.from_run(healthy).seed == 3
    assert "the toy broke" in compare([study]).runs[0].error

    before = snapshot(healthy)
    (faults / "raise").unlink()
    assert sweep([f"--study_dir={study}"]) == 0  # The folder knows the rest.
    assert snapshot(healthy) == before and status(broken)["state"] == "finished"
    with pytest.raises(UsageError, match="--max_steps was 200 and is now 400"):
        sweep([f"--study_dir={study}", "--max_steps=400"])
    assert sweep([f"--study_dir={study}", "--seeds=3", '--grid={"env_kwargs.faults": [null]}']) == 0
    assert snapshot(healthy) == before and len(Study.read(study).runs) == 2
    with filelock.FileLock(study / ".lock"), pytest.raises(UsageError, match="another sweep"):
        sweep([f"--study_dir={study}"])


@pytest.mark.slow
def test_ctrl_c_saves_and_a_kill_leaves_no_process_and_both_resume(start, tmp_path):
    lines = *TOY_FLAGS, "--max_steps=1500", "--checkpoint_seconds=0.2", "--study_dir=study"
    (tmp_path / "flags").write_text("\n".join([*lines, '--env_kwargs={"step_seconds": 0.004}']))
    run = tmp_path / "study" / "Ticker_Clock_seed-0"

    def steps():
        return status(run)["counts"].get("executor_steps", 0)

    command = start("sweep", "--flagfile=flags")
    command.wait_for(steps)
    command.process.send_signal(signal.SIGINT)
    assert "1 stopped" in command.finish(130).err and status(run)["state"] == "stopped"

    saved, command = steps(), start("sweep", "--flagfile=flags")
    command.wait_for(lambda: steps() > saved)
    command.process.kill()
    eventually(lambda: not command.processes(), 5)
    assert status(run)["state"] == "running"

    assert sweep([f"--study_dir={tmp_path}/study"]) == 0
    assert f"Resuming from the checkpoint at {saved:,}" in (run / "logs/launcher.log").read_text()
    updates = [record["trainer_steps"] for record in records(run, "trainer")]
    assert updates == list(range(1, len(updates) + 1)) and steps() >= 1500


def test_more_seeds_and_values_add_only_new_runs_however_they_are_spelled(tmp_path):
    def names(key, values, seeds=(0,), **settings):
        base = with_values(toy_experiment(None), settings)
        folder = StudyFolder(tmp_path, base, [key], {})
        with folder.held():
            found = [
                folder.enter(with_values(base, {key: value}), {key: value}, seed)
                for value in values
                for seed in seeds
            ]
            folder.save()
        return [name.removeprefix("Ticker_Clock_") for name in found]

    assert names("width", [1, 2], length=8) == ["width-1_seed-0", "width-2_seed-0"]
    assert names("width", ["2e0"], [0, 1], length="8") == ["width-2_seed-0", "width-2e0_seed-1"]
    assert names("length", [8, 4], width=2) == ["width-2_seed-0", "length-4_seed-0"]
    assert names("kind", ["a/../b", "A b"])[1] == "kind-A-b_seed-0"
    assert len(Study.read(tmp_path).runs) == 6
    # The run took this value as its default, before the grid named it.
    config = {"format_version": 2, "env": "Clock", "system_config": {"stride": 8}}
    (run := tmp_path / "Ticker_Clock_width-1_seed-0").mkdir()
    (run / "config.json").write_text(json.dumps(config))
    assert names("stride", [8, 2], width=1, length=8) == ["width-1_seed-0", "stride-2_seed-0"]


def test_places_follow_the_cores_and_the_memory():
    cores, experiment = mava_like.host.machine.cores(), toy_experiment(None)
    assert len(find_places(Needs(1, 1, 0), None, experiment)) == cores
    assert len(find_places(Needs(1, 2**60, 0), None, experiment)) == 1
    assert len(find_places(Needs(cores + 1, 1, 0), 3, experiment)) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (['--grid={"system": ["ppo", "sac"]}'], 'With system="sac".*needs continuous actions'),
        (['--grid={"env": ["CartPole-v1", "Cartpol-v1"]}'], "Did you mean CartPole-v1"),
        (['--grid={"learning_rat": [1]}'], "Did you mean learning_rate"),
        (['--grid={"discount": [0.9, 2]}'], "With discount=2: --discount must be at most 1"),
        (['--grid={"system": ["ppo", "sac"]}', "--num_epochs=2"], "'num_epochs' for sac"),
        (['--grid={"discount": 0.9}'], "takes a list"),
        (['--grid={"discount": [1], "discount": [0]}'], "comes twice"),
        (['--grid={"seed": [1]}'], "--seeds=0,1,2"),
        (['--grid={"max_steps.x": [1]}'], "no JSON object"),
        (["--grid=[1"], "--grid takes JSON"),
        ([f"--grid={json.dumps({n: list(range(99)) for n in 'abcdef'})}"], "limit is 10,000"),
        (["--seeds=1,1"], "comes twice"),
        (["--seeds=1", "--seed=2"], "not both"),
        (["--run_dir=run"], "names its runs' folders itself"),
        (["--launcher=inline", "--ray_address=auto"], "needs --launcher=ray"),
        (["--trials=3"], "needs --search"),
        (['--search={"discount": "uniform:0:1"}'], "needs --trials"),
        (['--search={"discount": "uniform:0:2"}', "--trials=1"], "must be at most 1"),
        (['--search={"discount": "log:0:1"}', "--trials=1"], "0 < LOW < HIGH"),
        (['--search={"discount": "linear:0:1"}', "--trials=1"], "takes log:LOW:HIGH"),
        (['--search={"discount": [1]}', '--grid={"a": [1]}', "--trials=1"], "takes no --grid"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(arguments, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        sweep([f"--study_dir={tmp_path}/study", "--env=CartPole-v1", *arguments])
    assert not list(tmp_path.iterdir())
