"""Defaults that follow from the environment."""

import json
import shutil

import gymnasium
import pytest
from cases import Beacon
from support import FIXTURES

from mava_like import Experiment, train
from mava_like.envs.adapters import open_environment
from mava_like.experiment.plan import make_plan
from mava_like.settings import with_defaults
from mava_like.systems import build_system, find_system
from mava_like.systems.ppo import MAPPO, MAPPOConfig

SPREAD = "mpe2.simple_spread_v3"


def config_of(system, env, kwargs=None, **given):
    return build_system(find_system(system), given, open_environment(env, kwargs).team.spec).config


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
    assert open_environment(env, kwargs).team.spec.time_limit == limit


@pytest.mark.parametrize("system", ["ppo", "mappo", "appo", "happo", "mat", "pqn", "madqn", "qmix"])
def test_a_team_looks_ahead_by_half_of_a_short_episode(system):
    discounts = {
        limit: config_of(system, SPREAD, {"max_cycles": limit}).discount
        for limit in (5, 25, 100, 1000)
    }
    assert discounts == {5: 0.99, 25: 0.92, 100: 0.98, 1000: 0.99}
    assert config_of(system, SPREAD, discount=0.99).discount == 0.99
    assert config_of(system, "CartPole-v1", {"max_episode_steps": 25}).discount == 0.99


def test_choices_get_a_larger_entropy_bonus_than_gaussians():
    assert config_of("ppo", "CartPole-v1").entropy_cost == 0.01
    assert config_of("ppo", "Pendulum-v1").entropy_cost == 0.003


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
        return make_plan(experiment).system.config.entropy_cost

    assert entropy_cost(run_dir) == saved["entropy_cost"] != entropy_cost(tmp_path / "new")
    assert entropy_cost(run_dir, entropy_cost=0.5) == 0.5


def test_each_team_keeps_its_discount_when_its_run_goes_on(tmp_path):
    small = {"hidden_sizes": [4], "rollout_length": 4, "batch_size": 8, "num_epochs": 1}
    teams = {
        "hunters": {"agents": "adversary_*", "system": "ppo", "config": small},
        "prey": {"agents": "agent_*", "policy": "random"},
    }

    def experiment(limit):
        env = {"env": "mpe2.simple_tag_v3", "env_kwargs": {"max_cycles": limit}}
        return Experiment(**env, teams=teams, run_dir=tmp_path, launcher="inline", max_steps=16)

    train(experiment(25))
    assert make_plan(experiment(100)).experiment.teams["hunters"]["config"]["discount"] == 0.92
