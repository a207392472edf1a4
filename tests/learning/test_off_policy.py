import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

from mava_like.batch import Batch
from mava_like.learning.off_policy import RecurrentReplayConfig, Transitions, sequence_priorities


def transitions(discount, acted, **config):
    discount, acted = np.array([discount], np.float32), np.array([acted], bool)
    valid = acted.any(-1)
    batch = Batch(
        {}, None, {}, {}, {"g": discount}, {"g": acted}, {}, (), valid, None, (), np.ones(1)
    )
    made = Transitions(batch, RecurrentReplayConfig(discount=0.5, **config))
    reward = acted * 2.0 ** np.arange(1, acted.shape[1] + 1)[:, None]
    total, factor = made.sum_rewards(reward, discount)
    return (
        total[0].T.tolist(),
        factor[0].T.tolist(),
        made.later(jnp.arange(acted.shape[1] + 1)[None])[0].tolist(),
    )


def test_n_step_sums():
    # Rewards are 2, 4, 8, so each adds 2 after discounting.
    assert transitions([[1]] * 3, [[1]] * 3, n_step=3) == ([[6]], [[0.125]], [3])
    assert transitions([[1], [0], [0]], [[1], [1], [0]], n_step=3) == ([[4]], [[0]], [2])
    assert transitions([[1], [1], [0]], [[1], [1], [0]], n_step=3) == ([[4]], [[0.25]], [2])


def test_n_step_sums_stop_where_one_agent_is_cut_off_but_not_where_one_terminates():
    acted = [[1, 1], [1, 0], [1, 0]]
    assert transitions([[1, 1], [1, 0], [1, 0]], acted, n_step=3) == (
        [[2], [2]],
        [[0.5], [0.5]],
        [1],
    )
    assert transitions([[1, 0], [1, 0], [1, 0]], acted, n_step=3) == (
        [[6], [2]],
        [[0.125], [0]],
        [3],
    )


def test_recurrent_n_step_sums_skip_the_burn_in_and_shorten_at_the_end():
    config = {"recurrent": True, "burn_in": 1, "sequence_length": 3, "n_step": 2}
    assert transitions([[1]] * 4, [[1]] * 4, **config) == (
        [[8, 16, 16]],
        [[0.25, 0.25, 0.5]],
        [3, 4, 4],
    )


def test_the_burn_in_warms_the_state_but_takes_no_gradient():
    acted = np.ones((1, 4, 1), bool)
    batch = Batch(
        {},
        None,
        {},
        {},
        {"g": acted * 1.0},
        {"g": acted},
        {},
        (),
        acted[..., 0],
        None,
        (),
        np.ones(1),
    )
    made = Transitions(batch, RecurrentReplayConfig(recurrent=True, burn_in=2, sequence_length=2))

    def last_output(inputs):
        running_sum = lambda x, carry: (carry + x.cumsum(1), carry + x.sum(1))  # noqa: E731
        return made.run(running_sum, inputs, jnp.array([10.0]), later=False)[0, -1]

    value, gradient = jax.value_and_grad(last_output)(jnp.ones((1, 5)))
    assert (value, gradient[0].tolist()) == (14, [0, 0, 1, 1, 0])


def test_sequence_priority_mixes_the_largest_and_the_mean_error():
    errors, mask = np.array([[[1.0], [-3.0], [50.0]]]), np.array([[[True], [True], [False]]])
    assert_allclose(sequence_priorities(errors, mask), [0.9 * 3 + 0.1 * 2])


def test_targets_keep_their_period_where_an_int32_would_overflow():
    config, updates, moves = RecurrentReplayConfig(target_update_period=5), np.int32(2**31 - 12), []
    for _ in range(30):
        moves.append(bool(config.move_targets(0.0, 1.0, updates)))
        updates = config.count_update(updates)
    assert np.diff(np.flatnonzero(moves)).tolist() == [5] * 5
