"""Runs without executors."""

import re
import shutil

import jax
import jax_toys
import numpy as np
import pytest
from built_in import playing
from jax_toys import Blind, Duel, Squad, Walk
from support import FIXTURES, records, status, toy_experiment
from toys import Clock

import mava_like
from mava_like import Experiment, NodeError, UsageError, train
from mava_like.compute.compilation import SharedCode
from mava_like.compute.learner import Learner
from mava_like.compute.loop import CompiledLoop, _State
from mava_like.compute.shapes import equations_of
from mava_like.envs.adapters import open_environment
from mava_like.experiment.planning import make_plan
from mava_like.nodes import compiled_trainer
from mava_like.runs.checkpoints import CheckpointFolder
from mava_like.runs.metrics import read_records
from mava_like.systems import BUILT_IN

WALK = f"{jax_toys.__file__}:Walk"


def latest(run_dir):
    return CheckpointFolder(run_dir / "checkpoints").latest()


def without_times(run_dir):
    timeless = (
        {k: v for k, v in r.items() if k != "seconds" and "_share" not in k}
        for r in read_records(run_dir)
    )
    return list(timeless)


@pytest.mark.parametrize("launcher", ["inline", pytest.param("process", marks=pytest.mark.slow)])
def test_it_records_what_executors_would(launcher, tmp_path):
    settings = {"env": WALK, "max_steps": 3000, "eval_interval": 1000, "executor_log_interval": 500}
    result = train(toy_experiment(tmp_path / "loop", launcher=launcher, **settings))
    assert set(result.nodes) == {
        "counter",
        "metrics",
        "variable_source",
        "checkpointer",
        "trainer",
        "evaluator",
    }
    train(toy_experiment(tmp_path / "executor", num_executors=1, **settings))

    def table(run, source, *fields):
        return [[record.get(name) for name in fields] for record in records(tmp_path / run, source)]

    for source, fields in {
        "executor": ("executor_steps", "mean_return", "episodes"),
        "trainer": ("trainer_steps", "loss", "ticks", "policy_lag"),
        "evaluator": ("eval_step", "final", "mean_return", "episodes"),
    }.items():
        ours, theirs = table("loop", source, *fields), table("executor", source, *fields)
        # With executors, the run may end before the last rollouts are trained on.
        assert ours[: len(theirs)] == theirs and len(ours) - len(theirs) <= 1 and len(ours) > 3
    for record in records(tmp_path / "loop", "evaluator")[:-1]:
        assert 0 <= record["executor_steps"] - record["eval_step"] < 64
    counts = status(tmp_path / "loop")["counts"]
    assert latest(tmp_path / "loop").read("state")["ticks"] == counts["trainer_steps"]
    assert 3000 <= counts["executor_steps"] < 3064


@pytest.mark.slow
def test_executors_scan_in_processes(default_launcher, tmp_path):
    train(
        toy_experiment(
            tmp_path, env=WALK, launcher=default_launcher, num_executors=2, max_steps=4000
        )
    )
    assert {record["mean_return"] for record in records(tmp_path, "executor")} == {5}
    assert records(tmp_path, "trainer")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["queue", "prioritized"])
def test_inline_repeats_wherever_its_calls_end(kind, tmp_path, monkeypatch):
    settings = {"env": Walk, "env_kwargs": {"tagged": True}, "max_steps": 6000, "log_interval": 1}
    train(toy_experiment(tmp_path / "long", system_config={"kind": kind}, **settings))
    monkeypatch.setattr(compiled_trainer, "_CALL_SECONDS", 0)
    train(toy_experiment(tmp_path / "short", system_config={"kind": kind}, **settings))
    assert without_times(tmp_path / "long") == without_times(tmp_path / "short")
    assert len(records(tmp_path / "long", "evaluator")) > 2


def test_under_inline_the_first_evaluation_does_not_wait_for_the_loop_to_compile(tmp_path):
    settings = {"launcher": "inline", "max_steps": 64, "eval_interval": 1000, "run_dir": tmp_path}
    config = {"hidden_sizes": [4], "rollout_length": 4, "batch_size": 16, "num_epochs": 1}
    train(Experiment("ppo", Walk, {}, config, **settings))
    first = next(iter(read_records(tmp_path)))
    assert (first["source"], first["eval_step"]) == ("evaluator", 0)


def test_every_copy_and_episode_has_its_own_seed():
    envs = open_environment(Walk, {"tagged": True}).make_batch(4)
    actions = {"agent": mava_like.Action(np.zeros((4, 1, 1), np.int32), np.zeros((4, 1, 0)))}
    shown = [envs.reset(0), *(envs.step(actions).observed for _ in range(6)), envs.reset(4)]
    tags = [shown[index].observation["agent"].features[:, 0, 1] for index in (0, 6, 7)]
    assert len(set(np.concatenate(tags).tolist())) == 12


@pytest.mark.slow
def test_replay_and_counts_go_on_after_a_resume_also_with_executors(tmp_path, messages):
    config = {"kind": "prioritized", "min_size": 100}
    train(
        toy_experiment(
            tmp_path, env=WALK, system_config=config, max_steps=1000, checkpoint_replay=True
        )
    )
    first = latest(tmp_path)
    assert len(first.read("replay-00000")["last"]) > 100
    train(Experiment.from_run(tmp_path, max_steps=1300))  # Too few to fill replay anew.
    second = latest(tmp_path)
    assert (
        second.read("state")["ticks"]
        == second.info["counts"]["trainer_steps"]
        > first.read("state")["ticks"]
    )
    train(Experiment.from_run(tmp_path, max_steps=2500, envs_per_executor=4))
    train(Experiment.from_run(tmp_path, max_steps=4000, num_executors=1))
    assert "does not fit" not in messages.text
    assert latest(tmp_path).read("state")["ticks"] == status(tmp_path)["counts"]["trainer_steps"]


def move_counts(run_dir, steps):
    """Rewrites the latest checkpoint as if the run had taken so many steps of each kind."""
    saved = latest(run_dir)
    parts = {part: saved.read(part) for part in saved.parts("")}
    for name in parts["state"]:
        if name.endswith(("updates", "count")):
            parts["state"][name] = np.int32(2**31 - 3)
    counts = saved.info["counts"] | {"executor_steps": steps, "trainer_steps": steps}
    CheckpointFolder(run_dir / "checkpoints").write(
        parts.items(), saved.info | {"counts": counts}, 1
    )


@pytest.mark.slow
@pytest.mark.parametrize("steps", [2**31 - 20, 10**11])
def test_a_run_goes_on_where_an_int32_would_overflow(steps, tmp_path):
    run_dir = shutil.copytree(FIXTURES / "format_2" / "madqn-compiled", tmp_path / "run")
    move_counts(run_dir, steps)
    train(Experiment.from_run(run_dir, max_steps=steps + 600, log_interval=1))
    trainer = [record for record in records(run_dir, "trainer") if record["trainer_steps"] > steps]
    assert [record["trainer_steps"] - steps for record in trainer] == [*range(1, len(trainer) + 1)]
    assert len(trainer) > 40 and 0 <= trainer[-1]["policy_lag"] < len(trainer)
    assert 0 < latest(run_dir).read("state")["updates"] <= len(trainer)
    assert steps + 600 <= status(run_dir)["counts"]["executor_steps"] < steps + 700


@pytest.mark.parametrize("env", [WALK, Clock], ids=["jax", "python"])
def test_so_does_a_run_with_executors(env, tmp_path):
    settings = {"env": env, "num_executors": 1, "log_interval": 1}
    settings["system_config"] = {"max_policy_lag": 8}
    train(toy_experiment(tmp_path, max_steps=200, **settings))
    move_counts(tmp_path, 10**11)
    train(toy_experiment(tmp_path, max_steps=10**11 + 600, **settings))
    trainer = [x for x in records(tmp_path, "trainer") if x["trainer_steps"] > 10**11]
    assert len(trainer) > 4
    assert all(0 <= x["policy_lag"] <= 8 and x["stale_fraction"] == 0 for x in trainer)


@pytest.mark.slow
def test_two_devices_give_the_same_run(tmp_path):
    settings = {
        "env": Squad,
        "max_steps": 500,
        "log_interval": 1,
        "system_config": {"kind": "uniform"},
    }
    for devices in (1, 2):
        train(toy_experiment(tmp_path / str(devices), trainer_devices=devices, **settings))
    assert without_times(tmp_path / "1") == without_times(tmp_path / "2")
    with pytest.raises(UsageError, match="does not divide --envs_per_executor=3"):
        make_plan(toy_experiment(None, trainer_devices=2, envs_per_executor=3, **settings))


@pytest.mark.parametrize("kind", ["queue", "prioritized"])
def test_on_a_gpu_a_cycle_never_goes_to_the_host(kind):
    plan = make_plan(toy_experiment(None, env=Walk, system_config={"kind": kind}))
    learner, roster = Learner(plan.policy.systems[""], 0), plan.spec.game.rosters[0]
    learner.initialize()
    loop = CompiledLoop(plan.spec, {"": learner}, *plan.placement.feeding[1:3], SharedCode())
    loop.start(0, {}, roster)
    held = map(loop._held.get, ("collecting", "tables"))
    state = _State({"": learner.state}, *held, loop.policy.context({}), np.int32(9), {"": None})
    traced = jax.jit(loop.cycle).trace({"": learner.seed}, roster, state)
    assert "while" not in {each.primitive.name for each in equations_of(traced.jaxpr)}
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert not re.search(r"callback|infeed|outfeed|stablehlo\.(send|recv)", text)
    # Each loop's condition compares its counter with a constant.
    conditions = re.findall(r"cond \{\n(.*?)\} do \{", text, re.DOTALL)
    assert len(conditions) == text.count("stablehlo.while") > 0
    for condition in conditions:
        assert re.findall(r"stablehlo\.(\w+)", condition) == ["constant", "compare", "return"]


@pytest.mark.parametrize(("in_evaluation", "node"), [(3, "evaluator"), (-1, "trainer")])
def test_nan_ends_the_run_by_name_and_is_not_saved(in_evaluation, node, tmp_path):
    options = {"env_kwargs": {"nan_at": 3}, "eval_env_kwargs": {"nan_at": in_evaluation}}
    with pytest.raises(NodeError, match="reward holds NaN") as failure:
        train(toy_experiment(tmp_path, env=Walk, **options))
    assert failure.value.node == node
    assert latest(tmp_path) is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": Clock, "num_executors": 0}, "written in JAX"),
        ({"env": Walk, "inference": "central", "num_executors": 0}, "central"),
    ],
)
def test_what_cannot_work_is_refused(settings, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        make_plan(toy_experiment(tmp_path, **settings))


@pytest.mark.slow
def test_a_time_limit_is_not_the_end(tmp_path):
    config = {
        "discount": 0.9,
        "hidden_sizes": [8],
        "target_update_rate": 0.2,
        "learning_rate": 0.01,
        "min_replay_size": 100,
        "normalize_observations": False,
    }
    train(
        Experiment(
            "madqn",
            Blind,
            system_config=config,
            launcher="inline",
            run_dir=tmp_path,
            max_steps=20_000,
        )
    )
    assert records(tmp_path, "trainer")[-1]["q_mean"] == pytest.approx(10, abs=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILT_IN)
def test_every_system_trains(name, tmp_path):
    env, kwargs = (Duel if name in ("appo", "r2d2", "alphazero") else Squad), {}
    if name in ("sac", "masac", "flashsac", "dmpo"):
        env, kwargs = Walk, {"continuous": True}
    config = {"batch_size": 64, "rollout_length": 8, "minibatch_size": 64, "num_epochs": 1}
    if not name.endswith(("ppo", "mat", "sable", "pqn")):
        config = {
            "batch_size": 8,
            "min_replay_size": 64,
            "samples_per_insert": 1,
            "updates_per_call": 1,
        }
    settings = {"launcher": "inline", "run_dir": tmp_path, "max_steps": 600, "log_interval": 1}
    settings["envs_per_executor"] = 8
    train(Experiment(playing(name), env, kwargs, config | {"hidden_sizes": [8]}, **settings))
    steps = [record["trainer_steps"] for record in records(tmp_path, "trainer")]
    assert steps == list(range(1, len(steps) + 1)) and len(steps) > 3
    assert records(tmp_path, "evaluator")[-1]["final"]
