"""Finds a checkpoint's policy, and fits it to a system."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from mava_like.batch import Nest
from mava_like.compute.learner import from_named_arrays
from mava_like.compute.shapes import state_shapes
from mava_like.errors import UsageError
from mava_like.policies.assembly import PolicySettings
from mava_like.runs.checkpoints import Checkpoint, CheckpointFolder
from mava_like.system import System


def find_checkpoint(run_dir: str | Path, name: str) -> Checkpoint:
    found = CheckpointFolder(Path(run_dir).expanduser() / "checkpoints").named(name)
    if found is None:
        raise UsageError(f"--run_dir: {run_dir} has no {name} checkpoint yet.")
    return found


def fitted_params(
    system: System, arrays: Mapping[str, Any], trained: PolicySettings | None
) -> Nest:
    """`trained` has the run's own settings, which may explain why the arrays do not fit."""
    try:
        return from_named_arrays(jax.eval_shape(system.policy, state_shapes(system)), arrays)
    except UsageError as error:
        cause = trained.other_team_size(system.spec) if trained else ""
        raise UsageError(f"{error}{cause}") from None
