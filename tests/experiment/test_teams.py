"""Runs with `--teams`."""

import dataclasses
import json
import os
import signal

import games
import numpy as np
import onnxruntime
import pytest
from jax_toys import BatchedSquad, Duel, Squad
from support import FIXTURES, TOYS, records, saved_sequences, status

import mava_like
from mava_like import Experiment, UsageError
from mava_like.cli.policies import export
from mava_like.envs.adapters import open_environment
from mava_like.graph.render import as_table
from mava_like.runs.checkpoints import CheckpointFolder

GAMES, TICKER = games.__file__, f"{TOYS}:Ticker"
GAME = f"{GAMES}:Roshambo"
PPO = {
    "batch_size": 64,
    "rollout_length": 8,
    "hidden_sizes": [8],
    "learning_rate": 0.01,
    "num_epochs": 2,
}
REPLAYING = {"kind": "uniform"}


def team(agents, system=None, **config):
    return {"agents": agents, "system": system or TICKER, "config": config}


def fixed(agents, policy):
    return {"agents": agents, "policy": policy}


def contest(run_dir, teams, env=GAME, **settings):
    return Experiment(
        env=env, teams=teams, run_dir=run_dir, **{"launcher": "inline", "max_steps": 400} | settings
    )


def ticks(checkpoint, name):
    return checkpoint.read("state")[f"{name}/ticks"].item()


@pytest.mark.slow
@pytest.mark.parametrize("executors", [0, 1])
def test_two_kinds_of_learner_keep_their_own_pace_and_resume_from_one_point(
    executors, tmp_path, messages
):
    env, red, blue = (GAME, "red_*", "blue_0") if executors else (Duel, "player_0", "player_1")
    teams = {"red": team(red), "blue": team([blue], **REPLAYING)}
    settings = {
        "checkpoint_seconds": 0,
        "keep_checkpoints": 99,
        "checkpoint_replay": True,
        "log_interval": 1,
    }
    settings |= {"snapshot_interval": 300, "eval_interval": 300, "num_executors": executors}
    mava_like.train(contest(tmp_path, teams, env, max_steps=1200, **settings))
    held = len(saved_sequences(tmp_path, "blue"))
    result = mava_like.train(Experiment.from_run(tmp_path, max_steps=2400))

    counts, folder = status(tmp_path)["counts"], CheckpointFolder(tmp_path / "checkpoints")
    own = {"trainer/red", "trainer/blue", "replay/red", "replay/blue"} if executors else {"trainer"}
    assert {name for name in result.nodes if name.startswith(("trainer", "replay"))} == own
    assert counts["trainer_steps"] == counts["trainer_steps/red"] + counts["trainer_steps/blue"]
    for name in teams:
        steps = [r["trainer_steps"] for r in records(tmp_path, "trainer") if r["team"] == name]
        assert steps == list(range(1, counts[f"trainer_steps/{name}"] + 1)) and len(steps) > 10
    entries = [folder.named(path.name) for path in tmp_path.glob("checkpoints/0*")]
    assert (
        len(entries) > 5
        and folder.latest().parts("replay.blue.")
        and not folder.latest().parts("replay.red.")
    )
    for entry in entries:
        assert all(
            ticks(entry, name) == entry.info["counts"][f"trainer_steps/{name}"] for name in teams
        )
    evaluator = records(tmp_path, "evaluator")
    assert [r["eval_step"] for r in evaluator if "eval_step" in r][:4] == [0, 300, 600, 900]
    assert all(r["team/red"] == -r["team/blue"] for r in evaluator + records(tmp_path, "executor"))
    assert (
        "does not fit" not in messages.text and len(saved_sequences(tmp_path, "blue")) > 1.5 * held
    )
    assert mava_like.load_policy(tmp_path, "step-900", team="blue").counts["trainer_steps"] > 0


@pytest.mark.slow
def test_a_killed_trainer_heals_with_all_teams(start, tmp_path):
    teams = json.dumps({"red": team("red_*"), "blue": team("blue_*", **REPLAYING)})
    flags = (
        f"--env={GAME}",
        f"--teams={teams}",
        "--run_dir=run",
        "--checkpoint_seconds=0.2",
        "--num_executors=1",
    )
    command, run_dir = start("train", *flags, "--max_steps=1e9"), tmp_path / "run"
    command.wait_for(
        lambda: (
            any(run_dir.glob("checkpoints/0*"))
            and status(run_dir)["counts"].get("trainer_steps/blue")
        )
    )
    os.kill(status(run_dir)["nodes"]["trainer/blue"]["pid"], signal.SIGKILL)
    command.wait_for(lambda: status(run_dir)["nodes"]["trainer/blue"]["restarts"])
    before = status(run_dir)["counts"]
    names = "trainer_steps/red", "trainer_steps/blue"
    command.wait_for(lambda: all(status(run_dir)["counts"][n] > before[n] + 20 for n in names))
    command.process.terminate()
    command.finish(143)
    latest = CheckpointFolder(run_dir / "checkpoints").latest()
    assert [ticks(latest, name) for name in ("red", "blue")] == [
        latest.info["counts"][n] for n in names
    ]


@pytest.mark.slow
def test_a_team_learns_against_a_script_and_is_played_and_exported_alone(tmp_path):
    teams = {"us": team("blue_*", "mappo", **PPO), "them": fixed("red_*", f"{GAMES}:Counting")}
    run_dir, settings = (
        tmp_path / "run",
        {"env_kwargs": {"pairs": 2, "rounds": 2}, "best_by": "team/us"},
    )
    program = mava_like.build_program(
        contest(run_dir, teams, max_steps=2000, eval_interval=2000, **settings)
    )
    assert "us (mappo), them (" in as_table(program) and "trainer/them" not in program.nodes
    mava_like.launch(program)

    policy = mava_like.load_policy(run_dir, "best", team="us")
    assert policy.system.spec.agents == (
        "blue_0",
        "blue_1",
    )  # So its critic and rewards are theirs.
    assert policy.evaluate(4).returns == [2] * 4
    observations, infos = games.Roshambo(pairs=2).reset()
    assert policy.act(observations, infos) == {"blue_0": games.PAPER, "blue_1": games.PAPER}
    everyone = mava_like.load_policy(run_dir).act(observations, infos)
    assert list(everyone.values()) == [games.ROCK] * 2 + [games.PAPER] * 2
    other = mava_like.load_policy(run_dir, team="us", against={"them": games.scissors})
    assert other.evaluate(2).mean_return == -1

    export([f"--run_dir={run_dir}", f"--out={tmp_path}/us.onnx"])
    inputs = {f"observation/{a}": observations[a][None] for a in ("blue_0", "blue_1")}
    assert np.ravel(
        onnxruntime.InferenceSession(tmp_path / "us.onnx").run(None, inputs)
    ).tolist() == [1, 1]

    frozen = {"us": fixed("blue_*", run_dir), "them": team("red_*")}
    mava_like.train(contest(tmp_path / "next", frozen, **settings))
    again = mava_like.load_policy(tmp_path / "next").act(observations, infos)
    assert (again["blue_0"], again["blue_1"]) == (games.PAPER, games.PAPER)
    with pytest.raises(UsageError, match=r"no weights for \['red_0', 'red_1'\]"):
        mava_like.build_program(
            contest(
                tmp_path / "no",
                {"a": fixed("red_*", run_dir), "b": team("blue_*")},
                env_kwargs=settings["env_kwargs"],
            )
        )


@pytest.mark.parametrize("inference", ["local", "central"])
@pytest.mark.parametrize("env", ["pettingzoo.classic.tictactoe_v3", Squad, BatchedSquad])
def test_turn_based_batched_and_compiled_environments_take_teams(env, inference, tmp_path):
    first, *others = open_environment(env).team.agent_spaces
    teams = {"a": team([first]), "b": team(others[:1], **REPLAYING)}
    teams |= {"c": fixed(others[1:], games.first_legal)} if others[1:] else {}
    mava_like.train(contest(tmp_path, teams, env, inference=inference, log_interval=1))
    assert {record["team"] for record in records(tmp_path, "trainer")} == {"a", "b"}
    assert {f"team/{name}" for name in teams} < set(records(tmp_path, "evaluator")[-1])


@pytest.mark.slow
def test_a_team_learns_beside_a_fixed_one_and_meets_opponents_in_the_compiled_loop(tmp_path):
    teams = {"us": team("player_1", "ppo", **PPO), "them": fixed("player_0", "random")}
    first = mava_like.train(contest(tmp_path / "first", teams, Duel, log_interval=1))
    teams = {"a": team("player_0", **REPLAYING), "b": team("player_1")}
    settings = {"opponents": "latest,past,random", "max_steps": 3000, "executor_log_interval": 1000}
    second = mava_like.train(contest(tmp_path / "second", teams, Duel, **settings))
    assert not any(name.startswith("executor") for name in [*first.nodes, *second.nodes])
    assert {record["team"] for record in records(tmp_path / "first", "trainer")} == {"us"}
    # A team's return counts only where the team itself played.
    record = records(tmp_path / "second", "executor")[-1]
    assert record["team/a"] == -record["team/b"] != 0 and 0.3 < record["win_rate/past"] < 0.7
    played = [mava_like.load_policy(tmp_path / "second", team=name).evaluate(4) for name in teams]
    assert [each.mean_return for each in played] == [record["team/a"], record["team/b"]]


@pytest.mark.parametrize(
    ("teams", "settings", "message"),
    [
        ({"a": team("red_*")}, {}, "'blue_0' is in no team"),
        ({"a": team("*"), "b": team("blue_0")}, {}, "'blue_0' is in both 'a' and 'b'"),
        ({"a": team("*"), "b": team("blu_0")}, {}, "no agent. Did you mean blue_0"),
        ({"a/b": team("*")}, {}, "no team's name"),
        ({"a": {"agents": "*", "sytem": "ppo"}}, {}, "Did you mean system"),
        ({"a": {"agents": "*"}}, {}, "either a `system`"),
        ({"a": "ppo"}, {}, "takes an object"),
        ({"a": fixed("*", "random")}, {}, "at least one needs a `system`"),
        ({"a": team("*", "sac")}, {}, "--teams: 'a': sac needs continuous"),
        ({"a": team("*", "ppo", discont=1)}, {}, "--teams: 'a': .*Did you mean discount"),
        ({"a": team("red_*"), "b": fixed("blue_*", "randum")}, {}, "Did you mean random"),
        (
            {"a": team("red_*"), "b": fixed("blue_*", games.lizard)},
            {},
            "lizard failed for 'blue_0'.*outside its space",
        ),
        (
            {"a": team("red_*"), "b": fixed("blue_*", lambda x: 0)},
            {},
            r"function of \(observation, info\)",
        ),
        (
            {"a": team("red_*"), "b": fixed("blue_*", "random")},
            {"opponents": "past"},
            "needs a learner on each side",
        ),
        ({"a": team("*")}, {"system_config": {"discount": 1}}, "--discount would have no effect"),
        ({"a": team("*")}, {"best_by": "team/b"}, "Did you mean team/a"),
    ],
)
def test_a_mistake_is_refused_by_name(teams, settings, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        mava_like.build_program(contest(tmp_path, teams, **settings))


def test_a_resume_may_change_a_teams_rate_but_not_its_agents(tmp_path):
    saved = Experiment.from_run(FIXTURES / "format_2" / "left-and-right")

    def resumed(**changes):
        teams = saved.teams | {"left": saved.teams["left"] | changes}
        return mava_like.build_program(dataclasses.replace(saved, teams=teams, max_steps=10**6))

    resumed(config=saved.teams["left"]["config"] | {"learning_rate": 0.5})
    with pytest.raises(UsageError, match=r"--teams.left.config.activation was elu and is now tanh"):
        resumed(config=saved.teams["left"]["config"] | {"activation": "tanh"})
