"""A researcher's own network, schedules and metric, in whole runs."""

import dataclasses
import json
import shutil

import gymnasium
import jax.numpy as jnp
import numpy as np
import papers
import pytest
from jax_toys import Walk
from papers import Doors
from support import TOYS, records
from toys import Ticker, TickerConfig

import mava_like
from mava_like import Experiment, UsageError
from mava_like.cli.policies import evaluate

PAPERS = papers.__file__
SMALL = {"batch_size": 32, "rollout_length": 8, "num_epochs": 1, "hidden_sizes": [8]}


def doors(run_dir, system="ppo", **settings):
    base = {"env": f"{PAPERS}:Doors", "launcher": "inline", "max_steps": 200, "run_dir": run_dir}
    return Experiment(system, **base | settings)


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["sighted", "blind"])
@pytest.mark.parametrize("system", ["ppo", "qmix", "sac"])
@pytest.mark.usefixtures("optimised")
def test_an_encoder_learns_only_if_it_sees_the_cue(system, encoder, tmp_path):
    config = {
        "ppo": {
            "batch_size": 256,
            "rollout_length": 8,
            "minibatch_size": 64,
            "learning_rate": 3e-3,
        },
        "qmix": {"min_replay_size": 200, "samples_per_insert": 16, "batch_size": 64},
        "sac": {
            "min_replay_size": 200,
            "samples_per_insert": 16,
            "hidden_sizes": [64],
            "batch_size": 64,
        },
    }[system] | {"discount": 0.0, "learning_rate": 3e-3}
    settings = {"env_kwargs": {"continuous": system == "sac"}, "eval_interval": 10**6}
    encoder_flag = f"{PAPERS}:{encoder}"
    mava_like.train(
        doors(
            tmp_path, system, system_config=config, encoder=encoder_flag, max_steps=6000, **settings
        )
    )
    share = mava_like.load_policy(tmp_path).evaluate(200).mean_return / 2
    assert share > 0.95 if encoder == "sighted" else share < 0.6


@pytest.mark.slow
def test_all_choices_work_together_and_after_a_resume(tmp_path, capsys):
    own = tmp_path / "mine" / "own_network.py"
    own.parent.mkdir()
    shutil.copy(PAPERS, own)
    run_dir, config = tmp_path / "run", SMALL | {"learning_rate": "linear:1e-2:0:800"}
    settings = {
        "encoder": f"{own}:sighted",
        "env_schedule": {"rounds": "linear:2:6:400"},
        "eval_env_kwargs": {"rounds": 7},
        "log_info": "won:sum,round:max",
        "best_by": "-info/won",
        "snapshot_interval": 300,
        "executor_log_interval": 1,
        "num_executors": 1,
    }
    first = doors(run_dir, system_config=config, max_steps=400, **settings)
    mava_like.train(first)
    result = mava_like.train(Experiment.from_run(run_dir, launcher="inline", max_steps=900))

    trainer = records(run_dir, "trainer")
    expected = [max(1e-2 * (1 - record["executor_steps"] / 800), 0) for record in trainer]
    assert [record["learning_rate"] for record in trainer] == pytest.approx(expected, abs=1e-3)
    assert trainer[-1]["learning_rate"] == 0
    executor, evaluator = records(run_dir, "executor"), records(run_dir, "evaluator")
    assert [executor[i]["episode_length"] for i in (0, -1)] == [2, 6]
    assert {(record["episode_length"], record["info/round"]) for record in evaluator} == {(7, 7)}
    assert all(record["info/won"] == record["mean_return"] for record in executor + evaluator)
    lowest = min(record["info/won"] for record in evaluator)
    assert result.results["checkpointer"]["best_score"] == lowest
    assert {path.name for path in run_dir.glob("checkpoints/step-*")} == {
        f"step-{n}" for n in (300, 600, 900)
    }
    assert 300 <= mava_like.load_policy(run_dir, "step-300").counts["executor_steps"] < 400

    capsys.readouterr()
    evaluate(
        [f"--run_dir={run_dir}", "--checkpoint=step-600", '--env_kwargs={"rounds": 3}', "--json"]
    )
    shown = json.loads(capsys.readouterr().out)
    assert (shown["info/round"], shown["episode_length"], len(shown["returns"])) == (3, 3, 10)
    assert np.mean(shown["returns"]) == pytest.approx(shown["info/won"])


@dataclasses.dataclass(frozen=True)
class DriftConfig(TickerConfig):
    drift: float = 0.0


class Drifting(Ticker):
    """Shows its own setting, as `act` and `update` each saw it."""

    Config = DriftConfig

    def act(self, params, carry, observation, key, context):
        actions, carry, extras = super().act(params, carry, observation, key, context)
        return actions, carry, extras | {"drift": jnp.full(len(carry), self.config.drift)}

    def update(self, state, batch, key, context):
        state, _, priorities = super().update(state, batch, key, context)
        return state, {"acted": batch.extras["drift"].max(), "seen": self.config.drift}, priorities


@pytest.mark.parametrize("executors", [0, 1])
def test_any_float_of_a_users_system_follows_a_schedule_in_act_and_update(executors, tmp_path):
    settings = {"env": Walk, "num_executors": executors, "max_steps": 600}
    mava_like.train(doors(tmp_path, Drifting, system_config={"drift": "linear:0:-600"}, **settings))
    trainer = records(tmp_path, "trainer")
    steps = [0, *(min(record["executor_steps"], 600) for record in trainer)]
    assert [-record["acted"] for record in trainer] == pytest.approx(steps[:-1])
    assert [-record["seen"] for record in trainer] == pytest.approx(steps[1:]) and len(trainer) > 5
    assert (
        json.loads((tmp_path / "config.json").read_text())["system_config"]["drift"]
        == "linear:0:-600"
    )


class Informative(Walk):
    def step_env(self, key, state, action, params):
        *answer, _ = super().step_env(key, state, action, params)
        return *answer, {"time": answer[1].time, "limit": params.max_steps_in_episode, "note": "x"}


@pytest.mark.slow
@pytest.mark.parametrize("executors", [0, 1])
def test_they_work_on_an_environment_in_jax(executors, tmp_path):
    config = SMALL | {"entropy_cost": "cosine:0.1:0", "clip_epsilon": "linear:0.2:0.1"}
    settings = {
        "env": lambda: Informative(max_steps_in_episode=2),
        "encoder": papers.flat,
        "env_schedule": {"max_steps_in_episode": "linear:2:6:400"},
        "log_info": ("time:mean", "limit"),
        "snapshot_interval": 500,
        "executor_log_interval": 1,
    }
    mava_like.train(
        doors(tmp_path, system_config=config, num_executors=executors, max_steps=800, **settings)
    )
    executor = records(tmp_path, "executor")
    assert [executor[i]["episode_length"] for i in (0, -1)] == [2, 6]
    for record in executor:  # So no limit changed within an episode.
        assert record["info/limit"] == pytest.approx(record["episode_length"])
        assert record["info/time"] == pytest.approx((1 + record["episode_length"]) / 2)
    assert {record["info/limit"] for record in records(tmp_path, "evaluator")} == {2}
    for record in records(tmp_path, "trainer"):
        share = min(record["executor_steps"] / 800, 1)
        assert record["entropy_cost"] == pytest.approx(0.05 * (1 + np.cos(np.pi * share)), abs=1e-6)
        assert record["clip_epsilon"] == pytest.approx(0.2 - 0.1 * share)
    manifest = json.loads((tmp_path / "checkpoints/step-500/checkpoint.json").read_text())
    assert 500 <= manifest["info"]["counts"]["executor_steps"] < 540


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_vector_environments_copies_follow_the_curriculum_one_by_one(mode, tmp_path):
    class Unchecked(Doors):
        def step(self, action):
            self._set = self.rounds, self.prize
            return super().step(action)

    def make(num_envs):
        kind = Unchecked if mode == "SameStep" else Doors  # That has reset before it can be told.
        return gymnasium.vector.SyncVectorEnv([kind] * num_envs, autoreset_mode=mode)

    settings = {"env_schedule": {"prize": "linear:1:3:200"}, "log_info": "stats/prize,round:sum"}
    mava_like.train(
        doors(tmp_path, Ticker, env=make, max_steps=600, executor_log_interval=1, **settings)
    )
    executor = records(tmp_path, "executor")
    assert [executor[i]["info/stats/prize"] for i in (0, -1)] == [1, 3]
    assert {record["info/round"] for record in executor} == {3}


def test_a_key_that_never_comes_is_named_with_those_that_do(tmp_path, messages):
    mava_like.train(doors(tmp_path, Ticker, log_info="wins,won"))
    (warning,) = [
        record.getMessage() for record in messages.records if "--log_info" in record.getMessage()
    ]
    assert "'wins'" in warning and "mood, round, stats/prize, won" in warning
    assert "info/won " in messages.text


def test_the_target_may_be_a_field_on_which_lower_is_better(tmp_path, messages):
    experiment = doors(
        tmp_path, Ticker, best_by="-episode_length", stop_at_return=2, max_steps=10**6
    )
    assert mava_like.train(experiment).reason == "the evaluation's episode_length reached 2"
    mava_like.train(experiment)
    assert "already finished" in messages.text
    higher = dataclasses.replace(experiment, stop_at_return=1, max_steps=1000)
    assert "executor_steps" in mava_like.train(higher).reason


def test_a_policy_samples_only_when_it_is_asked_to(tmp_path):
    mava_like.train(doors(tmp_path, system_config=SMALL, eval_mode="sample"))
    observation, _ = Doors().reset(seed=0)
    for changes, count in (({}, 1), ({"eval_mode": "sample"}, 2)):
        policy = mava_like.load_policy(tmp_path, **changes)
        assert len({int(policy.act(observation)) for _ in range(40)}) == count


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"encoder": "impalla"}, "Did you mean impala"),
        ({"encoder": f"{PAPERS}:per_cell"}, r"return \[rows, width\].*gave \[rows, 5, 5, 2\]"),
        ({"encoder": f"{PAPERS}:misspelt"}, r"papers.py, line \d+: KeyError: 'gird'"),
        ({"encoder": f"{PAPERS}:with_dropout"}, "no random numbers"),
        ({"encoder": "attention"}, r"needs a part that is \[entities, features\]"),
        ({"encoder": "cnn", "env": "CartPole-v1"}, "a grid or a picture"),
        ({"encoder": "cnn", "system": f"{TOYS}:Ticker"}, "do not begin with mava_like.encode"),
        ({"state_encoder": "cnn"}, "no network of the system reads the global state"),
        ({"system_config": {"learning_rate": "linear:1e-3"}}, "linear:FROM:TO"),
        ({"system_config": {"learning_rate": "linear:1e-3:-1"}}, "must not fall below 0"),
        ({"system_config": {"discount": "linear:0.9:2"}}, "must be at most 1"),
        (
            {"system": "madqn", "system_config": {"samples_per_insert": "linear:1:9"}},
            "cannot follow a schedule",
        ),
        (
            {"system_config": {"entropy_cost": "cosine:1:0"}, "max_steps": None, "max_seconds": 9},
            "no end",
        ),
        ({"env_schedule": {"round": "linear:1:9"}}, "no attribute 'round'. Did you mean rounds"),
        ({"env_schedule": {"action_space": "linear:1:9"}}, "not a number"),
        ({"env_schedule": {"rounds": 9}}, "linear:FROM:TO"),
        ({"log_info": "won:total"}, "KEY:sum"),
        ({"log_info": "won,won:sum"}, "twice"),
        ({"log_info": "mood"}, "'mood' must hold numbers"),
        ({"log_info": "stats"}, "one of: stats/prize"),
        ({"best_by": "info/won"}, "Add --log_info=won"),
        ({"best_by": "episode_lenght"}, "Did you mean episode_length"),
        ({"eval_env_kwargs": {"round": 3}}, "--eval_env_kwargs: making the environment"),
        ({"eval_env_kwargs": {"continuous": True}}, "would not fit"),
        (
            {"env": "switch_riddle", "eval_env_kwargs": {"num_agents": 4}},
            "different number of agents",
        ),
        ({"init_from": "nowhere"}, "--init_from: .*nowhere holds no run"),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(settings, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        mava_like.train(doors(tmp_path / "run", **settings))
    assert not (tmp_path / "run").exists()
