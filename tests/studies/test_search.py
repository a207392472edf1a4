import dataclasses
from pathlib import Path

import pytest
from support import ROOT, status, toy_experiment
from test_sweeps import snapshot

import mava_like
from mava_like import Experiment, UsageError
from mava_like.cli.experiment_flags import read_experiment
from mava_like.studies.combinations import chosen_settings, with_values
from mava_like.studies.flag_file import as_flag_file
from mava_like.studies.space import fitted, read_space

PAYING = f"{Path(__file__).with_name('paying.py')}:Paying"
SEED = 0  # With it, the fourth trial costs more than the median of the first three.


@pytest.mark.slow
def test_a_search_prunes_and_confirms_its_winner_on_fresh_seeds(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests")
    settings = {"log_info": ("cost",), "best_by": "-info/cost", "eval_episodes": 1}
    settings |= {"env_kwargs": {"step_seconds": 0.002}, "max_steps": 640, "eval_interval": 64}
    experiment = toy_experiment(None, env=PAYING, **settings)

    def search(**changes):
        options = {"search": {"env_kwargs.pay": "uniform:1:9"}, "trials": 4, "parallel": 1}
        return mava_like.sweep(
            experiment, tmp_path, finalists=1, fresh_seeds=1, **options | changes
        )

    result = search(seeds=[SEED])
    runs = {path: Experiment.from_run(path) for path in result.runs}
    *trials, confirmation = runs.values()
    assert list(result.runs.values()) == ["finished"] * 3 + ["pruned", "finished"]
    assert status(trials[-1].run_dir)["counts"]["executor_steps"] < 640 and result.exit_code == 0
    cheapest = min(trial.env_kwargs["pay"] for trial in trials)
    assert result.best == {"env_kwargs.pay": cheapest}
    assert (confirmation.env_kwargs["pay"], confirmation.seed) == (cheapest, SEED + 1)
    best, _ = read_experiment([f"--flagfile={tmp_path}/best.flags"])
    assert (best.env_kwargs, best.best_by) == (confirmation.env_kwargs, "-info/cost")

    before = [snapshot(path) for path in runs]
    with (tmp_path / "search.journal").open("a") as journal:
        journal.write('{"op_code": ')
    assert search(seeds=[SEED]) == result
    whole = (tmp_path / "search.journal").read_bytes()
    for size in len(whole) * 9 // 10, len(whole) // 3, 10:
        (tmp_path / "search.journal").write_bytes(whole[:size])
        assert search(seeds=[SEED]) == result
    assert [snapshot(path) for path in runs] == before
    with pytest.raises(UsageError, match="--search was"):
        search(seeds=[SEED], search={"env_kwargs.pay": "uniform:1:2"})


def test_whole_settings_get_whole_numbers():
    space = read_space('{"num_epochs": "log:1:16", "value_cost": "uniform:1:2"}')
    assert [each.is_whole for each in fitted(space, Experiment()).values()] == [True, False]


def test_a_flag_file_gives_the_experiment_back(tmp_path):
    values = {"hidden_sizes": [32, 16], "recurrent": True, "learning_rate": "linear:3e-4:0"}
    values |= {
        "env": " 'odd' \\",
        "env_kwargs": {"text": "a\n--seed=5\u2028"},
        "log_info": "a,b:sum",
    }
    experiment = with_values(Experiment(shared_weights=False), values)
    (tmp_path / "flags").write_text(as_flag_file(experiment, ["one\n--seed=5"]))
    again = with_values(read_experiment([f"--flagfile={tmp_path}/flags"])[0], {})
    assert chosen_settings(again) == chosen_settings(experiment) and again.seed == 0
    for change in {"env": "a\n--seed=5"}, {"env": lambda: 0}, {"env_kwargs": {"a": object()}}:
        with pytest.raises(UsageError, match="cannot hold env"):
            as_flag_file(dataclasses.replace(experiment, **change))
