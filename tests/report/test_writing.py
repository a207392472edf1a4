"""The ranking, the figures and the data frame, as users ask for them."""

import csv
import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from made_up_runs import HOSTILE, record, write_group, write_run
from support import FIXTURES, records, toy_experiment

import mava_like
from mava_like import UsageError
from mava_like.cli.reporting import report
from mava_like.report.comparison import compare
from mava_like.runs.study import Entry, Study

TOURNAMENT = {
    "players": ["random", HOSTILE, "=best"],
    "win_rate": [[0.5, 0.2, 0.0], [0.8, 0.5, 0.25], [1.0, 0.75, 0.5]],
    "rating": [-300, 50, 250],
    "episodes": 20,
    "env": "nim",
}


def ranking(*sources, **options):
    out = mava_like.report(sources, sources[0].parent / "ranking.csv", **options)
    with out.open(newline="") as file:
        return list(csv.DictReader(file))


def svg_text(*sources, **options):
    out = mava_like.report(sources, sources[0].parent / "figure.svg", **options)
    return " ".join(" ".join(ElementTree.parse(out).getroot().itertext()).split())


@pytest.fixture
def runs(tmp_path):
    return tmp_path / "runs"


def test_the_ranking_is_of_final_scores_and_shows_what_it_left_out(runs, messages):
    write_group(runs, [0, 1, 2, 6, 100], system_config={"rate": 0.1})
    write_run(runs / "peaked", [0, 900, 4], system_config={"rate": "=1+1"})
    write_run(runs / "failed", [0, 900], 7, "failed", system_config={"rate": 0.1})
    write_run(runs / "stopped", [0, 900], 7, "stopped", system="sac")
    best, second, last = ranking(runs)
    assert (best["rate"], best["runs"], best["iqm"], best["iqm_low"]) == ("'=1+1", "1", "4.0", "")
    assert best["note"] == "too few seeds for an interval"
    assert (second["runs"], second["mean"], second["iqm"]) == ("5", "21.8", "3.0")
    assert (second["iqm_low"], second["failed"]) == ("", "1")
    assert json.loads(second["scores"]) == [0, 1, 2, 6, 100]
    assert (last["system"], last["runs"], last["iqm"], last["unfinished"]) == ("sac", "0", "", "1")
    assert "leave out 2 of 8 runs: 1 failed, 1 stopped" in messages.text
    assert "no clear winner" in messages.text and "The gap of 1 may be chance" in messages.text
    assert "3 (seeds scored 0; 1; 2; 6; 100)" in messages.text


@pytest.mark.parametrize("crashes", [0, 8])
def test_mirrored_methods_have_no_lead_whatever_their_seeds_and_crashes(runs, messages, crashes):
    good, bad = [90, 95, 100], [0, 5, 10]
    write_group(runs, good * 4, system="first", env="A")
    write_group(runs, bad, system="first", env="B")
    write_group(runs, [50] * crashes, system="first", env="B", state="failed")
    write_group(runs, bad, system="second", env="A")
    write_group(runs, good, system="second", env="B")
    assert [each.iqm.value for each in compare([runs]).overall] == pytest.approx([0.5, 0.5])
    ranking(runs)
    assert "Over 2 tasks, there is no winner" in messages.text


@pytest.mark.parametrize("seeds", [5, 10])
def test_every_format_shows_an_interval_from_ten_seeds_and_the_seeds_before(runs, messages, seeds):
    write_group(runs, range(20, 20 + seeds))
    write_group(runs, range(seeds), system="sac")
    best, _ = ranking(runs)
    assert "On Task, ppo wins" in messages.text and "It leads sac by 20" in messages.text
    texts = [messages.text, svg_text(runs), svg_text(runs, figure="scores")]
    assert ["95% interval" in text for text in texts] == [seeds == 10] * 3
    assert bool(best["iqm_low"]) == ("single seeds" not in texts[1]) == (seeds == 10)
    compared = compare([runs])
    _, band = compared.band(compared.groups[0], compared.metric.key, "steps")
    if seeds == 10:
        assert band.low[-1] == pytest.approx(float(best["iqm_low"]))
    else:
        assert band.low is None


def test_the_metric_follows_best_by_and_its_sign(runs):
    for name, cost, score in ("cheap", 1, 5), ("dear", 2, 9):
        final = record("evaluator", 0, mean_return=score, final=True, **{"info/cost": cost})
        losses = [record("trainer", 0, team=team, loss=cost) for team in ("red", "blue")]
        write_run(runs / name, [], more=[final, *losses], system=name, best_by="-info/cost")
    for metric, winner in [
        (None, "cheap"),
        ("mean_return", "dear"),
        ("-mean_return", "cheap"),
        ("trainer/red/loss", "dear"),
    ]:
        assert ranking(runs, metric=metric)[0]["system"] == winner
    with pytest.raises(UsageError, match="say which: trainer/red/loss, trainer/blue/loss"):
        ranking(runs, metric="loss")
    with pytest.raises(UsageError, match="Did you mean info/cost"):
        ranking(runs, metric="info/cots")


def test_an_earlier_evaluation_never_stands_in_for_the_final_one(runs):
    write_run(runs / "nan", [5, float("nan")])
    lost = write_run(runs / "lost", [5, 6], seed=1) / "metrics.jsonl"
    lost.write_text(lost.read_text().splitlines()[0])
    assert [(row["runs"], row["note"]) for row in ranking(runs)] == [("0", "2 unscored")]


def test_methods_are_compared_over_tasks_whatever_defaults_each_task_has(runs, messages):
    for size, scale in (1, 1), (2, -1000):
        for rate, finals in (0.1, [0, 1, 2]), (0.2, [2, 3, 4]):
            config = {"rate": rate, "default": size}
            write_group(
                runs, [scale * x for x in finals], env_kwargs={"size": size}, system_config=config
            )
    write_group(runs, [2], env_kwargs={"size": 1}, system="sac")
    compared = compare([runs], "mean_return")
    assert compared.tasks == ["Task, size=1", "Task, size=2"]
    scores = {each.method: [list(s) for s in each.scores] for each in compared.overall}
    assert scores["ppo, rate=0.2"] == [[0.5, 0.75, 1], [0.5, 0.25, 0]] and len(scores) == 2
    assert [each.value for each in compared.improvements.values()] == [0.5]  # Each wins a task.
    assert "Share of runs" in svg_text(runs, figure="profile")
    assert "Probability that ppo" in svg_text(runs, figure="improvement")
    assert "Normalised score" in svg_text(runs, figure="scores")
    assert "for lack of a score on each: sac" in messages.text


def test_a_study_shows_runs_that_crashed_or_never_began(runs):
    write_run(runs / "done", [1], system_config={"rate": 1})
    write_run(runs / "crashed", [1], 1, "running", system_config={"rate": 1})
    one, two = ({"env": "Task", "system_config.rate": rate} for rate in (1, 2))
    entries = {"done": Entry(0, one), "crashed": Entry(1, one, error="Killed")}
    Study({}, [], {}, entries | {"waits": Entry(2, one), "other": Entry(0, two)}).write(runs)
    rows = [(row["rate"], row["runs"], row["note"]) for row in ranking(runs)]
    assert rows == [
        ("1", "1", "1 failed; 1 not started; too few seeds for an interval"),
        ("2", "0", "1 not started"),
    ]
    assert len(compare(mava_like.report.writing.as_paths(runs.iterdir())).runs) == 4


def test_figures_are_one_column_wide_and_keep_names_as_text(runs, tmp_path):
    write_group(runs, [1, 2, 3], system="_$x^{$\x01")
    write_run(runs / "failed", [0, 1], 9, "failed", system="_$x^{$\x01")
    assert r"_$x^{$\x01 (3 runs, 1 failed)" in svg_text(runs)
    assert "Seconds" in svg_text(runs, against="seconds")
    pdf = mava_like.report(runs, tmp_path / "figure.PDF").read_bytes()
    assert b"/MediaBox [ 0 0 234 " in pdf and b"/Type3" not in pdf
    png = mava_like.report(runs, tmp_path / "figure.png", figure="scores").read_bytes()
    assert png.startswith(b"\x89PNG") and int.from_bytes(png[16:20], "big") == 975


def test_a_tournament_is_drawn_as_its_matrix_best_first(tmp_path):
    (path := tmp_path / "games.json").write_text(json.dumps(TOURNAMENT))
    first, *_ = ranking(path)
    assert list(first.values()) == ["'=best", "250.0", "0.5", "0.75", "1.0"]
    assert "50 75 100 25 50 80 0 20 50" in svg_text(path)
    page = mava_like.report(path, tmp_path / "page.html").read_text()
    assert "<span>random</span>" in page and "Either may be the stronger" in page
    assert "is rated 200 above" in page and ">75%<" in page and "<script" not in page
    path.write_text(json.dumps(TOURNAMENT | {"rating": [1]}))
    with pytest.raises(UsageError, match="not the JSON of a tournament"):
        mava_like.report(path, tmp_path / "page.html")


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--out=report.jpg", "cannot write .jpg"),
        ("--figure=curve", "Did you mean curves"),
        ("--figure=profile", "needs two methods"),
        ("--against=time", "steps, seconds"),
        ("missing", "no run folder"),
    ],
)
def test_mistakes_leave_the_old_file(argument, message, runs, tmp_path):
    write_group(runs, [1])
    (out := tmp_path / "figure.pdf").write_text("old")
    with pytest.raises(UsageError, match=message):
        report([str(runs), f"--out={out}", argument])
    assert out.read_text() == "old"


def test_released_runs_open_beside_one_that_never_began(tmp_path):
    released = FIXTURES / "format_1" / "ppo"
    (tmp_path / "empty").mkdir()
    shutil.copy(released / "config.json", tmp_path / "empty")
    (row,) = ranking(tmp_path / "empty", released)
    assert (row["iqm"], row["unfinished"], row["encoder"]) == ("124.0", "1", "auto")
    assert report([f"--run_dir={FIXTURES / 'format_1'}", f"--out={tmp_path}/page.html"]) == 0
    assert report([str(tmp_path / "empty"), f"--out={tmp_path}/page.html"]) == 0
    assert "no records yet" in (tmp_path / "page.html").read_text()


def test_report_is_a_function_and_a_package_and_imports_no_code_of_a_run(runs, tmp_path):
    (tmp_path / "mine.py").write_text("raise SystemExit(9)")
    write_group(runs, [1], system=f"{tmp_path}/mine.py:Mine")
    code = (
        "from mava_like import report; import mava_like.report.page as page, mava_like, sys\n"
        "report('runs', 'a.csv'); mava_like.report('runs', 'b.csv')\n"
        "assert mava_like.report.page is page and 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text()


def test_load_metrics_takes_what_train_returns_or_a_folder_of_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_dir = mava_like.train(toy_experiment(None, max_steps=200)).run_dir
    frame = mava_like.load_metrics(run_dir)
    assert set(frame["run"]) == {run_dir.name}
    assert list(frame["ticks"].dropna()) == [each["ticks"] for each in records(run_dir, "trainer")]
    write_run(tmp_path / "runs" / "other", [1, 2], seed=4, system_config={"width": [3]})
    other = mava_like.load_metrics("runs").query("run == 'other'")
    assert other[["seed", "config/width", "mean_return"]].values.tolist()[1] == [4, "[3]", 2]
