"""A run knows the user's files by their content, wherever they lie."""

import hashlib
import importlib.metadata
import json
import shutil
import sys
import uuid

import cloudpickle
import pytest
from support import TOYS, records, toy_experiment
from test_teams import GAME

import mava_like
from mava_like import Experiment, UsageError
from mava_like.cli.experiment_flags import read_experiment
from mava_like.cli.policies import evaluate
from mava_like.experiment.plan import as_saved
from mava_like.experiment.planning import make_plan, versions_of
from mava_like.experiment.resume import find_start
from mava_like.experiment.sources import PinnedExperiment
from mava_like.host import references
from mava_like.runs.checkpoints import CheckpointFolder
from mava_like.studies.flag_file import as_flag_file

WAGE = """
from toys import Constant

class Wage(Constant):
    def step(self, action):
        from {rates} import PAY
        observation, _, *others = super().step(action)
        return observation, PAY, *others
"""
BOT = "def bot(observation, info):\n    return {}\n"


def written(folder, text):
    """Each file has a name of its own, since the tests share one Python."""
    folder.mkdir(parents=True, exist_ok=True)
    (path := folder / f"own_{uuid.uuid4().hex[:8]}.py").write_text(text)
    return path


def config(run_dir):
    return json.loads((run_dir / "config.json").read_text())


def retires(run_dir, **changes):
    resumed = Experiment.from_run(run_dir, max_steps=10**4, **changes)
    return find_start(make_plan(resumed)).best_starts_anew


def version(**settings):
    return sorted(versions_of(Experiment(**settings)).values())


@pytest.mark.slow
def test_an_edit_to_an_imported_file_is_kept_listed_and_retires_the_best(tmp_path):
    rates, run = written(tmp_path, "PAY = 100\n"), tmp_path / "run"
    env = written(tmp_path, WAGE.format(rates=rates.stem))
    mava_like.train(toy_experiment(run, env=f"{env}:Wage", max_steps=100))
    first = config(run)["sources"]["env"]
    assert first["files"].keys() == {env.name, rates.name, "toys.py"}
    assert first["files"][rates.name] == hashlib.sha256(b"PAY = 100\n").hexdigest()
    assert first["packages"]["gymnasium"] == importlib.metadata.version("gymnasium")

    rates.write_bytes(b"\xef\xbb\xbfPAY = 100\r\n")
    assert not retires(run)
    rates.write_text("PAY = 1.0\n")
    result = mava_like.train(Experiment.from_run(run, max_steps=300))
    assert result.results["checkpointer"]["best_return"] == 5
    assert (
        CheckpointFolder(run / "checkpoints").named("former-best-000001").info["mean_return"] == 500
    )
    second, (change,) = config(run)["sources"]["env"], config(run)["changes"]
    assert change["settings"]["sources.env"] == {"from": first["version"], "to": second["version"]}
    assert (run / "sources").stat().st_mode & 0o077 == 0
    copies = [(run / each["copy"] / rates.name).read_text() for each in (first, second)]
    assert copies == ["PAY = 100\n", "PAY = 1.0\n"]


@pytest.mark.parametrize("part", ["system", "opponents", "teams"])
def test_a_move_keeps_the_best_and_an_edit_retires_it(part, tmp_path):
    def settings(path):
        learner = {"agents": "red_*", "system": f"{TOYS}:Ticker"}
        return {
            "system": {"system": f"{path}:Ticker"},
            "opponents": {"opponents": f"latest,{path}:bot"},
            "teams": {"teams": {"a": learner, "b": {"agents": "blue_*", "policy": f"{path}:bot"}}},
        }[part]

    old, run = (
        written(tmp_path / "old", "from toys import Ticker\n" + BOT.format(0)),
        tmp_path / "run",
    )
    mava_like.train(toy_experiment(run, env=GAME, max_steps=100, **settings(old)))
    new = written(tmp_path / "new", old.read_text())
    old.unlink()
    assert not retires(run, **settings(new))
    (edited := new.with_name(old.name)).write_text(new.read_text().replace("return 0", "return 1"))
    assert retires(run, **settings(edited))


@pytest.mark.slow
def test_odd_folders_train_resume_and_evaluate_and_a_saved_opponent_is_its_weights(
    tmp_path, monkeypatch, capsys
):
    bot = written(tmp_path / "a,b", BOT.format(0))
    monkeypatch.chdir(bot.parent)
    mava_like.train(toy_experiment("T17:05:34", env=GAME, max_steps=100))
    settings = {"opponents": f"{bot.name}:bot,T17:05:34", "init_from": "T17:05:34"}
    experiment = toy_experiment(run := tmp_path / "run", env=GAME, max_steps=100, **settings)
    mava_like.train(experiment)
    (tmp_path / "flags").write_text(as_flag_file(experiment))
    rival = {"run": str(bot.parent / "T17:05:34"), "checkpoint": "latest"}
    listed = [{"policy": f"{bot}:bot", "share": 1}, {"policy": rival, "share": 1}]
    assert (config(run)["opponents"], config(run)["init_from"]) == (listed, rival)

    monkeypatch.chdir(tmp_path)
    flagged = as_saved(read_experiment(["--flagfile=flags"])[0])
    assert (flagged["opponents"], flagged["init_from"]) == (listed, rival)
    assert as_saved(Experiment(opponents=f"{bot}:bot, {rival['run']}:1"))["opponents"] == listed
    assert read_experiment([f"--sinks=csv,{bot}:bot"])[0].sinks == ("csv", f"{bot}:bot")
    mava_like.train(Experiment.from_run(run, max_steps=300))
    assert {"win_rate/bot", "win_rate/T17:05:34"} < set(records(run, "evaluator")[-1])
    capsys.readouterr()
    evaluate([f"--run_dir={run}", "--json"])
    assert "win_rate/T17:05:34" in json.loads(capsys.readouterr().out)

    shutil.copytree(rival["run"], tmp_path / "moved")
    assert not retires(run, opponents=f"moved:3,{bot}:bot")
    mava_like.train(Experiment.from_run(rival["run"], max_steps=600))
    assert retires(run)

    # As format 3 wrote it.
    joined = {"opponents": f"{bot}:bot:1,{rival['run']}:1", "init_from": rival["run"]}
    old = config(run) | joined | {"format_version": 3, "given": config(run)["given"] | joined}
    del old["sources"]
    (run / "config.json").write_text(json.dumps(old))
    opened = Experiment.from_run(run)
    assert (opened.opponents, opened.init_from) == (listed, rival) and not retires(run)


def test_an_encoder_and_a_suite_have_versions(tmp_path):
    path = written(tmp_path, "def encode(x):\n    return x\n")
    before = version(env="two_step_game", encoder=f"{path}:encode")
    path.write_text("def encode(x):\n    return -x\n")
    assert len(before) == 1 and version(env="two_step_game", encoder=f"{path}:encode") != before
    for env, package in [
        ("CartPole-v1", "gymnasium"),
        ("mpe2.simple_v3", "mpe2"),
        ("pgx/go_9x9", "pgx"),
    ]:
        assert f"{package} {importlib.metadata.version(package)}" in version(env=env)[0]


def test_of_a_launch_script_only_what_the_class_needs_counts(tmp_path):
    def version_of(text):
        path.write_text(text)
        return version(env=f"{path}:Game")

    script = (
        "import mava_like\nWALLS = [1]\nWALLS.append(2)\ndef size(): return len(WALLS)\n"
        "class Game:\n    def reset(self, seed): return size(), seed\n"
        "for seed in range(3):\n    mava_like.train(mava_like.Experiment(env=Game, seed=seed))\n"
    )
    path = written(tmp_path, script)
    assert version_of(script) == version_of(script.replace("range(3)", "range(9)"))
    assert version_of(script) != version_of(script.replace("append(2)", "append(3)"))


def test_a_class_from_a_notebook_has_the_same_version_in_a_runs_process(monkeypatch):
    def typed_in(pay):
        cell = {"__name__": "__main__"}
        exec(
            f"PAY = {pay}\nclass Game:\n    def step(self, a): return PAY * (a in {{'x', 'y'}})",
            cell,
        )
        return cell["Game"]

    monkeypatch.setitem(sys.modules, "__main__", type(sys)("__main__"))
    travelled = cloudpickle.loads(cloudpickle.dumps(typed_in(1)))
    assert version(env=typed_in(1)) == version(env=travelled) != version(env=typed_in(2))


def test_a_sweeps_run_does_not_start_on_other_files_than_the_sweep_saw(tmp_path):
    path = written(tmp_path, "from toys import Clock\n")
    experiment = toy_experiment(None, env=f"{path}:Clock")
    pinned = PinnedExperiment(**vars(experiment), versions=versions_of(experiment))
    path.write_text("from toys import Constant as Clock\n")
    with pytest.raises(UsageError, match="while this run was starting"):
        make_plan(pinned)


def test_too_many_episodes_are_refused():
    with pytest.raises(UsageError, match="--eval_episodes must be at most 1,000,000"):
        read_experiment(["--eval_episodes=1e12"])
    with pytest.raises(UsageError, match="--episodes must be at most 1,000,000"):
        evaluate(["--run_dir=any", "--episodes=1e12"])


def test_an_edit_reloads_only_the_files_that_import_it(tmp_path):
    unchanged = written(tmp_path, "from toys import Constant\nclass Kept(Constant): ...\n")
    edited = written(tmp_path, f"from {unchanged.stem} import Kept\nPAY = 1\n")
    outer = written(tmp_path, f"from {edited.stem} import Kept, PAY\n")
    kept = references.load(f"{outer}:Kept", "env")
    edited.write_text(edited.read_text().replace("PAY = 1", "PAY = 2"))
    assert references.load(f"{outer}:PAY", "env") == 2
    assert references.spell(kept) == f"{unchanged}:Kept"
