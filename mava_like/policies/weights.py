"""Finds a checkpoint's policy, and fits it to a system."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mava_like.batch import Nest, TeamSpec
from mava_like.compute.acting import JointPolicy
from mava_like.compute.learner import from_named_arrays
from mava_like.errors import UsageError
from mava_like.policies.assembly import PolicySettings
from mava_like.runs.checkpoints import Checkpoint, CheckpointFolder


def find_checkpoint(run_dir: str | Path, name: str) -> Checkpoint:
    found = CheckpointFolder(Path(run_dir).expanduser() / "checkpoints").named(name)
    if found is None:
        raise UsageError(f"--run_dir: {run_dir} has no {name} checkpoint yet.")
    return found


def fitted_params(
    policy: JointPolicy, arrays: Mapping[str, Any], trained: PolicySettings, spec: TeamSpec
) -> Nest:
    """`trained` has the run's own settings, which may explain why the arrays do not fit `spec`."""
    try:
        return from_named_arrays(policy.param_shapes(), arrays)
    except UsageError as error:
        raise UsageError(f"{error}{trained.other_team_size(spec)}") from None
