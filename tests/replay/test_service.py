"""The contract that both stores keep."""

import contextlib
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import eventually, sequences_in

from mava_like import UsageError
from mava_like.errors import FatalError
from mava_like.replay.rows import Block, RowSpec
from mava_like.replay.service import Replay
from mava_like.replay.table import TABLE_KINDS, TableSpec

# A sequence is one step, whose only array is its number. So is a queue's rollout.
ROWS = RowSpec([], [np.zeros((), np.int32)], [], length=1, stride=1, streams=1000)


def items(start, stop):
    return np.arange(start, stop, dtype=np.int32)[:, None].view(np.uint8)


def block(start, stop):
    every = np.ones((stop - start, 1), bool)
    return Block([np.arange(start, stop, dtype=np.int32)[:, None].repeat(2, 1)], every, every)


def write(replay, start, stop):
    """Returns how many sequences replay took."""
    return stop - start - len(replay.write(block(start, stop))) if stop > start else 0


def numbers(sample):
    return sample.columns[0].view(np.int32)[:, 0]


@pytest.fixture
def table(store):
    with contextlib.ExitStack() as stack:

        def make(kind, **spec):
            return stack.enter_context(
                contextlib.closing(Replay(TableSpec(TABLE_KINDS[kind], ROWS, **spec), 0, store))
            )

        yield make


def test_a_queue_gives_each_item_once_in_order_and_pushes_back(table):
    replay = table("queue", capacity=5, sample_size=3)
    assert replay.insert(items(0, 8)) == 5
    assert replay.insert(items(5, 8)) == 0
    assert numbers(replay.sample()).tolist() == [0, 1, 2]
    assert replay.sample() is None
    assert replay.insert(items(5, 8)) == 3
    assert numbers(replay.sample()).tolist() == [3, 4, 5]


def test_rollouts_are_wanted_again_only_after_the_update(table):
    replay = table("queue", capacity=5, sample_size=3)
    assert replay.wants_rollouts()
    replay.insert(items(0, 3))
    sample = replay.sample()
    assert not replay.wants_rollouts()
    replay.finish_sample(sample.keys)
    assert replay.wants_rollouts()


def test_uniform_replay_waits_for_its_minimum_and_drops_the_oldest(table):
    replay = table("uniform", capacity=4, sample_size=4000, min_size=3)
    write(replay, 0, 2)
    assert replay.sample() is None
    write(replay, 2, 11)
    sample = replay.sample()
    values, counts = np.unique(numbers(sample), return_counts=True)
    assert values.tolist() == [7, 8, 9, 10]
    np.testing.assert_allclose(counts, 1000, atol=160)
    np.testing.assert_allclose(sample.probabilities, 0.25)


def test_priorities_set_the_odds_and_new_items_get_the_highest(table):
    replay = table("prioritized", capacity=3, sample_size=4000, priority_exponent=0.5)
    write(replay, 0, 3)
    first = replay.sample()
    priorities = np.array([9.0, 1.0, 4.0])[numbers(first)]
    replay.finish_sample(first.keys, priorities)
    write(replay, 3, 4)
    replay.finish_sample(first.keys, np.where(priorities == 9, 2, priorities))  # Item 0 is gone.
    sample = replay.sample()
    np.testing.assert_allclose(sample.probabilities, numbers(sample) / 6)
    np.testing.assert_allclose(
        np.bincount(numbers(sample)) / 4000, [0, 1 / 6, 2 / 6, 3 / 6], atol=0.04
    )


def test_bad_priorities_and_items_are_refused_and_the_table_lives_on(table):
    replay = table("prioritized", capacity=3, sample_size=1)
    write(replay, 0, 1)
    with pytest.raises(FatalError, match="NaN"):
        replay.finish_sample(replay.sample().keys, np.array([np.nan]))
    with pytest.raises(ValueError, match="rollouts of 4 bytes"):
        table("queue", capacity=1, sample_size=1).insert(np.zeros((1, 5), np.uint8))
    with pytest.raises(ValueError, match="planned for"):
        write(replay, 0, 100_000)
    replay.finish_sample(replay.sample().keys, np.zeros(1))
    assert numbers(replay.sample()).tolist() == [0]


def test_a_wait_times_out_and_loses_nothing(table):
    replay = table("queue", capacity=2, sample_size=2)
    replay.insert(items(0, 1))
    began = time.monotonic()
    assert replay.sample() is None
    assert 0.1 < time.monotonic() - began < 3
    threading.Timer(0.02, replay.insert, [items(1, 2)]).start()
    sample = eventually(replay.sample)
    assert numbers(sample).tolist() == [0, 1]


@given(
    ratio=st.sampled_from([0.05, 0.5, 1.0, 2.5, 64.0]),
    sample_size=st.integers(1, 40),
    size=st.integers(1, 90),
    min_size=st.integers(1, 30),
    sampler_first=st.booleans(),
)
def test_the_ratio_holds_and_one_side_can_always_go(
    store, ratio, sample_size, size, min_size, sampler_first
):
    spec = TableSpec(TABLE_KINDS["uniform"], ROWS, 30, sample_size, min_size, ratio)
    with contextlib.closing(Replay(spec, 0, store)) as replay:
        inserted = sampled = 0
        for _ in range(25):
            can_insert, can_sample = replay._room() >= 1, replay._can_sample()
            assert can_insert or can_sample
            if can_sample and (sampler_first or not can_insert):
                sampled += len(replay.sample().keys)
            else:
                inserted += write(replay, 0, size)
            if inserted >= min_size:
                owed = (inserted - min_size) * ratio - sampled
                assert -sample_size <= owed <= 2 * sample_size + ratio + 1e-9


def test_exported_items_come_back_with_their_priorities_and_earn_no_samples(table):
    spec = {"capacity": 3, "sample_size": 200}
    replay = table("prioritized", **spec)
    restored = table("prioritized", **spec, samples_per_insert=10.0)
    write(replay, 0, 5)
    # Reverb may answer a draw before it has taken in the last insert.
    sample = eventually(lambda: len(set(numbers(found := replay.sample()))) == 3 and found)
    replay.finish_sample(sample.keys, numbers(sample).astype(float))
    saved = replay.export(*replay.held_range())
    assert (
        sequences_in([saved], ROWS)[0][:, 0].tolist() == saved["priorities"].tolist() == [2, 3, 4]
    )
    restored.restore(saved)
    sample = restored.sample()
    np.testing.assert_allclose(sample.probabilities, numbers(sample) / 9)
    assert restored.sample() is None


def test_the_sequences_that_find_no_room_are_inserted_later(table):
    replay = table("uniform", capacity=9, sample_size=200, samples_per_insert=200.0)
    left = replay.write(block(0, 5))
    assert (len(left), replay.size()) == (2, 3)
    assert set(numbers(replay.sample())) == {0, 1, 2}
    assert replay.insert(left) == 1
    assert set(numbers(replay.sample())) == {0, 1, 2, 3}


def test_a_table_that_could_never_be_sampled_is_refused():
    with pytest.raises(UsageError, match="starts only at 9"):
        TableSpec(TABLE_KINDS["uniform"], ROWS, capacity=8, sample_size=1, min_size=9)
