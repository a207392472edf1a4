"""The compiled loop, a scanning executor and a Python executor record the same batches."""

import dataclasses

import jax
import numpy as np
import pytest
from jax_toys import BatchedSquad, Duel, DuelTwin, Reel, Scripted, Squad, SquadTwin, Walk, WalkTwin
from support import collect

from mava_like import Experiment
from mava_like.compute import pieces, ring_counts
from mava_like.compute.compilation import compiled
from mava_like.compute.device_tables import _draw, block_length, make_table
from mava_like.compute.scan import Collector
from mava_like.envs.step import select_rows
from mava_like.experiment import plan as planning
from mava_like.rollout.query import pack_context

QUEUE = {"kind": "queue", "length": 4, "stride": 4}
REPLAY = {"kind": "uniform", "length": 3, "stride": 2, "burn_in": 2, "capacity": 24}
TWINS = [
    (Walk, WalkTwin, {}),
    (Walk, WalkTwin, {"falls_at": 5}),
    (Squad, SquadTwin, {}),
    (Squad, SquadTwin, {"win": True}),
    (Duel, DuelTwin, {}),
    (Duel, DuelTwin, {"cut": True}),
]


def sequences(batch):
    """Each as bytes. Nothing reads the observation after a last step that is not valid."""
    is_read = np.ones(batch.state.shape[:2], bool)
    is_read[:, -1] = batch.valid[:, -1]
    observation = select_rows(
        is_read, batch.observation, jax.tree.map(np.zeros_like, batch.observation)
    )
    batch = batch._replace(observation=observation)
    batch = batch._replace(weight=0 * batch.weight, version=0 * batch.version)
    leaves = [np.asarray(leaf, np.float32) + 0.0 for leaf in jax.tree.leaves(batch)]
    return [b"".join(leaf[index].tobytes() for leaf in leaves) for index in range(len(batch.valid))]


def from_the_device(plan, state, count, num_envs):
    spec = plan.rollouts
    collector = Collector(plan.system, spec, num_envs, block_length(spec, num_envs))
    table = make_table(spec, num_envs)

    @jax.jit
    def play(playing, contents):
        playing, rows, upcoming, _ = collector.block(playing, state, pack_context({}), 0)
        return playing, table.add(contents, rows, upcoming)

    sample, found = jax.jit(table.sample), []
    playing, contents = jax.jit(collector.start)(np.uint32(0)), table.empty()
    while len(found) < count:
        if table.is_due(contents):
            contents, batch, _ = sample(contents, np.uint32([0, len(found)]))
            found += sequences(jax.device_get(batch))
        else:
            playing, contents = play(playing, contents)
    return found


@pytest.mark.parametrize("config", [QUEUE, REPLAY], ids=["queue", "replay"])
@pytest.mark.parametrize(
    ("env", "twin", "kwargs"), TWINS, ids=lambda x: getattr(x, "__name__", str(x))
)
def test_every_path_gives_the_same_batches(env, twin, kwargs, config):
    settings = {"env_kwargs": kwargs, "system_config": config, "num_envs": 3}
    expected = sequences(collect(Scripted, twin, 96, **settings)[2])
    plan, state, scanned = collect(Scripted, env, 96, **settings)
    assert sequences(scanned) == expected
    # Far more than the table holds, so that its rings go round.
    on_device = from_the_device(plan, state, 480, 3)
    assert set(on_device) == set(expected) and len(set(expected)) > 2
    if config is QUEUE and env is not Duel:
        assert on_device[:96] == expected


@pytest.mark.parametrize("win", [False, True])
@pytest.mark.parametrize("mode", ["NEXT_STEP", "SAME_STEP"])
def test_a_batched_team_gives_the_batches_of_a_plain_one(mode, win):
    def steps(batch):
        """A mode that resets at once asks the policy nothing at a last observation."""
        own = {"tank": "agent_1", "scout": "agent_0"}
        found = set()
        for name in batch.reward:
            fields = batch.reward[name], batch.discount[name], batch.acted[name], batch.valid
            shown = batch.observation[name]
            state = (
                batch.state
                * np.any([x.present.any(-1) for x in batch.observation.values()], 0)[..., None]
            )
            found |= {
                (own.get(name, name), *(x[i].tobytes() for x in (*shown, *fields, state)))
                for i in range(24)
            }
        return found

    plain = collect(Scripted, SquadTwin, 24, env_kwargs={"win": win}, system_config=REPLAY)[2]
    kwargs = {"win": win, "mode": mode}
    batched = collect(Scripted, BatchedSquad, 24, env_kwargs=kwargs, system_config=REPLAY)[2]
    assert steps(batched) == steps(plain)


@pytest.mark.parametrize(
    ("env", "kwargs", "kind"),
    [
        (Reel, {"max_steps_in_episode": 100}, "uniform"),
        (Reel, {"max_steps_in_episode": 3, "axis": -1, "floats": True}, "prioritized"),
        (Duel, {}, "uniform"),
    ],
)
def test_a_large_table_gives_the_newest_items_of_a_small_one(env, kwargs, kind, monkeypatch):
    monkeypatch.setattr(planning, "SMALL_TABLE_BYTES", 0)
    monkeypatch.setattr(pieces, "PART_BYTES", 2000)
    config = REPLAY | {"kind": kind, "capacity": 600}
    settings = {"env_kwargs": kwargs, "system_config": config, "launcher": "inline"}
    plan = planning.make_plan(Experiment(Scripted, env, **settings))
    spec = dataclasses.replace(
        plan.rollouts, table=dataclasses.replace(plan.table, sample_size=300)
    )
    whole = dataclasses.replace(
        spec, table=dataclasses.replace(spec.table, windows=None), stacks=()
    )
    assert len(spec.stacks) == (env is Reel)
    large, small = make_table(spec, 16), make_table(whole, 16)
    collector = Collector(plan.system, spec, 16, block_length(spec, 16))

    def play(_, now):
        playing, rows, upcoming, _ = collector.block(now[0], {}, pack_context({}), 0)
        return playing, large.add(now[1], rows, upcoming), small.add(now[2], rows, upcoming)

    start = jax.jit(lambda: (collector.start(np.uint32(0)), large.empty(), small.empty()))()
    _, contents, roomy = jax.jit(lambda x: jax.lax.fori_loop(0, 150, play, x))(start)
    first, *others = pieces.pieces_of(contents)
    assert len(others) > 3
    contents = pieces.filled_from(start[1], first, others)
    _, batch, places = jax.jit(large.sample)(contents, np.uint32([0, 0]))
    expected = jax.jit(small._gather)(roomy, roomy.starts[places], batch.weight)
    jax.tree.map(np.testing.assert_array_equal, batch, expected)
    if kwargs.get("max_steps_in_episode") == 100:
        assert contents.size == 600
        assert (
            contents.frames[0].frames.nbytes
            < roomy.rows[0].observation["agent"].features.nbytes / 4
        )
    else:  # Its rings run out first.
        assert 100 < contents.size <= 600 and large.is_due(contents)


@pytest.mark.parametrize("config", [REPLAY | {"capacity": 200}, QUEUE], ids=["frames", "turns"])
def test_a_table_gives_the_same_batches_however_often_its_counts_are_lowered(config, monkeypatch):
    monkeypatch.setattr(planning, "SMALL_TABLE_BYTES", 0)
    env, kwargs = (Duel, {}) if config is QUEUE else (Reel, {"max_steps_in_episode": 7})
    settings = {"env_kwargs": kwargs, "system_config": config, "launcher": "inline"}
    plan = planning.make_plan(Experiment(Scripted, env, **settings))
    spec, table = plan.rollouts, make_table(plan.rollouts, 16)
    collector = Collector(plan.system, spec, 16, block_length(spec, 16))

    def played():
        def play(now, key):
            playing, rows, upcoming, _ = collector.block(now[0], {}, pack_context({}), 0)
            contents = table.add(now[1], rows, upcoming)
            return (playing, contents), (contents.size, table.sample(contents, key)[1])

        def run(keys):
            return jax.lax.scan(play, (collector.start(np.uint32(0)), table.empty()), keys)

        keys = np.arange(1200 if config is QUEUE else 240, dtype=np.uint32).reshape(-1, 2)
        (_, contents), batches = compiled(run, "once")(keys)
        return jax.device_get((contents, batches))

    contents, expected = played()
    monkeypatch.setattr(ring_counts, "_LONGEST_CYCLE", 32)
    lowered, batches = played()
    jax.tree.map(np.testing.assert_array_equal, batches, expected)
    assert (lowered.written < contents.written).all()
    if config is QUEUE:  # Its ages run on over episodes.
        assert (lowered.next_age < contents.next_age).all()
    else:
        assert (lowered.frames[0].written < contents.frames[0].written).all()


def test_priorities_set_the_odds():
    weights = np.zeros(2000, np.float32)
    weights[[0, 31, 32, 1999]] = 1, 2, 3, 4
    drawn = np.asarray(jax.jit(_draw)(weights, np.linspace(0, 1, 10_001, dtype=np.float32)))
    places, counts = np.unique(drawn, return_counts=True)
    assert places.tolist() == [0, 31, 32, 1999]
    np.testing.assert_allclose(counts, [1000, 2000, 3000, 4000], atol=3)
