import signal
import time

import jax_toys
import pytest
from support import TOYS, status

from mava_like import Experiment, train
from mava_like.runs.checkpoints import CheckpointFolder


@pytest.mark.slow
def test_ctrl_c_saves_within_five_seconds_and_the_run_resumes(
    inline_or_default_launcher, start, tmp_path
):
    run_dir = tmp_path / "run"
    flags = (
        f"--system={TOYS}:Ticker",
        f"--env={jax_toys.__file__}:Walk",
        f"--launcher={inline_or_default_launcher}",
        f"--run_dir={run_dir}",
    )
    command = start("train", *flags, "--max_steps=1e12", "--log_interval=100")
    command.wait_for(lambda: status(run_dir)["counts"].get("trainer_steps", 0) > 100)
    began = time.monotonic()
    command.process.send_signal(signal.SIGINT)
    assert command.process.wait(20) == 130 and time.monotonic() - began < 5
    counts = status(run_dir)["counts"]
    assert (
        CheckpointFolder(run_dir / "checkpoints").latest().read("state")["ticks"]
        == counts["trainer_steps"]
    )
    train(Experiment.from_run(run_dir, launcher="inline", max_steps=counts["executor_steps"] + 500))
    assert (
        CheckpointFolder(run_dir / "checkpoints").latest().read("state")["ticks"]
        > counts["trainer_steps"]
    )
