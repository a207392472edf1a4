import json

import cloudpickle
import pytest
from support import TOYS, LonePlan, needs, released_run

from mava_like import Experiment
from mava_like.envs import names
from mava_like.envs.adapters import open_environment
from mava_like.envs.random_play import random_steps
from mava_like.envs.suites.vizdoom import Doom
from mava_like.runs.formats import migrated


@pytest.mark.parametrize(
    "name",
    [
        "CartPole-v1",
        "gymnasium.envs:CartPole-v1",
        f"{TOYS}:Clock",
        "toys:Clock",
        "stateless_cartpole",
        "mava_like.envs.tasks:stateless_cartpole",
    ],
)
def test_each_way_to_name_an_environment(name):
    assert open_environment(name).team.spec.agents == ("agent",)


def test_a_file_named_like_another_module_still_travels(tmp_path):
    (tmp_path / "random.py").write_text(
        "import gymnasium\ndef make(): return gymnasium.make('Pendulum-v1')"
    )
    source = open_environment(f"{tmp_path}/random.py:make")
    assert b"Pendulum-v1" in cloudpickle.dumps(source)


def test_a_class_that_format_1_named_is_found_in_its_new_place():
    config = json.loads((released_run("ppo") / "config.json").read_text())
    env = migrated(config | {"env": "mava_like.envs.doom:Doom"})["env"]
    assert names.factory(env, {}).func is Doom


@pytest.mark.parametrize(
    ("name", "is_turn_based"),
    [("classic/connect_four-v3", True), ("classic/tictactoe", True), ("classic/rps-v2", False)],
)
def test_pettingzoos_ids(name, is_turn_based):
    assert open_environment(name).team.spec.turn_based == is_turn_based


@pytest.mark.slow
def test_atari_by_its_module_and_evaluated_on_the_real_game():
    needs("ale_py")
    aids = {"episodic_life": True, "reward_clipping": True}
    plan = LonePlan(Experiment("ppo", "ale_py:ALE/SpaceInvaders-v5", aids, launcher="inline"))
    assert plan.system.spec == open_environment("ALE/SpaceInvaders-v5").team.spec

    def first_episode(environment):
        rewards = []
        for step in random_steps(environment, 1, 60):
            rewards.append(step.reward["agent"].item())
            if step.last[0]:
                return rewards

    life, game = map(first_episode, (plan.environment, plan.eval_game.environment))
    assert max(life) == 1 and max(game) >= 5 and len(game) > len(life)


def test_only_switches_are_turned_off_for_evaluation():
    given = {"reward_clip": 10, "episodic_life": True, "reward_clipping": None}
    assert names.for_evaluation(given) == given | {"episodic_life": False}


def test_options_of_the_plain_atari_game_still_reach_it():
    needs("ale_py")
    spec = open_environment("ale_py:ALE/Pong-v5", {"obs_type": "ram"}).team.spec
    assert spec.groups["agent"].feature_size == 128
