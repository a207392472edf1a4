"""Decides whether an experiment may go on from what its run folder holds."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

from mava_like.compute.learner import from_named_arrays
from mava_like.errors import UsageError
from mava_like.experiment.plan import Plan
from mava_like.host import references
from mava_like.runs.checkpoints import STATE, CheckpointFolder
from mava_like.runs.folder import read_config

_LOG = logging.getLogger(__name__)


def counts_to_resume_from(plan: Plan) -> dict[str, float]:
    """Returns the counts of the checkpoint that the run would go on from; none for a new run."""
    saved = read_config(plan.run_dir)
    if saved is None:
        return {}
    checkpoint = CheckpointFolder(plan.run_dir / "checkpoints").latest()
    if checkpoint is None:
        _LOG.warning("%s has no checkpoint, so its run starts again from zero.", plan.run_dir)
        return {}
    now = plan.saved_settings()
    changes = _changes(saved, now) | _changes(saved["system_config"], now["system_config"])
    changes.pop("system_config", None)
    fields = (*dataclasses.fields(plan.experiment), *dataclasses.fields(plan.system.config))
    for field in fields:
        if field.metadata.get("fixed") and field.name in changes:
            raise UsageError(
                f"{changes[field.name]}, which cannot change in a run. "
                "Leave it as it was, or use another --run_dir."
            )
    try:
        from_named_arrays(plan.state_shapes, checkpoint.read(STATE))
    except UsageError as error:
        suspects = [changes[n] for n in changes if n == "env_kwargs" or n in now["system_config"]]
        cause = "; ".join(suspects) or "The code of the system or the environment has changed"
        raise UsageError(f"{cause}. That does not fit the checkpoint. {error}") from None
    return checkpoint.info["counts"]


def _changes(before: dict[str, Any], now: dict[str, Any]) -> dict[str, str]:
    return {
        name: f"--{name} was {before[name]} and is now {value}"
        for name, value in now.items()
        if name in before and _identity(before[name]) != _identity(value)
    }


def _identity(value: Any) -> Any:
    """A file that moved to another folder or machine is still the same system or environment."""
    if isinstance(value, str) and references.names_a_file(value):
        return Path(value).name
    return value
