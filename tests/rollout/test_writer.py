"""What an executor writes."""

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TransformObservation
from support import collect
from toys import Clock, Ticker


@pytest.mark.parametrize("kind", ["queue", "uniform"])
@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("truncate", [False, True])
def test_no_transition_spans_two_episodes_in_any_autoreset_mode(mode, kind, truncate):
    def clock(length):  # Copied, because Gymnasium resets before it reads a same-step `final_obs`.
        return TransformObservation(Clock((length, 1), truncate), np.copy, None)

    def vector(num_envs):
        makers = [lambda n=n: clock(3 + n) for n in range(num_envs)]
        return SyncVectorEnv(makers, autoreset_mode=mode)

    config = {"kind": kind, "length": 4, "stride": 2}
    _, _, batch = collect(Ticker, vector, 40, num_envs=3, system_config=config)
    episode, step, tag = np.moveaxis(batch.observation["agent"].features[:, :, 0], -1, 0)
    valid = batch.valid
    np.testing.assert_array_equal(episode[:, 1:][valid], episode[:, :-1][valid])
    np.testing.assert_array_equal(step[:, 1:][valid], step[:, :-1][valid] + 1)
    np.testing.assert_array_equal(batch.reward["agent"][..., 0], valid)
    np.testing.assert_array_equal(batch.carry[valid[:, 0]], step[:, 0][valid[:, 0]])
    assert len(np.unique(tag[:, 0])) == 3
    short_episodes = valid & (episode[:, :-1] % 2 == 1)
    assert short_episodes.any()
    assert (batch.discount["agent"][..., 0][short_episodes] == truncate).all()
    assert (batch.observation["agent"].present[:, 1:, 0][short_episodes] == truncate).all()


def test_the_batched_cartpole_is_used_and_its_resets_are_no_steps():
    plan, _, batch = collect(Ticker, "CartPole-v1", 64, num_envs=4)
    assert type(plan.environment.make_batch(2)._env).__name__ == "CartPoleVectorEnv"
    ended = batch.valid[:, :-1] & (batch.discount["agent"][:, :-1, 0] == 0)
    assert ended.any()
    np.testing.assert_array_equal(~batch.valid[:, 1:], ended)
