"""Runs with `--opponents`."""

import json

import games
import numpy as np
import pytest
from jax_toys import Duel
from support import TOYS, records
from test_teams import GAME, GAMES, PPO

import mava_like
from mava_like import Experiment, UsageError
from mava_like.cli.policies import evaluate
from mava_like.policies.fixed import parse_opponents
from mava_like.runs.checkpoints import CheckpointFolder


def duel(run_dir, opponents, system=f"{TOYS}:Ticker", env=GAME, **settings):
    settings = {"launcher": "inline", "max_steps": 400, "executor_log_interval": 1} | settings
    return Experiment(system, env, opponents=opponents, run_dir=run_dir, **settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("system", "config"),
    [("ppo", PPO), ("vdn", {"min_replay_size": 100, "hidden_sizes": [8], "learning_rate": 0.01})],
)
def test_against_rock_the_learner_plays_paper_from_both_seats(system, config, tmp_path, capsys):
    settings = {
        "system_config": config,
        "log_info": "threw",
        "best_by": "win_rate/rock",
        "eval_interval": 3000,
    }
    mava_like.train(duel(tmp_path, f"{GAMES}:rock:1,random:0", system, max_steps=3000, **settings))
    final = records(tmp_path, "evaluator")[-1]
    assert (final["win_rate/rock"], final["info/threw"], final["episodes"]) == (1, games.PAPER, 20)
    assert (
        final["win_rate/random"] < 1 and "win_rate/random" not in records(tmp_path, "executor")[-1]
    )
    capsys.readouterr()
    evaluate([f"--run_dir={tmp_path}", f"--opponents={GAMES}:scissors", "--json"])
    shown = json.loads(capsys.readouterr().out)
    assert (shown["win_rate/scissors"], shown["returns"]) == (0, [-3] * 10)


@pytest.mark.slow
@pytest.mark.parametrize("env", [GAME, Duel], ids=["executors", "compiled"])
def test_the_pool_stays_bounded_and_survives_a_resume(env, tmp_path):
    settings = {"pool_size": 3, "env": env, "eval_interval": 10**6}
    mava_like.train(
        duel(
            tmp_path,
            "latest:1,past:2",
            max_steps=5000,
            envs_per_executor=16,
            **settings,
        )
    )

    def held():
        arrays = CheckpointFolder(tmp_path / "checkpoints").latest().read("opponents")
        return {
            int(name.split("/")[0]): x for name, x in arrays.items() if name.endswith("results")
        }

    before = held()
    assert len(before) == 3 and min(before) == 0 and before[0][1] > 0
    mava_like.train(Experiment.from_run(tmp_path, max_steps=9000, launcher="inline"))
    after = held()
    assert len(after) == 3 and min(after) == 0 and sorted(after)[1] in before and max(after) > 5000
    assert {"win_rate/latest", "win_rate/past"} < set(records(tmp_path, "executor")[-1])
    for fields in (
        records(tmp_path, "evaluator")[-1],
        mava_like.load_policy(tmp_path).evaluate(8).metrics,
    ):
        each = [fields[f"win_rate/past/{age}"] for age in ("oldest", "middle", "newest")]
        assert fields["win_rate"] == fields["win_rate/past"] == pytest.approx(np.mean(each))


@pytest.mark.slow
@pytest.mark.parametrize("has_script", [False, True])
def test_a_game_in_jax_takes_every_kind_of_opponent(has_script, tmp_path):
    mava_like.train(duel(tmp_path / "first", "past", env=Duel, snapshot_interval=100))
    listed = {
        "latest": 1,
        "past": 1,
        "random": 1,
        **({games.first_legal: 1} if has_script else {}),
        f"{tmp_path}/first:step-100": 1,
    }
    result = mava_like.train(duel(tmp_path / "second", listed, env=Duel, max_steps=1500))
    assert ("executor/0" in result.nodes) == has_script
    fixed = {"win_rate/random", "win_rate/first:step-100", *["win_rate/first_legal"] * has_script}
    met = {
        name
        for record in records(tmp_path / "second", "executor")
        for name in record
        if "win_rate/" in name
    }
    assert met == fixed | {"win_rate/latest", "win_rate/past"}
    assert fixed < set(records(tmp_path / "second", "evaluator")[-1])
    mava_like.build_program(Experiment.from_run(tmp_path / "second", max_steps=9999))


def test_a_number_after_a_run_is_its_checkpoint_if_it_has_one(tmp_path):
    (tmp_path / "checkpoints" / "000003").mkdir(parents=True)
    listed = parse_opponents(
        f" Latest : 0.5, {tmp_path}:000003, {tmp_path}:3,{tmp_path}:best:2,a.py:past"
    )
    assert [(each.label, each.share) for each in listed] == [
        ("latest", 0.5),
        (f"{tmp_path.name}:000003", 1),
        (tmp_path.name, 3),
        (f"{tmp_path.name}:best", 2),
        ("past-5", 1),
    ]


@pytest.mark.parametrize(
    ("opponents", "settings", "message"),
    [
        ("lastest:1", {}, "--opponents: .*Did you mean latest"),
        ("past:half", {}, "must be a number"),
        ("past:-1", {}, "0 or more"),
        ("past:0", {}, "above 0"),
        ("past,past:2", {}, "twice"),
        (f"{GAMES}:lizard", {}, "outside its space"),
        (f"{GAMES}:rok", {}, "Did you mean rock"),
        ("past", {"env": "CartPole-v1"}, "two alike sides"),
        ("past", {"env": "mpe2.simple_tag_v3"}, "use --teams"),
        ("past", {"best_by": "win_rate/random"}, "--best_by is one of"),
        (games.first_legal, {"env": Duel, "num_executors": 0}, "a script in Python"),
    ],
)
def test_a_mistake_is_refused(opponents, settings, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        mava_like.build_program(duel(tmp_path, opponents, **settings))
