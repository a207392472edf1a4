"""Environments that we did not write: each is checked, trained on, played and exported."""

import gymnasium
import numpy as np
import pytest
from support import collect, needs, records
from toys import Ticker

import mava_like
from mava_like.envs.adapters import open_environment
from mava_like.envs.check import examine

HALF_CHEETAH = {"scenario": "HalfCheetah", "agent_conf": "2x3", "max_episode_steps": 20}
# The arguments, the kind, the number of agents, and the module that it needs.
ENVS = {
    "lbforaging:Foraging-8x8-2p-1f-v3": ({}, "tuple", 2, "lbforaging"),
    "rware:rware-tiny-2ag-v2": ({"max_steps": 30}, "tuple", 2, "rware"),
    "pettingzoo.classic.tictactoe_v3": ({}, "turn-based", 2, "pettingzoo"),
    "pettingzoo.classic.connect_four_v3": ({}, "turn-based", 2, "pettingzoo"),
    "pettingzoo.sisl.multiwalker_v9": ({"max_cycles": 10}, "parallel", 3, "Box2D"),
    "gymnasium_robotics.mamujoco_v1": (HALF_CHEETAH, "parallel", 2, "gymnasium_robotics"),
    "vizdoom/basic": ({}, "Gymnasium", 1, "vizdoom"),
    "ALE/Pong-v5": ({"max_num_frames_per_episode": 100}, "batched", 1, "ale_py"),
    "envpool/CartPole-v1": ({}, "batched", 1, "envpool"),
}


@pytest.mark.slow
@pytest.mark.parametrize("env", ENVS)
def test_it_trains_as_it_is(env, tmp_path):
    kwargs, kind, agents, module = ENVS[env]
    needs(module)
    source = open_environment(env, kwargs)
    assert kind in source.api and len(source.team.spec.agents) == agents
    findings = examine(source)
    assert findings.returns and not findings.errors

    config = {"batch_size": 32, "rollout_length": 8, "num_epochs": 1, "hidden_sizes": [8]}
    settings = {"launcher": "inline", "run_dir": tmp_path, "max_steps": 200, "eval_episodes": 2}
    system = "mappo" if agents > 1 else "ppo"
    mava_like.train(mava_like.Experiment(system, env, kwargs, config, **settings))
    assert len(records(tmp_path, "trainer")) >= 3
    assert len(mava_like.load_policy(tmp_path).evaluate(1).agent_returns) == agents


def test_envpool_follows_the_seed_and_its_resets_are_no_steps():
    needs("envpool")
    envs = open_environment("envpool/CartPole-v1").make_batch(2)
    first, again, other = (envs.reset(seed).observation["agent"].features for seed in (1, 1, 5))
    assert (first == again).all() and (first != other).all()
    _, _, batch = collect(Ticker, "envpool/CartPole-v1", 64, num_envs=4)
    ended = batch.valid[:, :-1] & (batch.discount["agent"][:, :-1, 0] == 0)
    assert ended.any()
    np.testing.assert_array_equal(~batch.valid[:, 1:], ended)


def test_health_gathering_is_scored_as_published_and_leaves_no_files(tmp_path, monkeypatch):
    needs("vizdoom")
    monkeypatch.chdir(tmp_path)
    env = open_environment("vizdoom/health_gathering_supreme").make()
    observation, _ = env.reset(seed=0)
    assert (observation.shape, observation.dtype, env.action_space.n) == ((72, 128, 3), np.uint8, 5)
    rewards = set()
    for action in np.random.default_rng(0).choice([1, 3, 3], 600):
        _, reward, terminated, truncated, _ = env.step(action)
        rewards |= set() if terminated else {round(reward, 2)}
        if terminated or truncated:
            env.reset()
    env.close()
    assert rewards == {0.04, 1.04}
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("module", "env", "meant"),
    [("vizdoom", "vizdoom/basik", "basic"), ("ale_py", "ALE/Pung-v5", "pong")],
)
def test_a_misspelt_task_gets_a_suggestion(module, env, meant):
    needs(module)
    with pytest.raises(mava_like.UsageError, match=f"Did you mean {meant}"):
        open_environment(env)


def test_one_agent_with_tuple_spaces_is_no_team():
    class Pair(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Tuple(
            [gymnasium.spaces.Discrete(2)] * 2
        )

        def reset(self, seed=None, options=None):
            return (0, 1), {}

        def step(self, action):
            return action, 1.0, True, False, {}

    assert open_environment(Pair).team.spec.agents == ("agent",)
