"""The same rows go through the NumPy table, the JAX table and a naive reference."""

import contextlib
import dataclasses
import itertools
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import tree
from hypothesis import example, given
from hypothesis import strategies as st
from support import as_bytes, sequences_in

from mava_like.batch import Observation
from mava_like.compute.device_tables import make_table
from mava_like.envs.stacks import FrameStack
from mava_like.envs.step import TeamObservation
from mava_like.replay import rows as row_specs
from mava_like.replay import saved, sum_tree
from mava_like.replay.array_store import ArrayReplay
from mava_like.replay.rows import RowSpec
from mava_like.replay.table import TABLE_KINDS, TableSpec
from mava_like.rollout.layout import SequenceLayout, StepRecord
from mava_like.rollout.recorders import Row
from mava_like.rollout.writer import Writer

AGENTS, FRAMES = 2, 4


@pytest.fixture(autouse=True, scope="module")
def no_rows_to_spare():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(row_specs, "SMALL_TABLE_BYTES", 0)
        yield


@dataclasses.dataclass
class Film:
    """Streams of stacked noise. Three more features come before the stack."""

    length: int = 3
    stride: int = 1
    burn_in: int = 0
    episode: float = 200  # The mean length.
    block_rows: int = 4
    shape: tuple = (1, 5)  # A frame's outer and inner size.
    colours: int = 256
    keep: float = 1  # The chance of each row.
    streams: int = 3
    dtype: type = np.uint8

    def __post_init__(self):
        self._random, (outer, inner) = np.random.default_rng(0), self.shape
        self._stacks = np.zeros((self.streams, AGENTS, outer, FRAMES, inner), self.dtype)
        self._others = np.zeros((self.streams, AGENTS, 3), self.dtype)
        self._episodes = [[] for _ in range(self.streams)]
        self._cut = [0] * self.streams  # The next start in each stream's episode.
        self.expected = []  # The complete sequences as bytes, in the order of their insertion.
        one = tree.map_structure(
            lambda x: np.asarray(x[0]), self._row(np.ones(self.streams, bool))[:3]
        )
        self.layout = layout = SequenceLayout(*one, self.burn_in + self.length)
        blanks = layout.padding(), layout.record.blank(), layout.carry.blank()
        self._padding = [x for part in blanks for x in part]
        self.rows = RowSpec(
            *blanks,
            *(self.length, self.stride, self.burn_in),
            streams=self.streams,
            block_rows=self.block_rows,
            stacks=layout.placed([FrameStack("g", 3, outer, FRAMES, inner)]),
        )

    def experience(self, kind, capacity, sample_size=1):
        table = TableSpec(
            TABLE_KINDS[kind], self.rows, capacity, sample_size, priority_exponent=0.5
        )
        return SimpleNamespace(
            table=table, layout=self.layout, streams_per_env=1, is_in_lockstep=True, dataset=None
        )

    def play(self):
        """Returns a block's rows, and the upcoming observation."""
        rows, done = [], [[] for _ in range(self.streams)]
        for _ in range(self.block_rows):
            keep, valid = self._random.random((2, self.streams)) < [
                [self.keep],
                [1 - 1 / self.episode],
            ]
            rows.append(self._row(valid)._replace(keep=keep))
            for stream in np.flatnonzero(keep):
                self._episodes[stream].append([x[stream] for x in tree.flatten(rows[-1][:3])])
                self._move_on(stream, valid[stream])
                done[stream] += self._complete(stream, has_ended=not valid[stream])
        self.expected += [sequence for own in done for sequence in own]
        return rows, self._observed()

    def blocks(self, spec):
        writer = Writer(spec, self.streams)
        while True:
            yield written(writer, *self.play())

    def _complete(self, stream, has_ended):
        """The reference: it keeps whole episodes, and slices them."""
        rows, seen, found = self._episodes[stream], len(self.rows.observed), []
        if not has_ended:
            rows = [*rows, [x[stream] for x in tree.flatten(self._observed())]]
        while self._cut[stream] + (1 if has_ended else self.length) < len(rows):
            start = self._cut[stream]
            steps = range(start - self.burn_in, start + self.length + 1)
            window = [rows[step] if 0 <= step < len(rows) else self._padding for step in steps]
            columns = [[row[n] for row in window] for n in range(seen)]
            columns += [
                [row[n] for row in window[:-1]] for n in range(seen, len(self._padding) - 1)
            ]
            columns.append(rows[max(steps[0], 0)][-1])
            found.append(b"".join(np.array(x).tobytes() for x in columns))
            self._cut[stream] += self.stride
        if has_ended:
            self._episodes[stream], self._cut[stream] = [], 0
        return found

    def _move_on(self, stream, goes_on):
        stack = np.roll(self._stacks[stream], -1, axis=2) * goes_on
        stack[:, :, -1] = self._noise(stack[:, :, -1])
        if self.colours == 2 and self._random.random() < 0.2:  # It breaks its habit.
            stack = self._noise(stack)
        self._stacks[stream], self._others[stream] = stack, self._noise(self._others[stream])

    def _noise(self, like):
        noise = self._random.integers(self.colours, size=like.shape).astype(self.dtype)
        return noise * self._random.choice([1, -1]) if self.dtype is np.float32 else noise

    def _observed(self):
        stacks = self._stacks.reshape(self.streams, AGENTS, -1)
        features = np.concatenate([self._others, stacks], axis=2)
        flags = features[..., :2] > 0, features.any(axis=2)
        state = np.zeros((self.streams, 0), np.float32)
        return TeamObservation({"g": Observation(features, *flags)}, state)

    def _row(self, valid):
        version, carry = self._random.integers(1, 2**30, (2, self.streams), np.int32)
        return Row(self._observed(), StepRecord({}, {}, {}, {}, {}, (), valid, version), carry)


def written(writer, rows, upcoming):
    for row in rows:
        writer.add(*row)
    return writer.flush(upcoming)


def add(replay, block):
    if len(sequences := replay.write(block)):
        replay.insert(sequences, 1.0)


def parts_of(replay, count):
    return list(saved.in_parts(replay.held, saved.PART_BYTES // count, replay.export))


def held(replay, spec):
    return as_bytes(sequences_in([replay.export(0, 10**6)], spec.table.rows))


def newest(expected, found):
    return found and found == expected[-len(found) :]


@pytest.mark.slow
@given(
    length=st.integers(1, 6),
    stride=st.integers(1, 6),
    burn_in=st.integers(0, 5),
    episode=st.sampled_from([2, 5, 50]),
    block_rows=st.integers(1, 7),
    shape=st.sampled_from([(1, 1), (1, 5), (7, 1), (5, 3)]),
    colours=st.sampled_from([1, 2, 256]),
    keep=st.sampled_from([0.6, 1]),
    capacity=st.sampled_from([2, 24, 110]),
)
@example(20, 10, 20, 15, 7, (1, 5), 256, 1, 24)
@example(20, 20, 20, 15, 1, (1, 5), 256, 1, 24)
def test_replay_holds_the_newest_sequences_and_so_does_a_restored_one(
    length, stride, burn_in, episode, block_rows, shape, colours, keep, capacity
):
    keep = keep if capacity > 100 else 1  # In a tiny ring, a short pause starts a stream afresh.
    film = Film(length, min(stride, length), burn_in, episode, block_rows, shape, colours, keep)
    spec = film.experience("uniform", capacity)
    replay, blocks = ArrayReplay(spec.table, 0), film.blocks(spec)
    while len(film.expected) < 120:
        add(replay, next(blocks))
    found = held(replay, spec)
    assert replay.held.stop == len(film.expected) and newest(film.expected, found)
    for size in 3, 1000:
        restored = ArrayReplay(dataclasses.replace(spec.table, capacity=size), 0)
        for part in parts_of(replay, 7):
            restored.restore(part)
        again = held(restored, spec)
        assert newest(found, again) and len(again) == min(size, len(found))


# Its episodes are so short that the rings run out before the table is full.
SHORT = {"episode": 3, "shape": (6, 2), "colours": 2, "keep": 0.7, "dtype": np.float32}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "film"),
    [("uniform", {"length": 5, "stride": 2, "burn_in": 6, "episode": 100}), ("prioritized", SHORT)],
)
def test_both_placements_hold_draw_and_restore_the_same_sequences(kind, film, monkeypatch):
    monkeypatch.setattr(saved, "PART_BYTES", 5000)
    film, capacity = Film(**film), 500
    spec = film.experience(kind, capacity, sample_size=8000)
    table, writer = make_table(spec, film.streams, film.block_rows), Writer(spec, film.streams)
    add_on_device, state = jax.jit(table.add, donate_argnums=0), jax.jit(table.empty)()
    state = about_to_wrap(state)
    with contextlib.closing(ArrayReplay(spec.table, 0)) as replay:
        while len(film.expected) < 3 * capacity:
            rows, upcoming = film.play()
            add(replay, written(writer, rows, upcoming))
            rows = jax.tree.map(lambda *each: np.stack(each), *rows)
            state = add_on_device(state, rows, upcoming)
            # A block that was not played changes nothing.
            unplayed = rows._replace(keep=np.zeros_like(rows.keep))
            state = add_on_device(state, unplayed, jax.tree.map(np.zeros_like, upcoming))
            assert state.table.size == len(replay.held)
        found = held(replay, spec)
        assert newest(film.expected, found) and state.table.inserted < 0 and table.is_due(state)
        assert len(found) == capacity if kind == "uniform" else 100 < len(found) < capacity
        assert set(as_bytes(replay.sample(8000).columns)) == set(found)
        from_host = parts_of(replay, 60)

    _, batch, places = jax.jit(table.sample)(state, np.uint32([0, 0]))
    assert set(as_bytes(tree.flatten(batch[:-1]))) == set(found)
    state = table.reprioritized(state, places, np.full(8000, 9.0, np.float32))
    from_device = list(table.export(state))
    assert len(from_device) > 2 and as_bytes(sequences_in(from_device, film.rows)) == found
    assert {x for part in from_device for x in part["priorities"]} == {
        1 if kind == "uniform" else 9
    }
    state = table.restored(jax.jit(table.empty)(), from_host)
    assert as_bytes(sequences_in(table.export(state), film.rows)) == found
    assert table.is_due(add_on_device(state, rows, upcoming))


@pytest.mark.parametrize("kind", ["uniform", "prioritized"])
def test_a_sequence_that_has_lost_a_row_is_never_drawn(kind, store):
    film = Film(**SHORT)
    spec = film.experience(kind, 500)
    with contextlib.closing(store(spec.table, 0)) as replay:
        for block in itertools.islice(film.blocks(spec), 150):
            add(replay, block)
        sample, count = replay.sample(4000), len(replay.held)
        assert count < 400 and set(as_bytes(sample.columns)) == set(film.expected[-count:])
        np.testing.assert_allclose(sample.probabilities, 1 / count)


def about_to_wrap(state):
    """As after 2^31 rows and sequences, less a few."""
    late = np.int32(2**31 - 700)
    rings = [
        dataclasses.replace(ring, written=late, needed_by=ring.needed_by + late)
        for ring in state.table.rings
    ]
    return state._replace(table=dataclasses.replace(state.table, rings=rings, inserted=late))


def test_a_table_can_be_mapped_over_runs():
    film = Film()
    spec = film.experience("prioritized", 50, sample_size=200)
    table, (rows, upcoming) = make_table(spec, film.streams, film.block_rows), film.play()
    rows = jax.tree.map(lambda *each: np.stack(each), *rows)

    def run(has_played):
        state = table.add(table.empty(), rows._replace(keep=rows.keep & has_played), upcoming)
        return table.is_due(state), table.sample(state, np.uint32([0, 0]))[1]

    is_due, batch = jax.jit(jax.vmap(run))(np.array([False, True]))
    assert is_due.tolist() == [False, True]
    assert set(as_bytes([x[1] for x in tree.flatten(batch[:-1])])) == set(film.expected)


@pytest.mark.parametrize(
    ("length", "stride", "burn_in", "shape"),
    [(3, 1, 0, (1, 300)), (12, 1, 0, (100, 3)), (20, 10, 10, (1, 300))],
)
def test_each_step_and_each_frame_is_held_once(length, stride, burn_in, shape):
    film, steps = Film(length, stride, burn_in, 200, 20, shape), 2000
    spec = film.experience("uniform", steps // stride)
    replay, restored, blocks = *(ArrayReplay(spec.table, 0) for _ in range(2)), film.blocks(spec)
    while replay.held.stop < 1.5 * steps / stride:
        add(replay, next(blocks))
    limit = 1.2 * steps * (AGENTS * (300 + 3 + 3) + 9)
    assert len(replay.held) == steps // stride
    assert sum(x.nbytes for x in replay.export(0, 10**6).values()) < limit
    # With many parts, the rows that two parts share would not fit twice.
    for part in parts_of(replay, 100 // stride):
        restored.restore(part)
    assert len(restored.held) == len(replay.held)
    many = dataclasses.replace(spec.table, capacity=100 * spec.table.capacity)
    assert many.capacity * many.held_item_bytes < 0.9 * 100 * limit


def test_slow_paused_and_restarted_streams_neither_shrink_replay_nor_mix():
    fast, slow = Film(block_rows=8), Film(block_rows=1, colours=200)
    spec = fast.experience("uniform", 2000)
    replay, fast_blocks, slow_blocks = (
        ArrayReplay(spec.table, 0),
        fast.blocks(spec),
        slow.blocks(spec),
    )
    for _ in range(150):
        add(replay, next(fast_blocks))
        add(replay, next(slow_blocks))
    assert replay.held.stop == len(fast.expected) + len(slow.expected) and len(replay.held) > 1850

    waiting = replay.write(next(slow_blocks))
    for _ in range(100):
        add(replay, next(fast_blocks))
    assert len(waiting) and replay.insert(waiting, 1.0) == 0  # Their rows are gone.
    for blocks in slow_blocks, slow.blocks(spec):
        before = replay.held.stop
        for number in range(12):
            block = next(blocks)
            if number != 6:  # One is lost on its way.
                add(replay, block)
        assert replay.held.stop > before
    found = held(replay, spec)
    assert set(found) <= {*fast.expected, *slow.expected} and len(found) > 1850


def test_a_node_drops_the_same_sequences_after_a_hundred_billion_more():
    film = Film(episode=3)
    spec = film.experience("prioritized", 256)
    young, old, blocks = *(ArrayReplay(spec.table, 0) for _ in range(2)), film.blocks(spec)
    late = 47 * 2**31 - 512  # Its int32 marks wrap round on the way.
    old.held, old._table.inserted = range(late, late), np.int64(late)
    for ring in old._table.rings:
        ring.written, ring.needed_by[:] = np.int64(late), np.int64(late).astype(np.int32)
    for block in itertools.islice(blocks, 150):
        add(young, block)
        add(old, block)
        assert (old.held.start - late, old.held.stop - late) == (young.held.start, young.held.stop)
    assert young.held.stop > 1024 and len(young.held) < 256
    assert as_bytes(old.sample(100).columns) == as_bytes(young.sample(100).columns)


@pytest.mark.parametrize("xp", [np, jax.numpy])
def test_weights_set_the_odds(xp):
    weights = np.zeros(2000, np.float32)
    weights[[0, 31, 32, 1999]] = 1, 2, 3, 4

    def draw(uniforms):
        return sum_tree.draw(sum_tree.levels_of(weights, xp), uniforms, xp)

    drawn = (draw if xp is np else jax.jit(draw))(np.linspace(0, 1, 10_001, dtype=np.float32))
    places, counts = np.unique(drawn, return_counts=True)
    assert places.tolist() == [0, 31, 32, 1999]
    np.testing.assert_allclose(counts, [1000, 2000, 3000, 4000], atol=3)
