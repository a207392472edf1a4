"""Items that share their steps come back as they were put, and take the memory of what is new."""

import numpy as np
import pytest
import tree
from hypothesis import given
from hypothesis import strategies as st

from mava_like.batch import Observation
from mava_like.envs.stacks import FrameStack
from mava_like.envs.step import TeamObservation
from mava_like.replay import saved
from mava_like.replay.items import SharedSteps
from mava_like.rollout.layout import SequenceLayout, StepRecord
from mava_like.rollout.writer import SequenceWriter

AGENTS, FRAMES, STREAMS = 2, 4, 3


class Film:
    """Streams of stacked noise, cut into items. Three more bytes come before the stack."""

    def __init__(self, length, stride, burn_in, episode, outer=1, inner=300, colours=256):
        self._random, self._episode, self._colours = np.random.default_rng(0), episode, colours
        self._stacks = np.zeros((STREAMS, AGENTS, outer, FRAMES, inner), np.uint8)
        self._first = np.zeros((STREAMS, AGENTS, 3), np.uint8)
        example = [self._observed(), self._record(np.ones(STREAMS, bool)), np.zeros((STREAMS, 2))]
        one = [tree.map_structure(lambda x: np.asarray(x[0]), part) for part in example]
        layout = SequenceLayout(*one, burn_in + length)
        self.windows = layout.windows(stride, [FrameStack("g", 3, outer, FRAMES, inner)])
        self._writer = SequenceWriter(layout, STREAMS, stride, burn_in)

    def block(self, steps):
        for _ in range(steps):
            valid = self._random.random(STREAMS) > 1 / self._episode
            self._writer.add(
                self._observed(), self._record(valid), self._random.random((STREAMS, 2))
            )
            self._stacks = np.roll(self._stacks, -1, axis=3) * valid[:, None, None, None, None]
            self._stacks[:, :, :, -1] = self._noise(self._stacks[:, :, :, -1])
            self._first = self._noise(self._first)
        return self._writer.flush(self._observed())

    def _noise(self, like):
        return self._random.integers(self._colours, size=like.shape, dtype=np.uint8)

    def _observed(self):
        features = np.concatenate([self._first, self._stacks.reshape(STREAMS, AGENTS, -1)], axis=2)
        flags = np.ones((STREAMS, AGENTS, 2), bool), features.any(axis=2)
        return TeamObservation({"g": Observation(features, *flags)}, np.zeros((STREAMS, 0)))

    def _record(self, valid):
        return StepRecord({}, {}, {}, {}, {}, (), valid, self._noise(valid).astype(np.int32))


def fill(shared, film, count, block, spoil=lambda block: block):
    items = np.empty((0, film.windows.item_bytes), np.uint8)
    while len(items) < count:
        if len((new := spoil(film.block(block))).items):
            shared.put(len(items) + np.arange(len(new.items)), *new)
            items = np.concatenate([items, new.items])
    return items


@given(
    length=st.integers(1, 6),
    stride=st.integers(1, 6),
    burn_in=st.integers(0, 5),
    episode=st.sampled_from([2, 5, 50]),
    block=st.integers(1, 7),
    shape=st.sampled_from([(1, 1), (1, 5), (7, 1), (5, 3), (1, 4096)]),
    colours=st.sampled_from([1, 2, 256]),
    spoilt=st.booleans(),
)
def test_any_items_come_back_as_they_were_put(
    length, stride, burn_in, episode, block, shape, colours, spoilt
):
    film = Film(length, min(stride, length), burn_in, episode, *shape, colours)
    shared, random = SharedSteps(film.windows, 24), np.random.default_rng(1)

    def spoil(block):
        """As if an executor had restarted, or an environment had broken its habit."""
        if spoilt and len(block.items):
            block.items[
                random.integers(len(block.items)), random.integers(block.items.shape[1])
            ] ^= 1
            block.streams[random.integers(len(block.items))] = random.integers(-1, STREAMS)
        return block

    items = fill(shared, film, 80, block, spoil)
    held = np.arange(len(items) - 24, len(items))
    np.testing.assert_array_equal(shared.take(held), items[held])
    part = shared.export(held) | {"priorities": held}
    assert saved.item_bytes_of(part) == items.shape[1]
    numbers = []
    for share in saved.dealt(part, 3, 1):
        for whole, own, _ in saved.blocks_of(share):
            np.testing.assert_array_equal(whole, items[own])
            numbers += own.tolist()
    assert sorted(numbers) == held.tolist()


@pytest.mark.parametrize(
    ("length", "stride", "burn_in", "shape"),
    [(3, 1, 0, (1, 300)), (12, 1, 0, (100, 3)), (20, 10, 10, (1, 300))],
)
def test_each_step_and_each_frame_is_held_once(length, stride, burn_in, shape):
    film, steps = Film(length, stride, burn_in, 200, *shape), 2000
    shared, again = (SharedSteps(film.windows, steps // stride) for _ in range(2))
    count = 0
    while count < 2.2 * steps / stride:
        if len((block := film.block(20)).items):
            shared.put(count + np.arange(len(block.items)), *block)
            count += len(block.items)
    limit = 1.2 * steps * film.windows.step_bytes
    assert film.windows.step_bytes == AGENTS * (300 + 3 + 3) + 5
    assert shared.used_bytes < limit

    held = np.arange(count - steps // stride, count)
    part, count = shared.export(held) | {"priorities": held}, 0
    assert sum(array.nbytes for array in part.values()) < limit
    for items, _, streams in saved.blocks_of(part):
        again.put(count + np.arange(len(items)), items, streams)
        count += len(items)
    assert again.used_bytes < limit


def test_a_stream_that_stalled_keeps_the_old_steps_that_it_needs():
    film = Film(3, 1, 0, 10**6)
    shared, block = SharedSteps(film.windows, 100), film.block(400)
    slow, fast = block.pick(block.streams == 0), block.pick(block.streams == 1)
    for turn in range(4):
        shared.put(np.array([91 * turn]), *slow.pick(np.s_[turn : turn + 1]))
        shared.put(91 * turn + np.arange(1, 91), *fast.pick(np.s_[90 * turn : 90 * turn + 90]))
        np.testing.assert_array_equal(shared.take(np.array([91 * turn]))[0], slow.items[turn])
