import itertools

import gymnasium
import numpy as np
import pytest

from mava_like.envs.tasks import SwitchRiddle, TwoStepGame, stateless_cartpole, stateless_pendulum


def test_stateless_cartpole_hides_both_velocities():
    full, _ = gymnasium.make("CartPole-v1").reset(seed=1)
    np.testing.assert_array_equal(stateless_cartpole().reset(seed=1)[0], full[[0, 2]])


def test_two_step_payoffs():
    game, payoffs = TwoStepGame(), []
    for branch, first, second in itertools.product((0, 1), repeat=3):
        game.reset()
        game.step({"agent_0": branch, "agent_1": 0})
        payoffs.append(game.step({"agent_0": first, "agent_1": second})[1]["agent_1"])
    assert payoffs == [7, 7, 7, 7, 0, 1, 1, 8]


def test_an_oracle_scores_540_of_729_on_the_riddle():
    riddle, total = SwitchRiddle(), 0
    riddle.reset(seed=0)
    for _ in range(5000):
        seen, visitors, days = riddle.reset()[0], set(), 0
        while riddle.agents:
            visitors |= {agent for agent in seen if seen[agent]["in_room"]}
            seen, rewards, *_ = riddle.step(dict.fromkeys(seen, int(len(visitors) == 3)))
            days += 1
        assert rewards["prisoner_0"] == 1 or days == 6
        total += rewards["prisoner_0"]
    assert total / 5000 == pytest.approx(540 / 729, abs=0.02)


def test_stateless_pendulum_hides_the_velocity():
    full, _ = gymnasium.make("Pendulum-v1").reset(seed=1)
    np.testing.assert_array_equal(stateless_pendulum().reset(seed=1)[0], full[:2])
