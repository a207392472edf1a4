"""Runs that learn from recorded data."""

import dataclasses

import gymnasium
import jax_toys
import numpy as np
import pytest
from support import LonePlan, records, status
from toys import Constant

import mava_like
from mava_like import Experiment
from mava_like.report.curves import read_recorded
from mava_like.runs.checkpoints import CheckpointFolder

pytest.importorskip("minari")
SMALL = {"hidden_sizes": [16], "batch_size": 32, "learning_rate": 0.01, "updates_per_call": 10}


class Aim(gymnasium.Env):
    """One step, which pays less the further the action is from the side that is shown."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, continuous=False):
        spaces = gymnasium.spaces
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(3, start=-1)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self._side = self.np_random.choice([-1.0, 1.0])
        return np.float32([self._side]), {}

    def step(self, action):
        return np.float32([0]), -abs(self._side - np.sum(action)), True, False, {}


def wrong_side(observation, info):
    return -int(observation[0])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    made = {}

    def data(env, policy="random", episodes=100, **kwargs):
        if (key := (env, policy, episodes, str(kwargs))) not in made:
            made[key] = mava_like.record(
                policy, tmp_path_factory.mktemp("set"), episodes, env, kwargs
            )
        return {"env": env, "env_kwargs": kwargs, "dataset": made[key].path}

    return data


def trained(run_dir, system, config=(), **settings):
    base = {"launcher": "inline", "max_updates": 300, "log_interval": 50, "eval_interval": 10**6}
    experiment = Experiment(system, system_config=SMALL | dict(config), **base | settings)
    mava_like.train(dataclasses.replace(experiment, run_dir=run_dir))
    return records(run_dir, "evaluator")[-1]["mean_return"]


def weights(run_dir):
    return CheckpointFolder(run_dir / "checkpoints").latest().read("state")


def test_bc_copies_even_a_bad_policy_and_counts_only_updates(data, tmp_path):
    assert trained(tmp_path, "bc", **data(Aim, wrong_side, 20), eval_interval=100) == -2
    counts = status(tmp_path)["counts"]
    assert (counts.get("executor_steps", 0), counts["trainer_steps"]) == (0, 300)
    steps = read_recorded(tmp_path).curves["evaluator", "mean_return"].outline[0]
    assert {100, 200, 300} <= set(steps)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("system", "config", "continuous"),
    [
        ("implicit_q", {}, False),
        ("implicit_q", {"inverse_temperature": 3}, True),
        ("maddpg", {"cloning_cost": 0.4}, True),
        ("madqn", {"conservative_cost": 0.1}, False),
    ],
)
def test_it_finds_the_best_actions_in_random_play(system, config, continuous, data, tmp_path):
    assert trained(tmp_path, system, config, **data(Aim, continuous=continuous)) > -0.35


@pytest.mark.slow
def test_the_conservative_cost_keeps_to_the_datas_actions(data, tmp_path):
    """The recorded action is the worst, so any that was never tried looks better."""
    bad = data(Aim, wrong_side, 20)
    assert trained(tmp_path / "plain", "madqn", **bad) > -2
    assert trained(tmp_path / "cql", "madqn", {"conservative_cost": 5}, **bad) == -2


@pytest.mark.slow
def test_a_time_limit_in_the_data_bootstraps(data, tmp_path):
    config = {"discount": 0.9, "target_update_rate": 0.3}
    trained(tmp_path, "implicit_q", config, **data(Constant, episodes=5), max_updates=1000)
    assert records(tmp_path, "trainer")[-1]["q_mean"] == pytest.approx(10, abs=0.3)


def test_windows_hold_a_part_each_and_all_episodes_in_a_pass(data):
    config = {"replay_size": 50, "min_replay_size": 1}
    plan = LonePlan(Experiment("bc", system_config=config, **data(Constant, episodes=40)))
    (rows,) = plan.recorded["dataset"].values()
    assert rows.windows == 4 and plan.learner.dataset.rows <= 240 / 4 + 6
    first, second = (np.hstack([rows.window(4 * n + i, 0) for i in range(4)]) for n in (0, 1))
    assert sorted(first) == sorted(second) == [*range(40)] and list(first) != list(second)


@pytest.mark.slow
def test_a_streamed_run_that_is_resumed_ends_as_one_that_was_not(data, tmp_path):
    config, given = {"replay_size": 25, "min_replay_size": 1}, data(Aim)
    trained(tmp_path / "whole", "implicit_q", config, **given, max_updates=100)
    for updates in 50, 100:
        trained(tmp_path / "parts", "implicit_q", config, **given, max_updates=updates)
    np.testing.assert_equal(weights(tmp_path / "parts"), weights(tmp_path / "whole"))


@pytest.mark.slow
def test_a_run_goes_on_online_from_its_weights(data, tmp_path):
    given = data(Aim, continuous=True)
    offline = trained(tmp_path / "first", "maddpg", {"cloning_cost": 0.4}, **given)
    online = given | {"dataset": None, "max_updates": None, "max_steps": 50}
    assert trained(tmp_path / "next", "maddpg", init_from=tmp_path / "first", **online) == (
        pytest.approx(offline, abs=0.1)
    )


@pytest.mark.slow
@pytest.mark.parametrize("num_executors", [0, 1])
def test_a_share_of_each_batch_comes_from_the_demonstrations(num_executors, data, tmp_path):
    """Demonstrations never end, and each episode of the run's own ends after one step."""

    class Counting(mava_like.systems.MADQN):
        def update(self, state, batch, key, context):
            state, metrics, priorities = super().update(state, batch, key, context)
            (discount,) = batch.discount.values()
            return state, metrics | {"shown": discount[:, 0].mean()}, priorities

    settings = {"env": jax_toys.Walk, "env_kwargs": {"falls_at": 1}, "demonstration_share": 0.25}
    settings |= {"demonstrations": data(jax_toys.Walk, episodes=2)["dataset"], "max_updates": 100}
    config = {"prioritized": True, "min_replay_size": 32}
    trained(tmp_path, Counting, config, num_executors=num_executors, **settings)
    assert {record["shown"] for record in records(tmp_path, "trainer")} == {0.25}


@pytest.mark.slow
def test_mapped_seeds_learn_as_they_would_alone(data, start, tmp_path):
    folder = data(jax_toys.Squad, episodes=5)["dataset"]
    flags = f"--env={jax_toys.__file__}:Squad", f"--dataset={folder}", "--system=implicit_q"
    flags += "--hidden_sizes=8", "--max_updates=20", "--log_interval=10", "--launcher=inline"
    start("sweep", *flags, "--seeds=0,1", "--vectorize=2", "--study_dir=study").finish()
    start("train", *flags, "--seed=1", "--run_dir=alone").finish()
    start("report", "study", "--out=page.html").finish()
    runs = sorted(path.parent for path in tmp_path.glob("study/**/metrics.jsonl"))
    first, second, alone = (
        records(x, "trainer")[-1]["actor_loss"] for x in (*runs, tmp_path / "alone")
    )
    assert first != second == pytest.approx(alone, rel=1e-3)
    assert "Updates" in (tmp_path / "page.html").read_text()
