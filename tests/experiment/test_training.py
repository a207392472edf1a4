"""The training graph, launched from Python."""

import itertools
import json
import os
import shutil
import time

import numpy as np
import pytest
from support import checked_policy_lags, records, status, toy_experiment
from tensorboardX.proto.event_pb2 import Event
from toys import Clock

import mava_like
from mava_like import Experiment, NodeError, UsageError, train
from mava_like.errors import FatalError
from mava_like.graph import runtime
from mava_like.nodes.counter import COUNT_NAMES
from mava_like.nodes.evaluator import Evaluator
from mava_like.nodes.trainer import Trainer
from mava_like.runs.checkpoints import CheckpointFolder
from mava_like.runs.metrics import read_records

REPLAY = {"kind": "prioritized"}
SMALL_Q = {"hidden_sizes": [8], "min_replay_size": 200, "epsilon_steps": 4000, "prioritized": True}


def latest(run_dir):
    return CheckpointFolder(run_dir / "checkpoints").latest()


def without_times(run_dir):
    return [
        {k: v for k, v in record.items() if k != "seconds" and "_share" not in k}
        for record in read_records(run_dir)
    ]


@pytest.mark.slow
def test_a_run_under_each_launcher(launcher, tmp_path):
    """The same records at the same counts, and the whole run folder."""
    settings = {"num_executors": 2, "max_steps": 3000, "eval_interval": 500, "log_interval": 7}
    result = train(
        toy_experiment(
            tmp_path,
            launcher=launcher,
            executor_log_interval=1000,
            checkpoint_seconds=0,
            **settings,
        )
    )
    final = status(tmp_path)
    counts = final["counts"]
    assert (result.state, final["state"], final["error"], final["launcher"]) == (
        "finished",
        "finished",
        None,
        launcher,
    )
    assert all(counts[name] > 0 for name in COUNT_NAMES)
    assert 3000 <= counts["executor_steps"] < 3000 + 2 * 32
    names = {
        "variable_source",
        "replay",
        "counter",
        "checkpointer",
        "trainer",
        "evaluator",
        "metrics",
    }
    assert set(final["nodes"]) == names | {"executor/0", "executor/1"}
    assert len({node["pid"] for node in final["nodes"].values()}) == (
        1 if launcher == "inline" else 9
    )
    assert len(list((tmp_path / "logs").iterdir())) == 9

    trainer = records(tmp_path, "trainer")
    assert [r["trainer_steps"] for r in trainer] == list(range(7, counts["trainer_steps"] + 1, 7))
    assert [r["ticks"] for r in trainer] == [r["trainer_steps"] for r in trainer]
    assert np.median(checked_policy_lags(tmp_path)) <= 2
    for record in read_records(tmp_path):
        assert record["working_share"] + record["waiting_share"] == pytest.approx(1)
    assert 0 < trainer[0]["working_share/replay"] < 1
    assert all(0 <= node["working_share"] < 1 for node in final["nodes"].values())
    executor = records(tmp_path, "executor")
    assert sorted((r["executor_steps"] // 1000, r["mean_return"]) for r in executor) == [
        (1, 5),
        (2, 5),
        (3, 5),
    ]
    *by_interval, last = records(tmp_path, "evaluator")
    assert [r["eval_step"] for r in by_interval] == list(range(0, 3001, 500))
    assert all(0 <= r["executor_steps"] - r["eval_step"] < 200 for r in by_interval)
    assert by_interval[0]["policy_version"] == 0
    assert last["final"] and last["policy_version"] == counts["trainer_steps"]

    checkpoint = latest(tmp_path)
    assert checkpoint.read("state")["ticks"] == counts["trainer_steps"]
    assert checkpoint.info["counts"]["executor_steps"] == counts["executor_steps"]
    entries = sorted(path.name for path in (tmp_path / "checkpoints").iterdir())
    assert [name.startswith("best") for name in entries] == [False, False, False, True]
    assert {path.suffix for path in (tmp_path / "checkpoints").glob("*/*")} == {
        ".json",
        ".safetensors",
    }


def test_training_goes_on_past_a_held_up_executor_and_the_lag_shows_it(tmp_path):
    class HeldUp(Clock):
        def step(self, action):
            while runtime.current().name == "executor/1" and len(records(tmp_path, "trainer")) < 10:
                mava_like.sleep(0.01)
            return super().step(action)

    train(toy_experiment(tmp_path, env=HeldUp, num_executors=2, limits={"trainer_steps": 40}))
    *others, late = sorted(checked_policy_lags(tmp_path))
    assert late > 4 and max(others) <= 1  # Half of one batch is ten updates old, or more.
    assert status(tmp_path)["nodes"]["executor/1"]["policy_version"] > 35


def test_a_slow_evaluator_skips_no_multiple_and_scores_the_weights_of_each(tmp_path):
    class SlowToScore(Evaluator):
        def step(self):
            mava_like.sleep(0.05)
            super().step()

    experiment = toy_experiment(
        tmp_path, max_steps=2500, eval_interval=20, variable_update_period=10**6
    )
    program = mava_like.build_program(experiment)
    node = program.nodes["evaluator"]
    program.replace("evaluator", SlowToScore, *node.args, **node.kwargs)
    mava_like.launch(program)
    published = [
        (0, 0),
        *((r["executor_steps"], r["trainer_steps"]) for r in records(tmp_path, "trainer")),
    ]
    scored = records(tmp_path, "evaluator")[:-1]
    assert [r["eval_step"] for r in scored] == list(
        range(0, status(tmp_path)["counts"]["executor_steps"] + 1, 20)
    )
    for record in scored:
        first_after = next(
            (v for steps, v in published if steps >= record["eval_step"]), published[-1][1]
        )
        assert record["policy_version"] == first_after


def test_an_evaluation_that_the_end_of_the_run_interrupts_is_played_again(tmp_path):
    class SlowToEvaluate(Clock):
        def step(self, action):
            while runtime.current().name == "evaluator" and not runtime.current().closing:
                mava_like.sleep(0.01)
            return super().step(action)

    train(toy_experiment(tmp_path, env=SlowToEvaluate, max_steps=1000, eval_interval=500))
    scored = records(tmp_path, "evaluator")
    assert [record.get("eval_step") for record in scored] == [0, 500, 1000, None]


@pytest.mark.slow
def test_inline_repeats_bit_for_bit_and_seed_zero_is_a_seed(tmp_path):
    for name, seed in [("a", 0), ("b", 0), ("c", 1)]:
        train(
            Experiment(
                "madqn",
                "CartPole-v1",
                system_config=SMALL_Q,
                launcher="inline",
                num_executors=2,
                seed=seed,
                max_steps=2000,
                run_dir=tmp_path / name,
                log_interval=10,
            )
        )
    assert (
        without_times(tmp_path / "a")
        == without_times(tmp_path / "b")
        != without_times(tmp_path / "c")
    )
    assert latest(tmp_path / "a").checksums == latest(tmp_path / "b").checksums


@pytest.mark.slow
def test_every_environment_has_its_own_seed_also_after_a_resume(tmp_path):
    log = tmp_path / "seeds"

    class Logged(Clock):
        def reset(self, seed=None, options=None):
            if seed is not None:
                with log.open("a") as file:
                    print(seed, file=file)
            return super().reset(seed=seed)

    for steps in (300, 600):
        train(
            toy_experiment(
                tmp_path / "run", env=Logged, num_executors=4, max_steps=steps, eval_interval=10**6
            )
        )
    seeds = log.read_text().split()
    assert len(seeds) == len(set(seeds)) > 16


@pytest.mark.slow
def test_a_resumed_run_goes_on_and_moves_between_device_counts(tmp_path):
    settings = {
        "system_config": SMALL_Q,
        "launcher": "inline",
        "eval_interval": 1000,
        "log_interval": 10,
    }
    train(Experiment("madqn", "CartPole-v1", run_dir=tmp_path / "one", max_steps=2000, **settings))
    before = latest(tmp_path / "one").read("state")
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    for name, devices in [("one", 1), ("two", 2)]:
        train(Experiment.from_run(tmp_path / name, max_steps=3000, trainer_devices=devices))
    after, trainer = latest(tmp_path / "two").read("state"), records(tmp_path / "two", "trainer")
    assert (
        after["optimizer/1/0/count"]
        == status(tmp_path / "two")["counts"]["trainer_steps"]
        > before["updates"]
    )
    assert after["observation_moments/agent/total"] > before["observation_moments/agent/total"]
    assert all(
        a["epsilon"] >= b["epsilon"] and a["seconds"] <= b["seconds"]
        for a, b in itertools.pairwise(trainer)
    )
    assert [r["eval_step"] for r in records(tmp_path / "two", "evaluator") if "eval_step" in r] == [
        0,
        1000,
        2000,
        3000,
    ]
    one_device = records(tmp_path / "one", "trainer")
    assert [(r.keys(), r["trainer_steps"]) for r in trainer] == [
        (r.keys(), r["trainer_steps"]) for r in one_device
    ]
    train(Experiment.from_run(tmp_path / "two", max_steps=3500, trainer_devices=1))
    assert latest(tmp_path / "two").read("state")["updates"] > after["updates"]


@pytest.mark.parametrize("saved", [False, True])
def test_replay_is_restored_or_refilled(saved, tmp_path):
    config = REPLAY | {"min_size": 200}
    train(
        toy_experiment(
            tmp_path, system_config=config, max_steps=1500, checkpoint_replay=saved, log_interval=1
        )
    )
    stopped_at = status(tmp_path)["counts"]
    result = train(Experiment.from_run(tmp_path, max_steps=3000))
    first = records(tmp_path, "trainer")[stopped_at["trainer_steps"]]
    assert (first["executor_steps"] - stopped_at["executor_steps"] >= 1000) != saved
    assert (result.nodes["replay"].values["size"] > 500) == saved


def test_a_finished_run_does_no_more_work(tmp_path):
    train(toy_experiment(tmp_path, max_steps=500))
    before = latest(tmp_path).path
    assert train(Experiment.from_run(tmp_path)).state == "finished"
    assert latest(tmp_path).path == before


@pytest.mark.parametrize(
    ("limit", "reason"),
    [
        ({"limits": {"trainer_steps": 9}}, "trainer_steps reached 9"),
        ({"limits": {"executor_episodes": 30}}, "executor_episodes reached 30"),
        ({"stop_at_return": 5}, "evaluation return reached 5"),
        ({"max_seconds": 0.5}, "max_seconds"),
    ],
)
def test_each_limit_ends_the_run(limit, reason, tmp_path):
    assert reason in train(toy_experiment(tmp_path, **limit)).reason
    assert latest(tmp_path)


def test_the_best_checkpoint_survives_worse_scores_and_a_resume(tmp_path, monkeypatch):
    def env():
        return Clock([int(os.environ["CLOCK_LENGTH"])])

    monkeypatch.setenv("CLOCK_LENGTH", "9")
    train(toy_experiment(tmp_path, max_steps=300, env=env))
    version = CheckpointFolder(tmp_path / "checkpoints").best().info["counts"]["trainer_steps"]
    monkeypatch.setenv("CLOCK_LENGTH", "3")
    train(Experiment.from_run(tmp_path, max_steps=900, env=env))
    assert records(tmp_path, "evaluator")[-1]["mean_return"] == 3
    best = CheckpointFolder(tmp_path / "checkpoints").best()
    assert (best.info["mean_return"], best.read("policy")["ticks"]) == (9, version)


@pytest.mark.parametrize("file", ["state.safetensors", "checkpoint.json"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(file, tmp_path, messages):
    train(toy_experiment(tmp_path, max_steps=500))
    first = latest(tmp_path)
    train(Experiment.from_run(tmp_path, max_steps=1500, log_interval=1))
    damaged = latest(tmp_path).path / file
    data = bytearray(damaged.read_bytes())
    data[-1 if file.startswith("state") else data.index(b'"trainer_steps": ') + 17] ^= 1
    damaged.write_bytes(data)

    train(Experiment.from_run(tmp_path, max_steps=1000))
    assert "is damaged" in messages.text
    assert status(tmp_path)["counts"]["executor_steps"] < 1100
    steps = [r["trainer_steps"] for r in records(tmp_path, "trainer")]
    assert steps == list(range(1, len(steps) + 1))
    set_aside = json.loads((tmp_path / "metrics.set_aside.jsonl").read_text().splitlines()[-1])
    assert set_aside["executor_steps"] >= 1500 > first.info["counts"]["executor_steps"]

    for path in (tmp_path / "checkpoints").glob("0*/state.safetensors"):
        path.write_bytes(b"")
    for _ in range(2):
        with pytest.raises(FatalError, match="Every checkpoint"):
            train(Experiment.from_run(tmp_path, max_steps=2000))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"system_config": {"width": 2}}, "--width was 1 and is now 2"),
        ({"env": "CartPole-v1"}, "--env was"),
        ({"shared_weights": False}, "--shared_weights was True"),
    ],
)
def test_a_setting_that_no_longer_fits_is_refused_by_name(change, message, tmp_path):
    train(toy_experiment(tmp_path, max_steps=100))
    config = (tmp_path / "config.json").read_text()
    with pytest.raises(UsageError, match=message):
        train(Experiment.from_run(tmp_path, **change))
    assert (tmp_path / "config.json").read_text() == config


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "config.json").write_text('{"mine": true}')
    with pytest.raises(UsageError, match="holds files"):
        train(toy_experiment(tmp_path))
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"mine": true}']


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("nan_observation", r"'(executor/0|evaluator)'(?s:.*)observation holds NaN"),
        ("nan_reward", r"'(executor/0|evaluator)'(?s:.*)reward holds NaN"),
        ("huge_reward", r"'trainer'(?s:.*)loss.* became NaN"),
        ("raise", r"'(executor/0|evaluator)'(?s:.*)the toy broke"),
    ],
)
def test_a_fault_fails_the_run_by_name_and_poisons_no_checkpoint(fault, message, tmp_path):
    (faults := tmp_path / "faults").mkdir()
    run_dir = tmp_path / "run"
    train(
        toy_experiment(
            run_dir, max_steps=300, env_kwargs={"faults": str(faults)}, checkpoint_seconds=0
        )
    )
    (faults / fault).touch()
    with pytest.raises(NodeError, match=message) as caught:
        train(Experiment.from_run(run_dir, max_steps=10**6))
    final = status(run_dir)
    assert (final["state"], final["error"]) == ("failed", str(caught.value))
    assert final["nodes"][caught.value.node]["restarts"] == (3 if fault == "raise" else 0)
    assert np.isfinite(latest(run_dir).read("state")["ticks"]).all()


def test_an_executor_is_held_back_by_a_slow_trainer(tmp_path):
    class Slow(Trainer):
        def step(self):
            mava_like.sleep(0.05)
            super().step()

    program = mava_like.build_program(toy_experiment(tmp_path, limits={"trainer_steps": 10}))
    node = program.nodes["trainer"]
    program.replace("trainer", Slow, *node.args, **node.kwargs)
    began = time.monotonic()
    mava_like.launch(program)
    assert time.monotonic() - began > 0.5
    assert status(tmp_path)["counts"]["executor_steps"] <= 11 * 64


def test_an_executor_stops_in_order_while_replay_has_no_room(inline_or_default_launcher, tmp_path):
    class Idle(Trainer):
        def step(self):
            while self.replay[0].size() < 3 * 8:  # The minimum, and two samples of slack.
                mava_like.sleep(0.05)
            mava_like.sleep(0.5)
            mava_like.stop_program()
            mava_like.sleep(60)

    settings = {
        "system_config": REPLAY,
        "launcher": inline_or_default_launcher,
        "num_executors": 1,
        "max_seconds": 60,
    }
    program = mava_like.build_program(toy_experiment(tmp_path, **settings))
    node = program.nodes["trainer"]
    program.replace("trainer", Idle, *node.args, **node.kwargs)
    result = mava_like.launch(program)
    assert result.nodes["replay"].values["size"] == 3 * 8
    assert status(tmp_path)["counts"]["executor_steps"] <= 5 * 64
    if inline_or_default_launcher != "inline":
        assert "Closed." in (tmp_path / "logs" / "executor_0.log").read_text()


def test_tensorboard_has_the_same_numbers(tmp_path):
    train(toy_experiment(tmp_path, max_steps=500))
    (path,) = (tmp_path / "tensorboard").iterdir()
    data, points = path.read_bytes(), []
    while data:  # Each record is a length, a checksum, the event and another checksum.
        size = int.from_bytes(data[:8], "little")
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        points += [
            (event.step, v.simple_value) for v in event.summary.value if v.tag == "trainer/ticks"
        ]
    assert points == [(r["executor_steps"], r["ticks"]) for r in records(tmp_path, "trainer")] != []


@pytest.mark.parametrize("fault", ["raise", "nan_observation"])
def test_a_fault_of_the_environment_shows_no_frame_of_the_package(fault, tmp_path):
    (tmp_path / "faults").mkdir()
    (tmp_path / "faults" / fault).touch()
    settings = {"env_kwargs": {"faults": str(tmp_path / "faults")}, "max_restarts": 0}
    with pytest.raises(NodeError) as failure:
        train(toy_experiment(tmp_path / "run", **settings))
    assert "mava_like/" not in failure.value.details
    assert ("toys.py" in failure.value.details) == (fault == "raise")
