"""Population-based training, mapped and over processes."""

import dataclasses
import itertools
import json

import numpy as np
import pytest
from support import records, status
from test_mapped import DIAL

import mava_like
from mava_like import Experiment, UsageError
from mava_like.cli.sweeping import sweep
from mava_like.report.comparison import compare
from mava_like.runs.study import Study
from mava_like.studies import population
from mava_like.studies.space import Choices, Range

SPACE = {"rate": "log:1e-5:1e-2"}


def changes_of(run_dir):
    return json.loads((run_dir / "config.json").read_text())["changes"]


def assert_whole(run_dir):
    updates = [record["trainer_steps"] for record in records(run_dir, "trainer")]
    assert updates == list(range(1, len(updates) + 1))
    assert [record.get("final") for record in records(run_dir, "evaluator")].count(True) == 1


def test_the_worst_take_over_from_the_best_even_if_the_sweep_dies_meanwhile(tmp_path, monkeypatch):
    def dying(*arguments):
        take_over(*arguments)
        raise KeyboardInterrupt

    take_over, study = population.take_over, tmp_path / "study"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(population, "take_over", dying)
        mava_like.sweep(DIAL, study, pbt=SPACE, population=4, pbt_interval=200, parallel=1)
    first = {name: entry.params["rate"] for name, entry in Study.read(study).runs.items()}
    assert {status(study / name)["state"] for name in first} == {"paused"}
    assert sweep([f"--study_dir={study}", "--vectorize=4", "--parallel=1"]) == 0

    worst, best = (study / pick(first, key=first.get) for pick in (min, max))
    change = changes_of(worst)[0]
    old, new = change["settings"]["system_config.rate"].values()
    assert (change["taken_from"], old) == (best.name, first[worst.name])
    assert 1 / 1.51 < new / first[best.name] < 1.51 and 200 <= change["executor_steps"] < 230
    own, donor = (records(run, "trainer")[change["trainer_steps"] - 1 :] for run in (worst, best))
    assert own[0]["own"] != own[1]["own"] == donor[0]["own"]
    assert own[1]["dial"] == pytest.approx(donor[0]["dial"] + new)
    assert sum(len(changes_of(study / name)) for name in first) == 2
    for name in first:
        assert_whole(study / name)
        # No pause cuts an episode, and an environment spends one step on each reset.
        counts = status(study / name)["counts"]
        assert counts["executor_episodes"] == counts["executor_steps"] // 4 // 7 * 4

    compared = compare([study])
    assert compared.methods == [f"dials.py:Dial, member={index}" for index in range(4)]
    course = next(run.course for run in compared.runs if run.path == worst)
    assert course["rate"][:2] == [(0, old), (change["executor_steps"], new)]
    assert "rate" in mava_like.report(study, tmp_path / "a.svg", figure="settings").read_text()
    assert 'id="courses"' in mava_like.report(study, tmp_path / "a.html").read_text()
    with pytest.raises(UsageError, match="--population was 4 and is now 5"):
        sweep([f"--study_dir={study}", "--population=5"])


@pytest.mark.slow
def test_a_member_that_diverges_is_replaced_and_keeps_its_replay_otherwise(tmp_path, monkeypatch):
    monkeypatch.setattr(Choices, "near", lambda self, value, random: value)
    experiment = dataclasses.replace(DIAL, system_config={"kind": "uniform"})
    options = {"population": 2, "pbt_interval": 300, "parallel": 1}
    result = mava_like.sweep(experiment, tmp_path, pbt={"rate": [0.001, 2.0]}, **options)
    assert result.exit_code == 0 and result.best == {"rate": 0.001}
    healthy, revived = sorted(result.runs, key=lambda run: len(changes_of(run)))
    assert changes_of(revived)[0]["taken_from"] == healthy.name
    assert records(revived, "trainer")[0]["dial"] > 0.005
    assert list((healthy / "checkpoints").glob("*/replay-*"))
    assert_whole(healthy)


@pytest.mark.slow
def test_members_in_python_have_a_process_each(tmp_path):
    config = {"batch_size": 64, "rollout_length": 8, "hidden_sizes": [4], "num_epochs": 1}
    experiment = Experiment(env="Pendulum-v1", system_config=config, max_steps=400, eval_episodes=1)
    options = {"population": 2, "pbt_interval": 200}
    result = mava_like.sweep(
        experiment, tmp_path, pbt={"learning_rate": "log:1e-4:1e-2"}, **options
    )
    assert result.exit_code == 0 and sum(len(changes_of(run)) for run in result.runs) == 1
    for run in result.runs:
        assert_whole(run)


def test_changed_values_stay_in_their_range_and_move():
    random = np.random.default_rng(0)
    for is_log, is_whole in itertools.product([False, True], repeat=2):
        each = Range(1, 9, is_log, is_whole)
        values = [each.near(each.at(share), random) for share in np.linspace(0, 0.999, 50)]
        assert min(values) >= 1 and max(values) <= 9
        assert all(type(value) is (int if is_whole else float) for value in values)
        assert {np.sign(each.near(4, random) - 4) for _ in range(30)} == {-1, 1}


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({}, {"pbt": {"width": [1, 2]}}, "'width' cannot change in a run"),
        ({}, {"pbt": {"env_kwargs.size": [1, 2]}}, "settings of a system"),
        ({}, {"pbt": {"rat": "log:1:2"}}, "Did you mean rate"),
        ({}, {"pbt": {"rate": "log:0:2"}}, "--pbt: 'rate' needs 0 < LOW"),
        ({}, {"pbt": SPACE, "population": 1}, "at least 2"),
        ({}, {"pbt": SPACE, "grid": {"start": [1]}}, "takes no --search or --grid"),
        ({}, {"population": 4}, "needs --pbt"),
        ({"max_seconds": 9}, {"pbt": SPACE}, "ends only at --max_steps"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(settings, options, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        mava_like.sweep(dataclasses.replace(DIAL, **settings), tmp_path / "study", **options)
    assert not list(tmp_path.iterdir())
