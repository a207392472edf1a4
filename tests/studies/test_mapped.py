"""Runs that share a process and its compiled loop."""

import dataclasses
import shutil
import signal

import dials
import pytest
from jax_toys import Duel
from support import FIXTURES, eventually, records, status, toy_experiment

import mava_like
from mava_like import Experiment, UsageError
from mava_like.compute.compilation import SharedCode
from mava_like.experiment import mapping
from mava_like.experiment.planning import make_plan, plan_like
from mava_like.experiment.wiring import wire
from mava_like.launchers.together import Launch
from mava_like.runs.metrics import read_records
from mava_like.studies.combinations import with_values
from mava_like.studies.kinds import Kinds

DIAL = Experiment(
    f"{dials.__file__}:Dial",
    f"{dials.__file__}:PaidByAction",
    max_steps=600,
    log_interval=1,
    eval_interval=200,
    executor_log_interval=100,
)


def numbers(run_dir):
    """The run's records by source, since `inline` may interleave the sources in another way."""
    timeless = [
        {name: x for name, x in record.items() if name != "seconds" and "_share" not in name}
        for record in read_records(run_dir)
    ]
    return sorted(timeless, key=lambda record: record["source"])


def assert_same_as_alone(run_dir, alone_dir, **changes):
    mava_like.train(Experiment.from_run(run_dir, run_dir=alone_dir, **changes))
    mapped, alone = numbers(run_dir), numbers(alone_dir)
    assert len(mapped) == len(alone) > 10
    for ours, theirs in zip(mapped, alone, strict=True):
        words = {name: ours.pop(name) for name, x in theirs.items() if isinstance(x, str)}
        assert words == {name: theirs.pop(name) for name in words}
        assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-5)


def process_of(run_dir):
    return status(run_dir)["nodes"]["trainer"]["pid"]


@pytest.mark.parametrize("vectorize", [None, 4])
def test_each_is_an_ordinary_run_and_one_that_diverges_fails_alone(vectorize, tmp_path):
    grid = {"rate": [0.002, 2, 0.01], "start": [0.1]}
    result = mava_like.sweep(DIAL, tmp_path / "study", [0, 1], grid, 1, vectorize=vectorize)
    assert list(result.runs.values()) == ["finished", "failed", "finished"] * 2
    first, broken, *_, last = result.runs
    assert len(set(map(process_of, result.runs))) == 1
    assert "became NaN" in status(broken)["error"]
    assert "became NaN" in (broken / "logs" / "launcher.log").read_text()
    log = (last / "logs" / "launcher.log").read_text()
    assert log.count("Finished after") == 1 and "NaN" not in log and first.name not in log
    assert records(last, "trainer")[2]["dial"] == pytest.approx(0.13)
    assert_same_as_alone(last, tmp_path / "alone")
    assert mava_like.load_policy(first, "best").evaluate(2).mean_return > 1
    mava_like.train(Experiment.from_run(first, max_steps=900))
    updates = records(first, "trainer")
    assert updates[-1]["dial"] == pytest.approx(0.1 + 0.002 * len(updates), rel=1e-4)


@pytest.mark.slow
def test_a_stack_holds_teams_opponents_replay_and_schedules(tmp_path):
    replay = {"batch_size": 4, "min_replay_size": 16, "samples_per_insert": 1, "prioritized": True}
    replay |= {"updates_per_call": 2, "hidden_sizes": [4], "replay_size": 200}
    queue = {"batch_size": 32, "rollout_length": 4, "num_epochs": 1, "hidden_sizes": [4]}
    teams = {
        "a": {"agents": "*_0", "system": "ppo", "config": queue | {"discount": "linear:0.5:1:400"}},
        "b": {"agents": "*_1", "system": "madqn", "config": replay},
    }
    base = Experiment(env=Duel, teams=teams, opponents="latest,past,random", pool_size=2)
    base = dataclasses.replace(
        base, launcher="inline", max_steps=400, log_interval=1, checkpoint_replay=True
    )
    varied = "teams.a.config.entropy_cost", "teams.b.config.learning_rate"
    experiments = [
        with_values(
            base, {**dict.fromkeys(varied, value), "run_dir": tmp_path / str(seed), "seed": seed}
        )
        for seed, value in enumerate([0.001, 0.1])
    ]
    model = dataclasses.replace(make_plan(experiments[0]), code=SharedCode(3))
    mapping.map_settings(model, mapped := mapping.mappable_settings(model, varied))
    assert mapped == list(varied)

    def train_together(experiments):
        plans = [plan_like(model, each) for each in experiments]
        codes = (dataclasses.replace(model.code, row=row) for row in (2, 0))
        programs = (wire(dataclasses.replace(x, code=next(codes))) for x in plans)
        launches = [Launch(program, "unguarded/") for program in programs]
        while launches := [launch for launch in launches if not launch.take_turn()]:
            pass

    train_together(experiments)
    assert_same_as_alone(tmp_path / "1", tmp_path / "alone", env=Duel)
    assert numbers(tmp_path / "0") != numbers(tmp_path / "1")


def kinds_of(experiment, grid, vectorize=None):
    kinds = Kinds([f"system_config.{name}" for name in grid[0]], vectorize, 1024)
    every = [with_values(experiment, values | {"launcher": "inline"}) for values in grid]
    kinds.plan(every[0])
    return kinds, [kinds.of(each) for each in every]


def test_only_floats_that_can_be_traced_are_mapped():
    usual = {"rate": 0.1, "branch": 0.0, "width": 1}
    changes = {}, {"rate": 0.2}, {"branch": 1.0}, {"width": 2}, {"rate": "linear:0:1"}
    _, found = kinds_of(DIAL, [usual | each for each in changes])
    assert found[0] == found[1] and len(set(found)) == 4
    assert found[0].mapped == ("system_config.rate",) and found[-1].mapped == ()


def test_a_stack_fits_the_memory(monkeypatch):
    kinds, (kind,) = kinds_of(DIAL, [{"kind": "uniform"}], vectorize=64)
    assert kinds.width(kind, 2) == 64
    monkeypatch.setattr("mava_like.host.machine.memory_bytes", lambda: 100 * kind.run_bytes)
    assert kinds.width(kind, 2) == 30 and kinds.width(kind, 1000) == 1
    assert kinds_of(DIAL, [{}], vectorize=1)[1] == [None]


def test_a_run_that_keeps_older_defaults_gets_its_own_code(tmp_path):
    old = shutil.copytree(FIXTURES / "format_2" / "madqn-compiled", tmp_path / "old")
    experiment = Experiment.from_run(old, launcher="inline")
    model = make_plan(dataclasses.replace(experiment, run_dir=tmp_path / "new"))
    assert plan_like(model, dataclasses.replace(experiment, run_dir=tmp_path / "other"))
    assert plan_like(model, experiment) is None


@pytest.mark.slow
def test_ctrl_c_saves_every_run_and_a_kill_leaves_no_process(start, tmp_path):
    flags = f"--system={DIAL.system}", f"--env={DIAL.env}", "--rate=0", "--kind=uniform"
    flags += "--max_steps=1e9", "--checkpoint_replay", "--seeds=0,1", "--study_dir=study"
    runs = [tmp_path / "study" / f"Dial_PaidByAction_seed-{seed}" for seed in (0, 1)]

    def steps():
        return min(status(run)["counts"].get("executor_steps", 0) for run in runs)

    command = start("sweep", *flags, "--vectorize=2", "--parallel=1")
    command.wait_for(steps)
    command.process.send_signal(signal.SIGINT)
    assert "2 stopped" in command.finish(130).err

    saved, command = steps(), start("sweep", "--study_dir=study", "--vectorize=2", "--parallel=1")
    command.wait_for(lambda: steps() > saved)
    command.process.kill()
    eventually(lambda: not command.processes(), 5)
    assert all("Resuming from" in (run / "logs/launcher.log").read_text() for run in runs)


@pytest.mark.slow
def test_a_search_proposes_a_batch_at_a_time(tmp_path):
    pytest.importorskip("optuna")
    space = {"rate": "log:1e-4:1e-2"}
    options = {"trials": 4, "finalists": 1, "fresh_seeds": 1, "vectorize": 4}
    result = mava_like.sweep(DIAL, tmp_path, parallel=1, search=space, **options)
    trials = [run for run in result.runs if run.name.startswith("search")]
    rates = [Experiment.from_run(run).system_config["rate"] for run in trials]
    assert result.exit_code == 0 and result.best == {"rate": max(rates)}
    assert len(set(map(process_of, result.runs))) == 1
    began, ended = (
        [(x / name).stat().st_mtime for x in trials] for name in ("config.json", "status.json")
    )
    assert max(began) < min(ended)


def test_vectorize_is_refused_where_nothing_can_be_mapped(tmp_path):
    with pytest.raises(UsageError, match="--vectorize needs runs in the compiled loop"):
        mava_like.sweep(toy_experiment(None), tmp_path / "study", [0, 1], vectorize=2)
    assert not list(tmp_path.iterdir())
