"""`policy.predict` in each form of environment."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import released_run
from toys import Relay

import mava_like
from mava_like import UsageError

BOTH = {"agent_0": 1, "agent_1": 1}


def test_mean_and_std_are_in_the_actions_own_units():
    policy, seen = mava_like.load_policy(released_run("sac")), np.float32([0.6, 0.8, -1])
    found = policy.predict(seen)
    assert_allclose(found["mean"], policy.act(seen), atol=1e-5)
    assert found["mean"].shape == found["std"].shape == (1,)
    sampling = mava_like.load_policy(released_run("sac"), eval_mode="sample")
    assert found["std"] == pytest.approx(np.std([sampling.act(seen) for _ in range(400)]), rel=0.15)
    slope = jax.grad(lambda x: policy.function(policy.params, x)["mean"][0])(seen)
    assert slope.shape == (3,) and np.any(slope != 0)


def test_a_critic_of_the_global_state_needs_that_state():
    policy = mava_like.load_policy(released_run("mappo"))
    assert policy.predict(BOTH)["agent_1"].keys() == {"probabilities"}
    values = [policy.predict(BOTH, state=state)["agent_1"]["value"] for state in np.eye(3)]
    assert values[0] != values[1]


def test_a_mask_leaves_no_probability_to_an_illegal_action():
    policy = mava_like.load_policy(released_run("ppo"))
    found = policy.predict(np.zeros(4, "f"), {"action_mask": np.int8([0, 1])})
    assert found["probabilities"].tolist() == [0, 1]
    with pytest.raises(UsageError, match="the environment has none"):
        policy.predict(np.zeros(4, "f"), state=np.zeros(4))


def test_pqn_has_the_rewards_units_only_where_their_moments_are_saved():
    assert mava_like.load_policy(released_run("pqn")).predict(BOTH)["agent_0"].keys() == {
        "q_values",
        "value",
    }
    best = mava_like.load_policy(released_run("pqn"), "best")
    assert best.predict(BOTH)["agent_0"].keys() == {"normalized_q_values"}


def test_each_team_predicts_with_its_own_system():
    run = released_run("left-and-right")
    whole, left = (mava_like.load_policy(run, team=team).predict(BOTH) for team in (None, "left"))
    assert whole.keys() == BOTH.keys() and len(left) == 1
    jax.tree.map(assert_allclose, left, {agent: whole[agent] for agent in left})


@pytest.mark.slow
def test_in_a_turn_based_game_the_movers_own_memory_counts(tmp_path):
    config = {"hidden_sizes": [4], "recurrent": True, "recurrent_size": 4, "num_epochs": 1}
    config |= {"batch_size": 8, "rollout_length": 4}
    settings = {"launcher": "inline", "run_dir": tmp_path, "max_steps": 30, "eval_episodes": 1}
    mava_like.train(mava_like.Experiment("ppo", Relay, {}, config, **settings))
    policy, seen = mava_like.load_policy(tmp_path, env=Relay), np.float32([3])

    def values():
        return [policy.predict({agent: seen})[agent]["value"] for agent in "ab"]

    before = values()
    policy.act({"b": seen})
    assert np.equal(before, values()).tolist() == [True, False]
