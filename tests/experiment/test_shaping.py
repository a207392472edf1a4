"""`--reward_from_info`, and `uniform:` in `--env_schedule`."""

import json

import games
import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from jax_toys import Squad, Walk
from support import collect, records, toy_experiment
from toys import Constant, Relay, Shifts, Ticker

import mava_like
from mava_like import Action, Experiment, UsageError, build_program
from mava_like.envs.adapters import open_environment
from mava_like.envs.curriculum import Uniform
from mava_like.envs.random_play import random_steps
from mava_like.errors import NodeError


class Paid(Ticker):
    """Records the mean reward that it is given."""

    def update(self, state, batch, key, context):
        state, metrics, priorities = super().update(state, batch, key, context)
        paid = sum(jnp.sum(x) for x in batch.reward.values())
        acted = sum(jnp.sum(x) for x in batch.acted.values())
        return state, metrics | {"paid": paid / jnp.maximum(acted, 1)}, priorities


class Tipping(Constant):
    """Pays 1 for each of 5 steps, with a tip in its info. A reset's info is no step's."""

    def __init__(self, tip=10.0):
        super().__init__()
        self.tip = tip

    def reset(self, seed=None, options=None):
        return super().reset()[0], {"tip": 999.0}

    def step(self, action):
        info = {"tip": self.tip, "mood": "calm", "stats": {"step": self._step + 1}}
        return *super().step(action)[:4], info | ({"last": 100} if self._step == 5 else {})


class TippingWalk(Walk):
    def __init__(self):
        super().__init__()
        self.tip = 10.0

    def step_env(self, key, state, action, params):
        return *super().step_env(key, state, action, params)[:4], {"tip": self.tip}


class TippingSquad(Squad):
    def step_env(self, key, state, actions):
        tips = {"scout": 100.0, "tank": 10.0, "medic": 1000.0}
        return *super().step_env(key, state, actions)[:4], {"tip": tips}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "executors"), [("Tipping", 1), ("TippingWalk", 1), ("TippingWalk", 0)]
)
def test_systems_learn_from_a_fading_tip_that_no_record_holds(env, executors, tmp_path):
    settings = {"system": f"{__file__}:Paid", "env": f"{__file__}:{env}", "max_steps": 400}
    settings |= {"num_executors": executors, "executor_log_interval": 1, "log_info": "tip:sum"}
    mava_like.train(
        toy_experiment(tmp_path, reward_from_info={"tip": "linear:1:0:600"}, **settings)
    )
    mava_like.train(Experiment.from_run(tmp_path, launcher="inline", max_steps=1000))
    paid = [record["paid"] for record in records(tmp_path, "trainer")]
    assert (paid[0], paid[-1]) == (11, 1) and paid == sorted(paid, reverse=True)
    assert any(3 < each < 9 for each in paid)
    executor = records(tmp_path, "executor")
    assert executor[0]["reward_weight/tip"] > executor[-1]["reward_weight/tip"] == 0
    scored = executor + records(tmp_path, "evaluator")
    assert {(record["mean_return"], record["info/tip"]) for record in scored} == {(5, 50)}

    mava_like.train(Experiment.from_run(tmp_path, max_steps=1200, reward_from_info={"tip": -2}))
    assert records(tmp_path, "trainer")[-1]["paid"] == -19
    (*_, change) = json.loads((tmp_path / "config.json").read_text())["changes"]
    assert change["settings"]["reward_from_info"]["to"] == {"tip": -2}
    assert not list(tmp_path.glob("checkpoints/former-best*"))


def rewards(env, weights, sequences=2):
    """What is learned from in the first sequences, by group, at the steps in which an agent acts."""
    *_, batch = collect(Ticker, env, sequences, reward_from_info=weights, num_executors=1)
    return {name: np.where(batch.acted[name], x, 0) for name, x in batch.reward.items()}


def test_keys_add_up_and_one_that_does_not_come_adds_nothing():
    (reward,) = rewards(Tipping, {"stats/step": 2, "last": "0.5"}).values()
    assert reward[0, :7, 0].tolist() == [3, 5, 7, 9, 61, 0, 3]


def test_each_agent_gets_its_own_value():
    class TippingShifts(Shifts):
        def step(self, actions):
            *outcome, infos = super().step(actions)
            return *outcome, infos | {"odd": {"tip": 4}}

    by_group = rewards(lambda: TippingShifts(continuous=True), {"tip": 1})
    assert (by_group["odd"].max(), by_group["early"].max()) == (5, 1)


def test_in_turns_a_value_goes_to_the_last_move_as_a_reward_does():
    class TippingRelay(Relay):
        def reset(self, seed=None, options=None):
            super().reset()
            self.infos["b"] = {"tip": 100}

    plain, tipped = (rewards(TippingRelay, {"tip": weight}, 6) for weight in (0, 1))
    gained = tipped["a"] - plain["a"]
    assert set(gained[..., 1].ravel()) == {0, 100} and not gained[..., 0].any()


@pytest.mark.slow
def test_each_team_of_the_compiled_loop_learns_from_its_own_agents_values(tmp_path):
    teams = {name: {"agents": name, "system": Paid} for name in ("scout", "tank")}
    teams["rest"] = {"agents": "medic", "policy": "random"}
    paid = {}
    for weight in 0, 1:
        settings = {"teams": teams, "reward_from_info": {"tip": weight}, "max_steps": 100}
        run_dir = tmp_path / str(weight)
        mava_like.train(
            Experiment(env=TippingSquad, launcher="inline", run_dir=run_dir, **settings)
        )
        paid[weight] = {each["team"]: each["paid"] for each in records(run_dir, "trainer")}
    assert paid[1]["tank"] - paid[0]["tank"] == pytest.approx(10)
    assert paid[1]["scout"] - paid[0]["scout"] >= 100
    returns = [records(tmp_path / name, "evaluator")[-1]["team/tank"] for name in "01"]
    assert returns[0] == returns[1]


class TippingRoshambo(games.Roshambo):
    def step(self, actions):
        *outcome, infos = super().step(actions)
        return *outcome, {agent: {"tip": 100} for agent in infos}


@pytest.mark.slow
def test_an_opponents_value_is_not_learned_from_and_no_win_depends_on_a_tip(
    default_launcher, tmp_path
):
    settings = {"system": f"{__file__}:Paid", "env": f"{__file__}:TippingRoshambo"}
    settings |= {"opponents": "random", "reward_from_info": {"tip": 1}, "max_steps": 1000}
    settings |= {"launcher": default_launcher, "num_executors": 1, "executor_log_interval": 500}
    mava_like.train(toy_experiment(tmp_path, **settings))
    assert all(99 <= record["paid"] <= 101 for record in records(tmp_path, "trainer"))
    last = records(tmp_path, "executor")[-1]
    assert abs(last["mean_return"]) < 1 and 0.3 < last["win_rate"] < 0.7


def test_an_infinite_value_ends_the_run(tmp_path):
    settings = {"env_kwargs": {"tip": np.inf}, "reward_from_info": {"tip": 1}, "max_steps": 100}
    with pytest.raises(NodeError, match="reward holds NaN or infinity"):
        mava_like.train(toy_experiment(tmp_path, env=Tipping, **settings))


class Weighing(Constant):
    """Pays its mass at each of 5 steps."""

    mass = 1

    def step(self, action):
        observation, _, *others = super().step(action)
        return observation, self.mass, *others


class WeighingWalk(Walk):
    mass = 1

    def step_env(self, key, state, action, params):
        observation, state, _, *others = super().step_env(key, state, action, params)
        return observation, state, 1.0 * self.mass, *others


class WeighingHerd(VectorEnv):
    """A batched team whose copies end at different times. The first agent ends before the second."""

    metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP}  # noqa: RUF012
    single_observation_space = spaces.Tuple([spaces.Box(0, 1, (1,))] * 2)
    single_action_space = spaces.Tuple([spaces.Discrete(2)] * 2)
    mass = 1

    def __init__(self, num_envs=1):
        self.num_envs, self._lengths = num_envs, 2 + np.arange(num_envs)

    def reset(self, seed=None, options=None):
        self._time = np.zeros(self.num_envs, int)
        return np.zeros((self.num_envs, 2, 1)), {}

    def step(self, actions):
        self._time = (self._time + 1) % (self._lengths + 1)
        ended = np.stack([self._time == 1, self._time == self._lengths], axis=1)
        reward = np.stack([0 * self._time, self.mass * (self._time > 0)], axis=1)
        return np.zeros((self.num_envs, 2, 1)), reward, ended, None, {}


def in_gymnasiums_vector(num_envs):
    return gymnasium.vector.SyncVectorEnv([Weighing] * num_envs)


def masses(env, low, high):
    """Returns the mass of each episode of each of 4 copies, and checks that none changed in one."""
    environment = open_environment(env, zero_sum=False).following({"mass": Uniform(low, high)})
    episodes = [[set()] for _ in range(4)]
    for step in random_steps(environment, 4, 60, 600):
        (reward,) = step.reward.values()
        for index in np.flatnonzero(step.valid):
            episodes[index][-1].add(reward[index, -1].item())
            episodes[index] += [set()] * bool(step.last[index])
    assert {len(each) for own in episodes for each in own[:-1]} == {1}
    return np.array([[min(each) for each in own[:100]] for own in episodes])


@pytest.mark.parametrize("env", [Weighing, WeighingWalk, WeighingHerd, in_gymnasiums_vector])
def test_each_episode_of_each_copy_draws_anew_and_a_seed_repeats(env):
    drawn = masses(env, 0.5, 1.5)
    assert len(np.unique(drawn)) > 395 and drawn.mean() == pytest.approx(1, abs=0.06)
    assert 0.5 <= drawn.min() < 0.55 and 1.45 < drawn.max() <= 1.5
    np.testing.assert_array_equal(masses(env, 0.5, 1.5), drawn)
    values, counts = np.unique(masses(env, 1, 3), return_counts=True)
    assert values.tolist() == [1, 2, 3] and counts.min() > 105


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "executors"), [("Weighing", 1), ("WeighingWalk", 1), ("WeighingWalk", 0)]
)
def test_a_run_draws_only_in_training_and_resumes(env, executors, tmp_path):
    settings = {"env_schedule": {"mass": "uniform:2:3.5"}, "executor_log_interval": 1}
    settings |= {"env": f"{__file__}:{env}", "num_executors": executors, "max_steps": 300}
    mava_like.train(toy_experiment(tmp_path, **settings))
    mava_like.train(Experiment.from_run(tmp_path, launcher="inline", max_steps=600))
    returns = [record["mean_return"] for record in records(tmp_path, "executor")]
    assert len(set(returns)) == len(returns) > 4 and 10 < min(returns) < max(returns) < 17.5
    assert {record["mean_return"] for record in records(tmp_path, "evaluator")} == {5}


def test_the_batched_cartpole_gives_each_copy_its_own_force():
    envs = open_environment("CartPole-v1").following({"force_mag": Uniform(1, 100)}).make_batch(8)
    envs.reset(0)
    step = envs.step({"agent": Action(np.ones((8, 1, 1), np.int32), np.zeros((8, 1, 0)))})
    assert step.observed.observation["agent"].features[:, 0, 1].std() > 0.2


class ScalarHerd(WeighingHerd):
    def step(self, actions):
        float(self.mass)
        return super().step(actions)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Tipping, {"tips": 1}, "'tips' .* Did you mean tip.* last, mood, stats/step, tip"),
        (TippingWalk, {"tip": 1, "bonus": 1}, "--reward_from_info: 'bonus' .* has held: tip"),
        (Constant, {"tip": 1}, "has held: nothing"),
        (Tipping, {"mood": 1}, "--reward_from_info: The info's 'mood' must hold numbers"),
        (Tipping, {"stats": 1}, "--reward_from_info can name one of: stats/step"),
        (Tipping, {"tip": "nan"}, "'tip' takes a finite number, or a schedule"),
        (Tipping, {"tip": "uniform:0:1"}, "'tip' takes a schedule as linear"),
        (Tipping, {"tip": "linear:1:0"}, "has no end"),
    ],
)
def test_a_wrong_key_or_weight_is_refused(env, settings, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        build_program(toy_experiment(tmp_path, env=env, reward_from_info=settings, max_seconds=9))


@pytest.mark.parametrize(
    ("env", "schedule", "message"),
    [
        (Weighing, {"mass": "uniform:2:1"}, "LOW <= HIGH"),
        (Weighing, {"mass": "uniform:0:inf"}, "uniform:LOW:HIGH"),
        (Weighing, {"mass": "uniform:0:1:500"}, "uniform:LOW:HIGH"),
        (Weighing, {"mas": "uniform:0:1"}, "no attribute 'mas'"),
        (WeighingWalk, {"nan_at": "uniform:50:60"}, "'nan_at' would have no effect"),
        (ScalarHerd, {"mass": "uniform:0:1"}, r"a value for each copy\. In .*shaping.py, line"),
    ],
)
def test_a_range_that_cannot_be_drawn_from_is_refused(env, schedule, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        build_program(toy_experiment(tmp_path, env=env, env_schedule=schedule))
