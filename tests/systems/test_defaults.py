"""Defaults that follow from the environment."""

import json
import shutil

import gymnasium
import numpy as np
import pytest
from built_in import CONTINUOUS, build, planned, spec_of
from cases import Beacon
from pettingzoo.classic.tictactoe.tictactoe import raw_env as TicTacToe
from support import FIXTURES, records

from mava_like import Experiment, train
from mava_like.envs.tasks import _TeamGame
from mava_like.experiment.planning import make_plan
from mava_like.learning.normalizers import Moments
from mava_like.learning.returns import generalized_advantages
from mava_like.settings import with_defaults
from mava_like.systems import BUILT_IN, MAPPO, MAPPOConfig

SPREAD = "mpe2.simple_spread_v3"


def config_of(system, env, **kwargs):
    return build(system, spec_of(env, **kwargs)).config


@pytest.mark.parametrize(
    ("env", "kwargs", "limit"),
    [
        ("CartPole-v1", {}, 500),
        ("CartPole-v1", {"max_episode_steps": 30}, 30),
        (lambda: gymnasium.make_vec("CartPole-v1", 1), {}, 500),
        (lambda: gymnasium.wrappers.TimeLimit(Beacon(), 7), {}, 7),
        (SPREAD, {"max_cycles": 40}, 40),
        ("two_step_game", {}, None),
    ],
)
def test_the_declared_time_limit_is_found(env, kwargs, limit):
    assert spec_of(env, **kwargs).time_limit == limit


@pytest.mark.parametrize("system", BUILT_IN)
def test_no_default_lowers_the_discount_or_bends_the_expected_return(system):
    config = config_of(system, SPREAD, continuous_actions=system in CONTINUOUS)
    assert config.discount >= 0.99
    assert not getattr(config, "rescale_values", False)
    assert getattr(config, "importance_exponent", 1) == 1


class Savers(_TeamGame):
    """Each agent may cash in 1 at the first of 25 steps, or else gets 4 at the last."""

    metadata = {"name": "savers"}  # noqa: RUF012
    max_cycles = 25

    def __init__(self):
        super().__init__(["first", "second"], gymnasium.spaces.Box(0, 1, (3,)))

    def reset(self, seed=None, options=None):
        self._day, self._cashed = 0, dict.fromkeys(self.possible_agents, False)
        return self._begin()

    def step(self, actions):
        self._day += 1
        if self._day == 1:
            self._cashed = {agent: action == 1 for agent, action in actions.items()}
        early, late = float(self._day == 1), 4.0 * (self._day == self.max_cycles)
        seen, _, *rest = self._outcome(0.0, ended=self._day == self.max_cycles)
        return seen, {a: early if cashed else late for a, cashed in self._cashed.items()}, *rest

    def _observe(self):
        time = self._day == 0, self._day / self.max_cycles
        return {agent: np.float32([*time, cashed]) for agent, cashed in self._cashed.items()}


@pytest.mark.slow
@pytest.mark.parametrize("system", ["mappo", "madqn"])
@pytest.mark.usefixtures("optimised")
def test_a_team_waits_for_the_larger_reward(system, tmp_path):
    settings = {"launcher": "inline", "run_dir": tmp_path, "max_steps": 40_000}
    train(Experiment(system, Savers, **settings))
    assert records(tmp_path, "evaluator")[-1]["mean_return"] == 4


def test_ppo_counts_a_rare_large_reward_in_full():
    """One step in 1,000 pays 2,000, which is worth more than the others' loss of 1 each."""
    gae = np.float32([2000] + [-1] * 999 + [0] * 1000)[:, None]
    steps = gae, np.zeros_like(gae), np.ones(gae.shape, bool)
    system = build(MAPPO, spec_of(SPREAD))
    advantage, _, _ = system._advantages(Moments.initial(), np.zeros((2000, 2), "f"), steps)
    assert advantage[:1000].mean() - advantage[1000:].mean() == pytest.approx(1.001 / gae.std())


@pytest.mark.parametrize("normalize_returns", [True, False])
def test_the_critics_noise_moves_no_policy_until_the_first_reward(normalize_returns):
    system = build(MAPPO, spec_of(SPREAD), normalize_returns=normalize_returns)
    noise, ones = np.random.default_rng(0).normal(0, 0.1, (8, 5)).astype("f"), np.ones((8, 4), "f")
    moments, spreads = Moments.initial(), []
    for reward in 0 * ones, 0 * ones, np.eye(8, 4, dtype="f"), 0 * ones:
        before = moments
        advantage, _, moments = system._advantages(before, noise, (reward, ones, ones > 0))
        spreads.append(float(advantage.std()))
    unpaid = 1
    if normalize_returns:  # Then the last batch is measured in the returns' deviation.
        values, config = before.denormalize(noise), system.config
        gae = generalized_advantages(
            reward, config.discount * ones, values, ones > 0, config.gae_lambda
        )
        unpaid = float(gae.std() / moments.deviation)
    assert spreads == pytest.approx([0, 0, 1, unpaid], abs=1e-4)
    assert normalize_returns or (moments.mean, moments.variance) == (0, 1)


@pytest.mark.parametrize("noise_size", [1e-3, 1e-2, 100])
def test_between_rare_rewards_the_critics_noise_is_not_scaled_up(noise_size):
    system = build(MAPPO, spec_of(SPREAD), gae_lambda=0.0, discount=1.0)
    noise = np.random.default_rng(0).normal(0, noise_size, (8, 5)).astype("f")
    ones, earlier = np.ones((8, 4), "f"), Moments(np.float32(1e12), np.float32(0), np.float32(25))
    advantage, _, _ = system._advantages(earlier, noise, (0 * ones, ones, ones > 0))
    assert advantage.std() == pytest.approx(min(np.diff(noise).std(), 1), rel=1e-3)


def test_choices_get_a_larger_entropy_bonus_than_gaussians():
    assert config_of("ppo", "CartPole-v1").entropy_cost == 0.05
    assert config_of("mappo", SPREAD).entropy_cost == 0.01
    assert config_of("ppo", "Pendulum-v1").entropy_cost == 0.003


class LineTogether(TicTacToe):
    """Tic-tac-toe in which a line of either player pays both."""

    def _accumulate_rewards(self):
        self.rewards = {agent: abs(reward) for agent, reward in self.rewards.items()}
        super()._accumulate_rewards()


def test_only_a_game_between_sides_gets_the_entropy_bonus_for_self_play():
    assert config_of("ppo", TicTacToe).entropy_cost == 0.2
    assert config_of("ppo", LineTogether).entropy_cost == 0.01


def test_a_subclass_keeps_the_defaults_of_its_own_config():
    @with_defaults(discount=1.0, entropy_cost=0.0)
    class OwnConfig(MAPPOConfig):
        pass

    class Own(MAPPO):
        Config = OwnConfig

    config = config_of(Own, SPREAD)
    assert (config.discount, config.entropy_cost) == (1, 0)


def test_a_released_program_goes_on_with_the_defaults_that_its_run_began_with(tmp_path):
    run_dir = shutil.copytree(FIXTURES / "format_1" / "ppo", tmp_path / "run")
    saved = json.loads((run_dir / "config.json").read_text())["system_config"]

    def entropy_cost(run_dir, **given):
        experiment = Experiment("ppo", "CartPole-v1", run_dir=run_dir, system_config=given)
        return planned(experiment).config.entropy_cost

    assert entropy_cost(run_dir) == saved["entropy_cost"] != entropy_cost(tmp_path / "new")
    assert entropy_cost(run_dir, entropy_cost=0.5) == 0.5
    assert "normalize_indicators" not in saved
    assert planned(Experiment("ppo", "CartPole-v1", run_dir=run_dir)).config.normalize_indicators


def test_a_run_of_format_3_keeps_the_discount_that_its_time_limit_gave_it(tmp_path):
    run_dir = shutil.copytree(FIXTURES / "format_3" / "madqn", tmp_path / "run")
    saved = json.loads((run_dir / "config.json").read_text())
    saved["system_config"]["discount"] = 0.92
    (run_dir / "config.json").write_text(json.dumps(saved))
    experiment = Experiment("madqn", saved["env"], saved["env_kwargs"], run_dir=run_dir)
    config = planned(experiment).config
    assert (config.discount, config.importance_exponent) == (0.92, 0.4)


@pytest.mark.slow
def test_each_team_of_a_run_of_format_3_keeps_its_discount(tmp_path):
    small = {"hidden_sizes": [4], "rollout_length": 4, "batch_size": 8, "num_epochs": 1}
    teams = {
        "hunters": {"agents": "adversary_*", "system": "ppo", "config": small},
        "prey": {"agents": "agent_*", "policy": "random"},
    }
    settings = {"teams": teams, "run_dir": tmp_path, "launcher": "inline", "max_steps": 16}
    experiment = Experiment(env="mpe2.simple_tag_v3", **settings)
    train(experiment)
    saved = json.loads((tmp_path / "config.json").read_text())
    saved["teams"]["hunters"]["config"]["discount"] = 0.92
    saved |= {"format_version": 3, "first_format": 3}
    (tmp_path / "config.json").write_text(json.dumps(saved))
    assert make_plan(experiment).policy.systems["hunters"].config.discount == 0.92
