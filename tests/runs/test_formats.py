"""Run folders written by released versions. Never rewrite a fixture: add a migration instead."""

import collections
import hashlib
import json
import shutil

import pytest
from released_actions import actions_of, recorded_in
from support import FIXTURES, LonePlan, records, saved_sequences, status

import mava_like
from mava_like import Experiment, UsageError
from mava_like.experiment.plan import as_saved
from mava_like.experiment.planning import make_plan
from mava_like.runs.checkpoints import CheckpointFolder
from mava_like.runs.formats import LATER_SETTINGS
from mava_like.runs.replay_parts import DoesNotFit, read_parts


@pytest.mark.parametrize(
    "run_dir", sorted(FIXTURES.glob("*/*")), ids=lambda path: f"{path.parent.name}-{path.name}"
)
def test_the_saved_state_fits_and_the_policies_act_as_they_did(run_dir):
    moved = {"dataset": run_dir / "dataset"} if run_dir.name == "bc" else {}
    program = mava_like.build_program(Experiment.from_run(run_dir, **moved))
    assert program.name.startswith(run_dir.name.partition("-")[0])
    recorded = json.loads(recorded_in(run_dir.parent).read_text())
    for checkpoint in ("latest", "best"):
        expected = recorded[f"{run_dir.name}/{checkpoint}"]
        assert actions_of(run_dir, checkpoint) == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_a_run_from_launchpad_on_python_3_10_plays_the_same_and_resumes_on_ray(tmp_path):
    run_dir = shutil.copytree(FIXTURES / "format_1" / "ppo", tmp_path / "run")
    before, old_records = status(run_dir)["counts"], (run_dir / "metrics.jsonl").read_text()
    assert mava_like.load_policy(run_dir).evaluate(5, 0).mean_return == pytest.approx(
        105.0, rel=0.02
    )

    mava_like.train(Experiment.from_run(run_dir, launcher="ray", max_steps=15_000))
    steps = status(run_dir)["counts"]["trainer_steps"]
    assert steps > before["trainer_steps"]
    assert [record["trainer_steps"] for record in records(run_dir, "trainer")] == list(
        range(1, steps + 1)
    )
    assert (run_dir / "metrics.jsonl").read_text().startswith(old_records)
    # An update is 4 epochs of 8 minibatches.
    assert (
        CheckpointFolder(run_dir / "checkpoints").latest().read("state")["optimizer/1/0/count"]
        == 32 * steps
    )


# Each digest is that of the sequences as the release that saved them gave them to its trainer.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "learner", "shards", "count", "digest"),
    [
        ("format_1/madqn", "", 2, 200, "838f42854127"),
        ("format_2/left-and-right", "right", 1, 100, "9629da86af6d"),
        ("format_2/madqn-compiled", "", 2, 100, "6af9c169aa03"),
        ("format_3/madqn", "", 3, 36, "67195f90b4a7"),
        ("format_3/madqn-compiled", "", 1, 60, "ceab600e275a"),
    ],
)
def test_saved_replay_of_each_format_is_restored(
    name, learner, shards, count, digest, tmp_path, messages
):
    run_dir = shutil.copytree(FIXTURES / name, tmp_path / "run")
    before, steps = saved_sequences(run_dir, learner), status(run_dir)["counts"]["executor_steps"]
    assert (len(before), hashlib.sha256(b"".join(before)).hexdigest()[:12]) == (count, digest)
    changes = {"max_steps": steps + 1, "replay_shards": shards}
    if not learner:  # Room for what one more block brings.
        changes["system_config"] = {"replay_size": 1000}
    mava_like.train(Experiment.from_run(run_dir, **changes))
    kept, after = before[-30:] if learner else before, saved_sequences(run_dir, learner)
    assert after != before and not collections.Counter(kept) - collections.Counter(after)
    assert "does not fit" not in messages.text


@pytest.mark.parametrize("name", ["format_1/madqn", "format_2/madqn-compiled", "format_3/madqn"])
def test_older_replay_of_another_shape_does_not_fit(name):
    table = LonePlan(Experiment("madqn", "CartPole-v1", system_config={"n_step": 9})).table
    checkpoint = CheckpointFolder(FIXTURES / name / "checkpoints").latest()
    with pytest.raises(DoesNotFit):
        list(read_parts(checkpoint, "", table))


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"format_version": 99, "system_config": {}}))
    with pytest.raises(UsageError, match="Upgrade mava-like"):
        Experiment.from_run(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mappo-stack", "sac-image"])
def test_a_run_of_format_1_keeps_its_dense_network_on_pixels_over_resumes(name, tmp_path):
    run_dir = shutil.copytree(FIXTURES / "format_1" / name, tmp_path / "run")
    checkpoints = CheckpointFolder(run_dir / "checkpoints")
    before = checkpoints.latest()
    arrays, counts = set(before.read("state")), before.info["counts"]
    mava_like.train(Experiment.from_run(run_dir, max_steps=counts["executor_steps"] + 200, seed=3))
    assert checkpoints.latest().info["counts"]["trainer_steps"] > counts["trainer_steps"]
    assert set(checkpoints.latest().read("state")) == arrays
    assert not any("image" in name for name in arrays)

    config = json.loads((run_dir / "config.json").read_text())
    assert config["format_version"] == 4 and "dense_on_state" in config["conventions"]
    (change,) = config["changes"]
    assert change["executor_steps"] == counts["executor_steps"]
    assert change["settings"]["seed"] == {"from": 0, "to": 3}
    mava_like.build_program(Experiment.from_run(run_dir, max_steps=10**6))
    assert mava_like.load_policy(run_dir).evaluate(1).episodes == 1


def test_what_format_1_derived_is_derived_again():
    plan = make_plan(Experiment.from_run(FIXTURES / "format_1" / "ppo", num_executors=8))
    assert (plan.experiment.envs_per_executor, plan.experiment.max_steps) == (8, 10_000)


def test_a_setting_that_a_folder_is_older_than_has_its_default():
    older = json.loads((FIXTURES / "format_1" / "ppo" / "config.json").read_text())
    defaults = as_saved(Experiment(best_by="mean_return", eval_mode="greedy"))
    assert {k: v for k, v in defaults.items() if k not in older} == LATER_SETTINGS
