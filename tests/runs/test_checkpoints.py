"""The checkpoint folder while a run writes to it, or cannot."""

import threading

import numpy as np
import pytest

from mava_like import Counter, UsageError
from mava_like.nodes.checkpointer import Checkpointer
from mava_like.nodes.metrics import Metrics
from mava_like.runs.checkpoints import POLICY, CheckpointFolder


def write(folder, number):
    policy = {"weights": np.full(50_000, number)}
    folder.write([(POLICY, policy)], {"number": number}, keep=1)
    folder.write_best(policy, {"number": number})


@pytest.mark.parametrize("newest", [CheckpointFolder.latest, CheckpointFolder.best])
def test_a_policy_can_be_read_while_the_run_replaces_it(newest, tmp_path, messages):
    folder = CheckpointFolder(tmp_path)
    write(folder, 0)
    first = newest(folder)
    writer = threading.Thread(target=lambda: [write(folder, n) for n in range(1, 100)])
    writer.start()
    try:
        while writer.is_alive():
            found = newest(folder)
            assert found.read(POLICY)["weights"][-1] == found.info["number"]
    finally:
        writer.join()
    assert (first.read(POLICY)["weights"][-1], newest(folder).info["number"]) == (0, 99)
    assert "damaged" not in messages.text


def test_a_link_to_nothing_counts_as_damage(tmp_path, messages):
    folder = CheckpointFolder(tmp_path)
    write(folder, 0)
    (tmp_path / "000002").symlink_to("missing")
    assert folder.latest().info["number"] == 0
    assert "000002 is damaged" in messages.text


def test_a_best_checkpoint_that_cannot_be_written_warns_once_and_is_tried_again(tmp_path, messages):
    path, metrics, policy = tmp_path / "checkpoints", Metrics(tmp_path), {"weights": np.zeros(1)}
    checkpointer = Checkpointer(path, counter=Counter(), metrics=metrics, keep=1)
    metrics.close()
    path.touch()  # Where a folder should be.
    for score in (5.0, 6.0):
        checkpointer.offer_best(policy, {}, score)
    (warning,) = set(messages.records)
    assert "Could not write the best" in warning.message
    path.unlink()
    checkpointer.offer_best(policy, {}, 4.0)
    assert CheckpointFolder(path).best().info["mean_return"] == 4


def test_a_wrong_name_among_a_thousand_gets_a_short_message(tmp_path):
    for step in range(1, 1001):
        (tmp_path / f"step-{step}000").mkdir()
        (tmp_path / f"step-{step}000" / "checkpoint.json").touch()
    with pytest.raises(UsageError, match=r"step-1000000, .*Did you mean step-512000") as caught:
        CheckpointFolder(tmp_path).named("step_512000")
    assert len(str(caught.value)) < 400
