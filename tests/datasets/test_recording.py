"""`record` writes what was played, in Minari's format, and never loses what it wrote."""

import json
import re
import signal

import games
import gymnasium
import jax_toys
import numpy as np
import pytest
import toys
import tree
from cases import Beacon, Gallery
from support import TOYS, LonePlan, collect, released_run

import mava_like
from mava_like import Experiment, UsageError
from mava_like.datasets.reading import Dataset
from mava_like.envs.adapters import open_environment

minari = pytest.importorskip("minari")


def opened(folder):
    return minari.MinariDataset(f"{folder}/data")


def test_minari_opens_it_and_the_actions_replay_to_the_same_observations(tmp_path):
    result = mava_like.record(released_run("ppo"), tmp_path, 5, eval_mode="sample")
    dataset, env = opened(tmp_path), gymnasium.make("CartPole-v1").unwrapped
    assert (dataset.total_episodes, dataset.total_steps) == (5, result.steps)
    assert dataset.observation_space == env.observation_space
    for episode in dataset:
        env.reset()
        env.state = episode.observations[0]
        for step, action in enumerate(episode.actions):
            observation, reward, ended, *_ = env.step(action)
            np.testing.assert_allclose(episode.observations[step + 1], observation, atol=1e-3)
            assert (episode.rewards[step], episode.terminations[step]) == (reward, ended)
    metadata = dataset.storage.metadata
    assert metadata["mean_return"] == pytest.approx(result.steps / 5)
    assert metadata["env"] == "CartPole-v1" and "ppo" in metadata["algorithm_name"]


@pytest.mark.parametrize(("kwargs", "is_cut"), [({}, True), ({"falls_at": 3}, False)])
def test_a_time_limit_is_a_truncation(kwargs, is_cut, tmp_path):
    mava_like.record("random", tmp_path, 2, jax_toys.Walk, kwargs)
    for episode in opened(tmp_path):
        np.testing.assert_array_equal(episode.observations[:, 0], range(6 if is_cut else 4))
        assert (episode.truncations.sum(), episode.terminations.sum()) == (is_cut, not is_cut)


def test_pictures_keep_every_bit(tmp_path):
    mava_like.record("random", tmp_path, 1, jax_toys.Reel, {"axis": 2})
    frames = opened(tmp_path)[0].observations
    np.testing.assert_array_equal(frames[1:, ..., :-1], frames[:-1, ..., 1:])
    assert len(np.unique(frames)) > 50


def test_a_team_keeps_its_masks_and_who_was_there(tmp_path):
    mava_like.record("random", tmp_path, 1, toys.Shifts)
    episode = opened(tmp_path)[0]
    for column, (agent, (begin, end)) in enumerate(toys.Shifts.SPANS.items()):
        acted = episode.infos["acted"][1:, column]
        np.testing.assert_array_equal(np.flatnonzero(acted), range(begin, end))
        masks = episode.infos[f"action_mask.{agent}"][:-1]
        assert masks[np.arange(6), episode.actions[agent]][acted].all() and not masks.all()


def test_a_script_is_recorded(tmp_path):
    mava_like.record(games.paper, tmp_path, 2, games.Roshambo)
    assert {int(x) for each in opened(tmp_path) for x in tree.flatten(each.actions)[0]} == {1}


def without_chance(batch):
    """The distinct sequences of a batch, without what the players chose."""
    seen = [
        (x.features * x.present[..., None], x.legal | ~x.present[..., None], x.present)
        for x in batch.observation.values()
    ]
    # `Squad` pays for the action.
    rewards = [x > 0 for x in batch.reward.values()] if batch.state.size else batch.reward
    kept = seen, batch.state, rewards, batch.discount, batch.acted, batch.valid
    rows = [x.reshape(len(x), -1).astype(float) for x in tree.flatten(kept)]
    return np.unique(np.concatenate(rows, axis=1), axis=0)


@pytest.mark.parametrize(
    ("env", "kwargs", "system"),
    [
        (jax_toys.WalkTwin, {}, "madqn"),
        (jax_toys.WalkTwin, {"falls_at": 3}, "madqn"),
        (jax_toys.SquadTwin, {}, "qmix"),
        (jax_toys.DuelTwin, {}, "madqn"),
        (toys.Relay, {}, "madqn"),
        (toys.Relay, {"truncate": True}, "madqn"),
        pytest.param(jax_toys.Squad, {}, "qmix", marks=pytest.mark.slow),
        pytest.param(jax_toys.Duel, {"cut": True}, "madqn", marks=pytest.mark.slow),
    ],
)
def test_a_dataset_gives_the_sequences_that_executors_write(env, kwargs, system, tmp_path):
    config = {"hidden_sizes": [4], "n_step": 3, "recurrent": False}
    settings = {"env_kwargs": kwargs, "system_config": config}
    played = collect(system, env, 60, **settings)[2]
    mava_like.record("random", tmp_path, 3, env, kwargs)
    plan = LonePlan(Experiment(system, env, dataset=str(tmp_path), launcher="inline", **settings))
    (rows,) = plan.recorded["dataset"].values()
    table = rows.table(plan.learner, plan.system.initial_carry(), range(3))
    columns = table.take(table.last[: table.size], table.padded[: table.size])
    recorded = plan.learner.layout.batch(columns, np.ones(table.size))
    np.testing.assert_array_equal(without_chance(recorded), without_chance(played))


@pytest.mark.parametrize(
    ("env", "kwargs"),
    [
        (toys.Shifts, {"continuous": True}),
        (Gallery, {"in_state": True}),
        (Beacon, {}),
        ("Blackjack-v1", {}),
        ("pettingzoo.classic.tictactoe_v3", {}),
    ],
)
def test_what_is_read_is_what_was_played(env, kwargs, tmp_path, monkeypatch):
    from mava_like.datasets.writing import DatasetWriter

    played, add = [], DatasetWriter.add
    monkeypatch.setattr(DatasetWriter, "add", lambda self, x: (played.extend(x), add(self, x)))
    mava_like.record("random", tmp_path, 2, env, kwargs)
    team = open_environment(env, kwargs).team
    read = list(Dataset.open(str(tmp_path)).episodes(range(2), team, team, with_state=True))
    for ours, theirs in zip(read, played, strict=True):
        if team.spec.turn_based:  # The recorder derives the discounts from who left.
            theirs = theirs._replace(discount=ours.discount)
        tree.map_structure(
            lambda x, y: x is y or np.testing.assert_allclose(x, y, atol=1e-6), ours, theirs
        )


def test_it_never_overwrites_and_append_adds_other_episodes(tmp_path):
    mava_like.record("random", tmp_path / "set", 2, "CartPole-v1")
    with pytest.raises(UsageError, match=r"holds a dataset of 2 episodes.*--append"):
        mava_like.record("random", tmp_path / "set", 2, "CartPole-v1")
    with pytest.raises(UsageError, match="holds set"):
        mava_like.record("random", tmp_path, 2, "CartPole-v1")
    with pytest.raises(UsageError, match="not of this environment"):
        mava_like.record("random", tmp_path / "set", 2, "Acrobot-v1", append=True)
    result = mava_like.record("random", tmp_path / "set", 2, "CartPole-v1", append=True)
    firsts = {episode.observations[0].tobytes() for episode in opened(tmp_path / "set")}
    assert result.episodes == len(firsts) == 4
    metadata = json.loads((tmp_path / "set/data/metadata.json").read_text())
    assert [each["episodes"] for each in metadata["recordings"]] == [2, 2]


@pytest.mark.slow
def test_a_kill_leaves_the_finished_episodes_and_append_goes_on(start, tmp_path):
    flags = "record", "random", f"--env={TOYS}:Constant", "--out=set"
    command = start(*flags, "--episodes=100000")
    command.wait_for((tmp_path / "set/data/40").exists)
    command.process.send_signal(signal.SIGKILL)
    command.process.wait()
    before = [len(episode) for episode in opened(tmp_path / "set")]
    assert len(before) >= 16 and set(before) == {5}
    said = start(*flags, "--episodes=3", "--append").finish().err
    assert [len(episode) for episode in opened(tmp_path / "set")] == [5] * (len(before) + 3)
    assert re.search(rf"has {len(before) + 3:,} episodes", said)
