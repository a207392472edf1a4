"""A study whose files are edited or cut off, or whose disk is full."""

import itertools
import json
import threading

import pytest
from support import ROOT, eventually, toy_experiment
from test_sweeps import snapshot

import mava_like
from mava_like import Experiment, UsageError
from mava_like.cli.sweeping import sweep
from mava_like.report.comparison import compare
from mava_like.studies.combinations import saved_value, with_values
from mava_like.studies.folder import StudyFolder

WAGE = """
from toys import Constant

class Wage(Constant):
    def step(self, action):
        observation, _, *others = super().step(action)
        return observation, {}, *others
"""


def cut_off(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def when_begun(run_dir, action):
    thread = threading.Thread(
        target=lambda: eventually((run_dir / "config.json").exists) and action()
    )
    thread.start()
    return thread


@pytest.fixture(autouse=True)
def toys_for_the_runs(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests")


@pytest.mark.slow
def test_a_file_that_is_edited_between_seeds_is_mixed_only_when_asked_for(tmp_path, messages):
    (env := tmp_path / "edited_wage.py").write_text(WAGE.format(100))
    experiment, study = toy_experiment(None, env=f"{env}:Wage", max_steps=50), tmp_path / "study"
    editor = when_begun(study / "Ticker_Wage_seed-0", lambda: env.write_text(WAGE.format(1.8)))
    result = mava_like.sweep(experiment, study, [0, 1], parallel=1)
    editor.join()
    assert (list(result.runs.values()), result.exit_code) == (["finished", "waiting"], 1)
    assert "--mix_sources" in messages.text
    with pytest.raises(UsageError, match=r"edited_wage.py:Wage was version .* --mix_sources"):
        sweep([f"--study_dir={study}"])
    assert sweep([f"--study_dir={study}", "--mix_sources"]) == 0
    compared = compare([study])
    assert [each.scores.round().tolist() for each in compared.ranking] == [[500], [9]]
    assert len(compared.tasks) == 2


@pytest.mark.slow
def test_a_full_disk_and_cut_off_files_train_nothing_twice(tmp_path, messages):
    experiment = toy_experiment(None, max_steps=50)
    run, temporary = tmp_path / "Ticker_Clock_seed-0", tmp_path / ".study.json.tmp"
    filler = when_begun(run, lambda: temporary.symlink_to("/dev/full"))
    result = mava_like.sweep(experiment, tmp_path, [0, 1], parallel=1)
    filler.join()
    assert (list(result.runs.values()), result.exit_code) == (["finished", "waiting"], 1)
    assert "No space left on device. Make room" in messages.text

    assert sweep([f"--study_dir={tmp_path}", "--seeds=0"]) == 0
    whole = (run / "config.json").read_bytes()
    for path in tmp_path / "study.json", run / "config.json", run / "status.json":
        cut_off(path)
    before = snapshot(run)
    assert sweep([f"--study_dir={tmp_path}"]) == 0 and snapshot(run) == before
    assert len(compare([tmp_path]).ranking[0].scores) == 1

    (run / ".config.json.spare").unlink()
    assert len(compare([tmp_path]).ranking[0].scores) == 1
    with pytest.raises(UsageError, match=r"cut off or damaged\. Restore it"):
        Experiment.from_run(run)

    (run / "config.json").write_bytes(whole)
    (run / "status.json").write_text('{"state": "finished", "counts": {}, "nodes": []}')
    (tmp_path / ".study.json.spare").unlink()
    cut_off(tmp_path / "study.json")
    with pytest.raises(UsageError, match="Remove that file"):
        sweep([f"--study_dir={tmp_path}"])
    (tmp_path / "study.json").unlink()
    before = snapshot(run)
    assert mava_like.sweep(experiment, tmp_path, [0]).runs == {run: "finished"}
    assert snapshot(run) == before


def test_a_study_of_version_1_keeps_its_runs_and_a_grid_holds_from_anywhere(tmp_path, monkeypatch):
    (rival := tmp_path / "a,b" / "T17:05:34").mkdir(parents=True)
    monkeypatch.chdir(rival.parent)
    assert saved_value("opponents", "latest:2,b.py:bot,T17:05:34") == [
        {"policy": "latest", "share": 2},
        {"policy": f"{rival.parent}/b.py:bot", "share": 1},
        {"policy": {"run": str(rival), "checkpoint": "latest"}, "share": 1},
    ]
    settings = {"env": "Game", "opponents": f"latest:2,{rival.parent}/b.py:bot:1,{rival}:1"}
    runs = {"old": {"seed": 0, "settings": settings}}
    content = {"study_version": 1, "settings": settings, "varied": [], "options": {}, "runs": runs}
    (tmp_path / "study.json").write_text(json.dumps(content))
    base = with_values(Experiment(env="Game", opponents="latest:2,b.py:bot,T17:05:34"), {})
    assert StudyFolder(tmp_path, base, [], {}).enter(base, {}, 0) == "old"


@pytest.mark.parametrize(
    "options",
    [{"seeds": itertools.count()}, {"seeds": range(10**30)}, {"grid": {"discount": range(10**30)}}],
)
def test_endless_seeds_and_grids_are_refused(options, tmp_path):
    with pytest.raises(UsageError, match="10,000"):
        mava_like.sweep(toy_experiment(None), tmp_path, **options)
