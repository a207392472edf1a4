import runpy

import numpy as np
from mpe2 import simple_spread_v3
from numpy.testing import assert_allclose
from support import ROOT


def test_the_environment_of_make_run_is_simple_spread():
    ours = runpy.run_path(str(ROOT / "launch" / "spread.py"))["Spread"]()
    theirs, chance, collisions = simple_spread_v3.parallel_env(), np.random.default_rng(0), 0
    for seed in range(8):
        ours.reset()
        theirs.reset(seed=seed)
        world = theirs.unwrapped.world
        ours.positions = np.array([[agent.state.p_pos for agent in world.agents]])
        ours.landmarks = np.array([[mark.state.p_pos for mark in world.landmarks]])
        while theirs.agents:
            actions = chance.integers(5, size=(3, 1))
            seen, rewards, *_ = theirs.step(dict(zip(theirs.agents, actions[:, 0], strict=True)))
            observation, reward, _, is_over, info = ours.step(tuple(actions))
            assert is_over[0] == (not theirs.agents)
            last = info["final_obs"][0] if is_over[0] else np.concatenate(observation)
            assert_allclose(last, list(seen.values()), atol=1e-5)
            assert_allclose(reward[0], list(rewards.values()), atol=1e-5)
            collisions += np.ptp(reward) > 0
    assert collisions
