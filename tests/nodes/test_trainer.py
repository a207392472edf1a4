"""An `inline` run is the same wherever the clock lets its checkpoints fall."""

import math
import time

import games
import numpy as np
import pytest
from jax_toys import Walk
from support import TOYS, toy_experiment

import mava_like
from mava_like import Experiment
from mava_like.graph import runtime
from mava_like.nodes import compiled_trainer
from mava_like.nodes.evaluator import Evaluator
from mava_like.runs.checkpoints import CheckpointFolder
from mava_like.runs.metrics import read_records


def team(agents, **config):
    return {"agents": agents, "system": f"{TOYS}:Ticker", "config": config}


TEAMS = {
    "a": team("red_*"),
    "b": team("blue_0", kind="prioritized", min_size=60),
    "c": team("blue_1", kind="uniform"),
}
RUNS = {
    "teams": {
        "env": games.Roshambo,
        "env_kwargs": {"pairs": 2},
        "teams": TEAMS,
        "num_executors": 2,
    },
    "opponents": {"env": games.Roshambo, "opponents": "latest,past,random"},
    "compiled": {"env": Walk, "system_config": {"kind": "prioritized"}},
}


def outcome(run_dir):
    """The records, the policies, and what a resume would keep."""
    folder = CheckpointFolder(run_dir / "checkpoints")
    snapshots = [folder.named(path.name) for path in sorted(run_dir.glob("checkpoints/step-*"))]
    assert len(snapshots) > 2
    assert folder.latest().info["metrics_bytes"] == (run_dir / "metrics.jsonl").stat().st_size
    return (
        [
            {name: x for name, x in record.items() if name != "seconds" and "_share" not in name}
            for record in read_records(run_dir)
        ],
        [
            (entry.checksums, entry.info["counts"] | {"trainer_walltime": 0})
            for entry in (*snapshots, folder.best(), folder.latest())
        ],
    )


def with_checkpoints_at_random(program):
    random = np.random.default_rng(0)
    for name, node in list(program.nodes.items()):
        if name.startswith("trainer"):

            class Hasty(node.constructor):
                def _save_if_due(self):
                    self._next_checkpoint = 0 if random.random() < 0.3 else math.inf
                    super()._save_if_due()

            program.replace(name, Hasty, *node.args, **node.kwargs)
    return program


@pytest.mark.slow
@pytest.mark.parametrize("kind", RUNS)
def test_inline_repeats_wherever_checkpoints_fall(kind, tmp_path, monkeypatch):
    def program(name):
        settings = {"max_steps": 1000, "log_interval": 1, "checkpoint_replay": True, **RUNS[kind]}
        settings |= {"eval_interval": 250, "snapshot_interval": 250, "keep_checkpoints": 99}
        settings |= {"launcher": "inline", "run_dir": tmp_path / name, "checkpoint_seconds": 1e6}
        system = {} if kind == "teams" else {"system": f"{TOYS}:Ticker"}
        return mava_like.build_program(Experiment(**system, **settings))

    mava_like.launch(program("never"))
    monkeypatch.setattr(compiled_trainer, "_CALL_SECONDS", 0)
    mava_like.launch(with_checkpoints_at_random(program("often")))
    assert len(list(tmp_path.glob("often/checkpoints/0*"))) > 2
    assert outcome(tmp_path / "often") == outcome(tmp_path / "never")


def test_a_node_between_two_steps_is_closed_however_long_the_other_turns_take(tmp_path):
    class EndsItsStepLate(Evaluator):
        def step(self):
            while not runtime.current().stopping:
                runtime.current().idle(0)
            time.sleep(0.05)

    program = mava_like.build_program(toy_experiment(tmp_path, max_steps=100))
    node = program.nodes["evaluator"]
    program.replace("evaluator", EndsItsStepLate, *node.args, **node.kwargs)
    program.configure("evaluator", stop_seconds=0.01)
    mava_like.launch(program)
    assert list(read_records(tmp_path))[-1]["final"]
