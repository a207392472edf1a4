"""Datasets of other programs are read as they are, and unsound ones are refused before the run."""

import json
import shutil

import gymnasium
import numpy as np
import pytest
from support import LonePlan, needs
from toys import Constant

import mava_like
from mava_like import Experiment, UsageError

minari = pytest.importorskip("minari")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def planned(dataset, env="CartPole-v1", system="bc", **settings):
    return LonePlan(Experiment(system, env, dataset=str(dataset), launcher="inline", **settings))


def collected(env, data_format="arrow"):
    """Returns the folder of three episodes that Minari's own collector wrote."""
    collector = minari.DataCollector(env, data_format=data_format, record_infos=True)
    for seed in range(3):
        collector.reset(seed=seed)
        collector.action_space.seed(seed)
        while not any(collector.step(collector.action_space.sample())[2:4]):
            pass
    return collector.create_dataset("made/test-v0").storage.data_path.parent


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "store"))


@pytest.fixture
def poles(tmp_path):
    return mava_like.record("random", tmp_path / "poles", 3, "CartPole-v1").path


def change_metadata(folder, **changes):
    path = folder / "data/metadata.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("data_format", ["arrow", "hdf5"])
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1", "Taxi"])
def test_minaris_own_datasets_are_read_as_they_are(env, data_format):
    needs({"arrow": "pyarrow", "hdf5": "h5py"}[data_format])
    env = next(name for name in gymnasium.registry if name.startswith(env))
    collected(gymnasium.make(env), data_format)
    plan, theirs = planned("minari:made/test-v0", env), minari.load_dataset("made/test-v0")
    (rows,) = plan.recorded["dataset"].values()
    table = rows.table(plan.learner, plan.system.initial_carry(), range(3))
    columns = table.take(table.last[: table.size], table.padded[: table.size])
    batch = plan.learner.layout.batch(columns, np.ones(table.size))
    (reward,), (discount,) = batch.reward.values(), batch.discount.values()
    np.testing.assert_allclose(reward.ravel(), np.concatenate([x.rewards for x in theirs]), 1e-6)
    # Only a termination ends the sum of rewards: a time limit bootstraps.
    np.testing.assert_array_equal(
        ~np.bool_(discount.ravel()), np.hstack([x.terminations for x in theirs])
    )


def test_no_code_that_the_metadata_names_is_run(poles, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    spec = json.loads(gymnasium.spec("CartPole-v1").to_json()) | {"entry_point": "planted:make"}
    change_metadata(poles, env_spec=json.dumps(spec), observation_space=None, env="planted:make")
    assert planned(poles).learner.dataset
    with pytest.raises(UsageError, match=r"needs --env.*planted:make"):
        planned(poles, env=None)
    assert not (tmp_path / "ran").exists()


def test_other_spaces_are_refused_with_both(poles):
    with pytest.raises(UsageError, match=r"(?s)observation is Box.*\(4,\).*environment's.*\(6,\)"):
        planned(poles, "Acrobot-v1")


def test_a_nan_is_refused_with_its_episode_and_field():
    class Spoiled(Constant):
        episode = -1

        def reset(self, seed=None, options=None):
            self.episode += 1
            return super().reset()

        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, np.nan if (self.episode, self._step) == (1, 3) else reward, *rest

    with pytest.raises(UsageError, match=r"Episode 1 .* rewards hold NaN or infinity, at step 2"):
        planned(collected(Spoiled()), Constant)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda x: shutil.rmtree(x / "data/2"), "Episode 2 .* is missing, cut off"),
        (lambda x: next(x.glob("data/1/*.arrow")).write_bytes(b"ARROW1"), "Episode 1 .* cut off"),
        (lambda x: (x / "data/metadata.json").write_text('{"total'), "metadata.json is cut off"),
        (lambda x: change_metadata(x, total_steps=10**4), "metadata says 10,000"),
        (lambda x: change_metadata(x, total_episodes=0, total_steps=0), "is empty"),
        (shutil.rmtree, "There is no dataset"),
    ],
)
def test_a_damaged_dataset_is_refused(damage, message, poles, tmp_path):
    damage(poles)
    with pytest.raises(UsageError, match=f"--dataset: .*{message}"):
        mava_like.train(Experiment("bc", "CartPole-v1", dataset=poles, run_dir=tmp_path / "run"))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"system": "ppo"}, "only from its own newest play. Use bc, implicit_q"),
        ({"max_steps": 5}, "Give --max_updates"),
        ({"num_executors": 1}, "--num_executors would have no effect"),
        ({"opponents": "random"}, "--opponents would have no effect"),
        ({"dataset": None}, "needs --dataset"),
        ({"dataset": None, "demonstrations": True, "system": "pqn"}, "one with replay"),
        ({"demonstrations": True, "demonstration_share": 1e-4}, "is 0 sequences"),
    ],
)
def test_what_cannot_work_with_recorded_data_is_refused(settings, message, poles):
    given = {"system": "bc", "env": "CartPole-v1", "dataset": poles} | settings
    with pytest.raises(UsageError, match=message):
        mava_like.build_program(Experiment(**given | {k: poles for k in given if given[k] is True}))
