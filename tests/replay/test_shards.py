"""Shards together keep the rules of one table."""

import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_service import ROWS, items, numbers, write

from mava_like.errors import FatalError
from mava_like.graph import runtime
from mava_like.replay.service import Replay, array_store
from mava_like.replay.shards import Route, Shard, ShardedReplay, shard_of
from mava_like.replay.table import TABLE_KINDS, TableSpec


@pytest.fixture(autouse=True, scope="module")
def no_waiting():
    """Nothing else runs in these tests, so a call that is held open would only time out."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runtime.NodeRuntime, "hold_call", lambda *arguments: False)
        yield


@contextlib.contextmanager
def sharded(kind, count, store=array_store, restored=(), **sizes):
    spec = TableSpec(TABLE_KINDS[kind], ROWS, **sizes)
    with contextlib.ExitStack() as stack:
        shards = [
            stack.enter_context(contextlib.closing(Shard(shard_of(spec, count), seed, store)))
            for seed in range(count)
        ]
        for shard, part in zip(shards, restored, strict=False):
            shard.restore(part)
        yield ShardedReplay(spec, shards, 0), *shards


def test_uniform_replay_is_uniform_over_unequal_shards(store):
    with sharded("uniform", 3, store, capacity=12, sample_size=4000) as (replay, one, two, _):
        write(one, 0, 3)
        write(two, 3, 4)
        sample = replay.sample()
    drawn = numbers(sample)
    np.testing.assert_allclose(np.bincount(drawn), [1000] * 4, atol=130)
    np.testing.assert_allclose(np.bincount(drawn[:400]), [100] * 4, atol=40)  # One update's.
    assert len(set(sample.probabilities)) == 1


def test_priorities_and_odds_hold_across_shards_and_new_items_get_the_highest(store):
    sizes = {"capacity": 8, "sample_size": 4000, "priority_exponent": 0.5}
    with sharded("prioritized", 2, store, **sizes) as (replay, one, two):
        write(one, 1, 3)
        write(two, 3, 4)
        first = replay.sample()
        replay.finish_sample(first.keys, numbers(first) ** 2.0)
        sample = replay.sample()
        np.testing.assert_allclose(sample.probabilities, numbers(sample) / 6)
        shares = np.bincount(numbers(sample)) / 4000
        np.testing.assert_allclose(shares, np.arange(4) / 6, atol=0.03)

        write(one, 4, 5)  # The highest priority so far is the other shard's.
        np.testing.assert_allclose(one.export(2, 3)["priorities"], [9])
        # The trainer has not heard of it yet, but it is told the odds with which it really drew.
        sample = replay.sample()
        values, where, counts = np.unique(numbers(sample), True, return_counts=True)
        assert values.tolist() == [1, 2, 3, 4]
        np.testing.assert_allclose(counts / 4000, sample.probabilities[where], atol=0.03)
        with pytest.raises(FatalError, match="NaN"):
            replay.finish_sample(sample.keys, np.full(4000, np.nan))


@given(
    ratio=st.sampled_from([0.05, 0.5, 2.5, 64.0]),
    sample_size=st.integers(1, 40),
    blocks=st.lists(st.integers(0, 50), min_size=1, max_size=3),
    min_size=st.integers(1, 10),
)
def test_the_ratio_holds_over_all_shards_however_unevenly_they_are_fed(
    ratio, sample_size, blocks, min_size
):
    blocks = [20, *blocks]
    sizes = {"sample_size": sample_size, "min_size": min_size, "samples_per_insert": ratio}
    with sharded("uniform", len(blocks), capacity=40, **sizes) as (replay, *shards):
        inserted = sampled = idle_turns = 0
        for _ in range(15):
            taken = sum(write(x, 0, size) for x, size in zip(shards, blocks, strict=True))
            sample = replay.sample()
            inserted, sampled = inserted + taken, sampled + sample_size * bool(sample)
            idle_turns = 0 if taken or sample else idle_turns + 1
            assert idle_turns < 2
            owed = (inserted - min_size) * ratio - sampled
            assert not sampled or owed >= -sample_size
            assert owed <= 2 * (2 * sample_size + len(shards) * ratio)


def test_a_shard_that_overflows_does_not_keep_the_table_from_filling():
    sizes = {"capacity": 8, "sample_size": 1, "min_size": 8, "samples_per_insert": 1.0}
    with sharded("uniform", 2, **sizes) as (replay, fast, slow):
        for _ in range(5):
            assert write(fast, 0, 9) and replay.sample() is None
        while replay.sample() is None:
            assert write(slow, 0, 4)
        assert slow.size() == 4


def test_restored_items_earn_no_samples():
    write(earlier := Replay(TableSpec(TABLE_KINDS["uniform"], ROWS, 5, 1)), 0, 5)
    part = earlier.export(0, 5) | {"priorities": np.full(5, 7.0)}
    sizes = {"capacity": 20, "sample_size": 4, "samples_per_insert": 2.0}
    with sharded("prioritized", 2, restored=[part], **sizes) as (replay, _, empty):
        assert replay.sample() and replay.sample() is None
        assert write(empty, 5, 7) == 2 and replay.sample()
        assert empty.export(0, 1)["priorities"].tolist() == [7]


def test_a_queue_gives_each_item_once_and_wants_more_only_after_the_update(store):
    with sharded("queue", 2, store, capacity=8, sample_size=4) as (replay, one, two):
        assert one.wants_rollouts() and two.wants_rollouts()
        one.insert(items(0, 3))
        assert replay.sample() is None
        two.insert(items(3, 5))
        first = replay.sample()
        assert not one.wants_rollouts() and not two.wants_rollouts()
        replay.finish_sample(first.keys)
        assert one.wants_rollouts() and two.wants_rollouts()
        two.insert(items(5, 8))
        assert sorted([*numbers(first), *numbers(replay.sample())]) == list(range(8))


@pytest.mark.parametrize(
    ("shards", "executors", "envs"), [(2, 1, 3), (3, 2, 4), (2, 5, 1), (4, 8, 2)]
)
def test_the_environments_are_shared_evenly_among_the_shards(shards, executors, envs):
    routes = [Route.of(range(shards), index, executors, envs) for index in range(executors)]
    counts = np.bincount([route.shards[place] for route in routes for place in route.of_env])
    assert len(counts) == shards and np.ptp(counts) <= 1
    assert all(set(route.of_env) == set(range(len(route.shards))) for route in routes)
