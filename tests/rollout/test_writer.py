"""What an executor writes."""

import contextlib

import numpy as np
import pytest
import tree
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TransformObservation
from hypothesis import example, given
from hypothesis import strategies as st
from support import collect
from toys import Clock, Ticker

from mava_like.batch import Observation
from mava_like.envs.step import TeamObservation
from mava_like.replay.service import Replay
from mava_like.replay.table import TABLE_KINDS, TableSpec
from mava_like.rollout.layout import SequenceLayout, StepRecord
from mava_like.rollout.writer import SequenceWriter


def row(episode, step, valid):
    """One environment's row. The features and the carry name their place."""
    features = np.array([[[episode + 1, step]]], np.float32)
    seen = TeamObservation(
        {"g": Observation(features, np.ones((1, 1, 2), bool), np.ones((1, 1), bool))},
        np.zeros((1, 0)),
    )
    happened = StepRecord({}, {}, {}, {}, {}, (), np.array([valid]), np.zeros(1, np.int32))
    return seen, happened, np.array([step], np.int32)


@given(
    lengths=st.lists(st.integers(1, 25), min_size=1, max_size=5),
    length=st.integers(1, 12),
    stride=st.integers(1, 12),
    burn_in=st.integers(0, 20),
    block=st.integers(1, 9),
)
@example(lengths=[13, 18, 20, 5], length=20, stride=10, burn_in=20, block=7)
@example(lengths=[13, 18, 20, 5], length=20, stride=20, burn_in=20, block=1)
def test_no_sequence_holds_two_episodes_and_every_step_is_trained_on(
    store, lengths, length, stride, burn_in, block
):
    stride = min(stride, length)
    rows = [row(e, step, step < n) for e, n in enumerate(lengths) for step in range(n + 1)]
    layout = SequenceLayout(
        *tree.map_structure(lambda x: np.asarray(x[0]), rows[0]), burn_in + length
    )
    writer = SequenceWriter(layout, 1, stride, burn_in)
    starts = [(e + 1, step) for e, n in enumerate(lengths) for step in range(0, n, stride)]
    with contextlib.closing(
        Replay(TableSpec(TABLE_KINDS["queue"], layout.item_bytes, 500, len(starts)), 0, store)
    ) as replay:
        for index, each in enumerate(rows, 1):
            writer.add(*each)
            if index % block == 0 or index == len(rows):
                written = writer.flush(rows[index % len(rows)][0])
                assert not len(written.items) or replay.insert(*written) == len(written.items)
        assert replay.size() == len(starts)
        batch = layout.unpack(replay.sample().items, np.ones(len(starts)))

    features, trained = batch.observation["g"].features[:, :, 0], set()
    assert [tuple(first) for first in features[:, burn_in].tolist()] == starts
    for (episode, start), seen, valid, carry in zip(
        starts, features, batch.valid, batch.carry, strict=True
    ):
        steps = np.arange(start - burn_in, start + length + 1)
        inside = (steps >= 0) & (steps <= lengths[episode - 1])
        np.testing.assert_array_equal(
            seen, inside[:, None] * np.stack([0 * steps + episode, steps], 1)
        )
        np.testing.assert_array_equal(valid, inside[:-1] & inside[1:])
        assert carry == max(start - burn_in, 0)
        trained |= {(episode, step) for step in steps[burn_in:-1][valid[burn_in:]]}
    assert trained == {(e + 1, step) for e, n in enumerate(lengths) for step in range(n)}
    assert batch.observation["g"].legal.all()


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
