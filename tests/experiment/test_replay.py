"""Runs with `--replay_shards`, and with replay that is saved."""

import collections

import games
import pytest
from cases import Beacon, stacked_beacon
from jax_toys import Blind, Reel, Walk
from support import (
    TOYS,
    LonePlan,
    checked_policy_lags,
    needs,
    records,
    saved_sequences,
    status,
    toy_experiment,
)
from toys import Relay

from mava_like import Experiment, UsageError, build_program, train
from mava_like.envs.adapters import open_environment
from mava_like.envs.stacks import FrameStack, find_stacks
from mava_like.replay import saved
from mava_like.runs.checkpoints import CheckpointFolder

REPLAY = {"kind": "prioritized", "length": 2, "stride": 1, "burn_in": 1, "capacity": 10_000}


def latest(run_dir):
    return CheckpointFolder(run_dir / "checkpoints").latest()


def test_teams_train_from_a_sharded_queue_and_a_sharded_replay(launcher, tmp_path):
    agents = games.Roshambo().possible_agents
    teams = {
        name: {"agents": [agent], "system": f"{TOYS}:Ticker", "config": {"kind": kind}}
        for name, agent, kind in zip("ab", agents, ("queue", "prioritized"), strict=True)
    }
    # One process of Reverb takes seconds to start, and these would be four.
    teams["a"] = (
        teams["a"] if launcher != "launchpad" else {"agents": [agents[0]], "policy": "random"}
    )
    settings = {
        "replay_shards": 2,
        "num_executors": 1,
        "max_steps": 1000,
        "checkpoint_replay": True,
    }
    env = f"{games.__file__}:Roshambo"
    result = train(
        Experiment(env=env, teams=teams, launcher=launcher, run_dir=tmp_path, **settings)
    )
    assert result.state == "finished" and not any(x.restarts for x in result.nodes.values())
    sizes = [result.nodes[f"replay/b/{shard}"].values["size"] for shard in range(2)]
    assert min(sizes) > 20 and "replay/b" not in result.nodes
    assert len(saved_sequences(tmp_path, "b")) == sum(sizes)
    state = latest(tmp_path).read("state")
    assert state["b/ticks"].item() * 8 == pytest.approx(sum(sizes), abs=48)  # One sample an insert.
    assert launcher == "launchpad" or state["a/ticks"].item() > 10


def test_on_policy_shards_give_fresh_batches_and_repeat_exactly(tmp_path):
    for name in ("one", "two"):
        train(toy_experiment(tmp_path / name, replay_shards=3, num_executors=1, max_steps=1000))
    lags = checked_policy_lags(tmp_path / "one")
    assert len(lags) > 10 and max(lags) == 0
    one, two = ([x["loss"] for x in records(tmp_path / name, "trainer")] for name in ("one", "two"))
    assert one == two


def test_shards_take_turn_based_games_and_central_inference(tmp_path):
    config = {"kind": "uniform", "length": 2, "stride": 1}
    settings = {"replay_shards": 3, "num_executors": 2, "inference": "central", "max_steps": 600}
    result = train(toy_experiment(tmp_path, env=Relay, system_config=config, **settings))
    sizes = [result.nodes[f"replay/{shard}"].values["size"] for shard in range(3)]
    assert min(sizes) > 100
    assert status(tmp_path)["counts"]["trainer_steps"] * 8 == pytest.approx(sum(sizes), abs=48)


@pytest.mark.slow
def test_saved_replay_is_restored_to_any_placement_and_any_number_of_shards(
    tmp_path, monkeypatch, messages
):
    monkeypatch.setattr(saved, "PART_BYTES", 2**15)
    settings = {"system_config": REPLAY, "checkpoint_replay": True, "replay_shards": 2}
    train(toy_experiment(tmp_path, env="jax_toys:Reel", max_steps=300, **settings))
    items, files = saved_sequences(tmp_path), list(latest(tmp_path).path.glob("replay*"))
    assert len(items) > 250 and len(files) > 2
    assert sum(x.stat().st_size for x in files) < sum(map(len, items)) / 5
    for shards, executors, envs in (1, 0, 8), (1, 0, 4), (3, 1, 4):
        steps = status(tmp_path)["counts"]["executor_steps"]
        changes = {"replay_shards": shards, "num_executors": executors, "envs_per_executor": envs}
        result = train(Experiment.from_run(tmp_path, max_steps=steps + 1, **changes))
        before, items = items, saved_sequences(tmp_path)
        assert not collections.Counter(before) - collections.Counter(items)
        assert len(items) < len(before) + 70
    assert min(result.nodes[f"replay/{n}"].values["size"] for n in range(3)) >= len(before) // 3
    assert "does not fit" not in messages.text and not list(tmp_path.glob("checkpoints/.*"))

    longer = {"max_steps": steps + 100, "system_config": {"length": 3}}
    train(Experiment.from_run(tmp_path, **longer))
    assert messages.text.count("does not fit") == 1 and len(saved_sequences(tmp_path)) < 200


@pytest.mark.parametrize(
    ("env", "stacks"),
    [
        (stacked_beacon, [FrameStack("agent", 0, 256, 2, 3)]),
        (lambda: Reel(axis=-1), [FrameStack("agent", 0, 256, 4, 1)]),
        (Beacon, []),
        (Blind, []),
    ],
)
def test_stacks_are_told_from_other_arrays(env, stacks):
    assert list(find_stacks(open_environment(env))) == stacks


def test_a_million_atari_frames_take_about_8_gb(monkeypatch):
    needs("ale_py")
    monkeypatch.setattr("mava_like.host.machine.memory_bytes", lambda: 16 * 10**9)
    plan = LonePlan(Experiment("madqn", "ALE/Pong-v5", system_config={"replay_size": 10**6}))
    assert 84 * 84 * 10**6 < plan.replay_bytes < 8.3 * 10**9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": Walk, "num_executors": 0}, "needs executors"),
        ({"num_executors": 1, "envs_per_executor": 1}, "an environment of its own"),
    ],
)
def test_shards_that_could_not_work_are_refused(settings, message, tmp_path):
    with pytest.raises(UsageError, match=f"--replay_shards=2.* {message}"):
        build_program(toy_experiment(tmp_path, replay_shards=2, **settings))


def test_with_shards_an_environment_in_jax_gets_executors_that_call_only_their_own(tmp_path):
    calls = build_program(toy_experiment(tmp_path, env=Walk, replay_shards=2)).check()
    assert {"replay/0", "replay/1"} < set(calls["executor/0"])
    calls = build_program(toy_experiment(tmp_path, replay_shards=2, num_executors=4)).check()
    assert [x for x in calls["executor/2"] if "replay" in x] == ["replay/1"]
