import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_runs import HOSTILE, record, write_run

from mava_like.report import diagram
from mava_like.report.curves import band, read_recorded, thinned
from mava_like.report.records import read_streams


def test_a_band_covers_the_steps_that_all_seeds_have():
    early, late = np.array([[0, 2, 4]] * 3), np.array([[1, 5], [1, 5], [3, 7]])
    x, y = band([early, late], "steps")
    assert (x.tolist(), y.value.tolist(), y.low) == ([1, 2, 4], [2, 3, 5], None)
    assert band([early, late + 10], "steps") is None


@pytest.mark.parametrize("first_step", [0, 1000])
def test_each_run_is_timed_from_its_own_first_step(tmp_path, first_step):
    trends = []
    for seed, steps in enumerate([range(first_step, 3001, 1000)] * 3):
        late = [record("evaluator", n, score=seed, seconds=500 * seed + n / 100) for n in steps]
        run = write_run(tmp_path / str(seed), [], more=late)
        trends.append(read_recorded(run).curves["evaluator", "score"].trend)
    x, y = band(trends, "seconds")
    assert (x[0], x[-1], set(y.value)) == (first_step / 100, 30, {1})


def test_runs_with_only_a_final_score_have_an_iqm_once_the_slowest_has_ended():
    x, y = band([np.array([[100], [time], [time]]) for time in (1, 2, 6)], "seconds")
    assert (x.tolist(), y.value.tolist()) == ([6], [3])


@given(st.lists(st.sets(st.integers(0, 8)), min_size=1, max_size=9))
def test_no_arrow_of_any_graph_passes_behind_a_box(calls):
    names = [f"node{'s' * 3 * index}" for index in range(9)]
    nodes = [{"name": names[i], "calls": [names[j] for j in own]} for i, own in enumerate(calls)]
    drawn = diagram.lay_out(nodes)
    assert len(drawn.arrows) == sum(i != j < len(calls) for i, own in enumerate(calls) for j in own)
    centres = np.array([(box.x, box.y) for box in drawn.boxes])
    halves = np.array([(box.width, diagram.BOX_HEIGHT) for box in drawn.boxes]) / 2
    for corners in drawn.arrows:
        points = np.linspace(corners[:-1], corners[1:]).reshape(-1, 1, 2)
        assert not (abs(points - centres) < halves - 1e-6).all(axis=-1).any()


@given(st.integers(1, 5000), st.integers(4, 200), st.integers(0, 10**6))
def test_thinning_keeps_the_ends_and_the_extremes(count, limit, seed):
    points = np.stack([np.arange(count), np.random.default_rng(seed).normal(size=count)])
    x, y = thinned(points, limit)
    assert len(x) <= limit and (np.diff(x) > 0).all() and (points[1, x.astype(int)] == y).all()
    assert {0, count - 1, points[1].argmin(), points[1].argmax()} <= set(x)


def test_every_spike_of_a_long_run_is_kept(tmp_path):
    spikes = {1234: 50.0, 9000: -7.0, 15_001: 3.0}
    more = [record("trainer", step, loss=spikes.get(step, 1.0)) for step in range(20_000)]
    curves = read_recorded(write_run(tmp_path / "run", [], more=more)).curves
    steps, _, values = curves["trainer", "loss"].outline
    assert len(steps) <= 600 and spikes.items() <= dict(zip(steps, values, strict=True)).items()
    np.testing.assert_allclose(curves["run", "steps_per_second"].outline[-1], 100)


def test_records_may_lack_fields_gain_them_hold_anything_and_be_cut_short(tmp_path):
    more = [
        record("trainer", 10, team="red", loss=1),
        record("trainer", 20, team="blue", loss=math.nan, note="text", **{HOSTILE: 5}),
        record("trainer", 30, team="red", loss=None, sizes=[1, 2], **{"é": 2}),
        dict(reversed(record("trainer", 40, team="red", loss=4).items())),
        [1, 2],
    ]
    run = write_run(tmp_path / "run", [1.5], more=more)
    with (run / "metrics.jsonl").open("a") as file:
        file.write(json.dumps(record("trainer", 50, team="red", loss=9))[:-3])
    streams = read_streams(run)
    assert streams.keys() == {"evaluator", "trainer/red", "trainer/blue"}
    np.testing.assert_array_equal(streams["trainer/red"]["loss"], [1, math.nan, 4])
    np.testing.assert_array_equal(streams["trainer/red"]["é"], [math.nan, 2, math.nan])
    assert streams["trainer/blue"][HOSTILE] == [5]
