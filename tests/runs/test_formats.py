"""Run folders written by released versions. Never rewrite a fixture: add a migration instead."""

import json
import shutil

import pytest
from released_actions import actions_of, recorded_in
from support import FIXTURES, records, status

import mava_like
from mava_like import Experiment, UsageError
from mava_like.runs.checkpoints import CheckpointFolder


@pytest.mark.parametrize(
    "run_dir", sorted(FIXTURES.glob("*/*")), ids=lambda path: f"{path.parent.name}-{path.name}"
)
def test_the_saved_state_fits_and_the_policies_act_as_they_did(run_dir):
    program = mava_like.build_program(Experiment.from_run(run_dir))
    assert program.name.startswith(run_dir.name)
    recorded = json.loads(recorded_in(run_dir.parent).read_text())
    for checkpoint in ("latest", "best"):
        expected = recorded[f"{run_dir.name}/{checkpoint}"]
        assert actions_of(run_dir, checkpoint) == pytest.approx(expected, abs=1e-4)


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


def test_saved_replay_is_restored(tmp_path, messages):
    run_dir = shutil.copytree(FIXTURES / "format_1" / "madqn", tmp_path / "run")
    result = mava_like.train(
        Experiment.from_run(run_dir, max_steps=status(run_dir)["counts"]["executor_steps"] + 1)
    )
    assert result.nodes["replay"].values["size"] == 200
    assert "does not fit" not in messages.text


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"format_version": 99, "system_config": {}}))
    with pytest.raises(UsageError, match="Upgrade mava-like"):
        Experiment.from_run(tmp_path)
