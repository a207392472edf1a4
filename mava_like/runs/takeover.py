"""Gives a paused or failed run the state of another, as a checkpoint to resume from."""

import contextlib
from pathlib import Path

from mava_like.errors import FatalError
from mava_like.runs.checkpoints import POLICY, STATE, TAKEN_FROM, CheckpointFolder
from mava_like.runs.folder import read_status
from mava_like.runs.metrics import METRICS_FILE, newest_records


def take_over(run_dir: Path, donor_dir: Path, keep: int) -> None:
    """The state has the weights, the optimiser and the normalisers.

    A paused run keeps its own counts, replay and past opponents. A failed one takes those too.
    """
    folder = CheckpointFolder(run_dir / "checkpoints")
    if (donor := CheckpointFolder(donor_dir / "checkpoints").latest()) is None:
        raise FatalError(f"{donor_dir} has no checkpoint to pass on.")
    own = folder.latest() if read_status(run_dir).get("state") == "paused" else None
    info = (own or donor).info | {TAKEN_FROM: donor_dir.name}
    if own is None:  # Its records stay whole, and show how it failed.
        info |= {"metrics_bytes": 0, "seconds": 0.0}
        with contextlib.suppress(FileNotFoundError, StopIteration):
            info["seconds"] = next(newest_records(run_dir))["seconds"]
            info["metrics_bytes"] = (run_dir / METRICS_FILE).stat().st_size
    sources = dict.fromkeys((own or donor).checksums, own or donor) | {STATE: donor, POLICY: donor}
    folder.write(((part, each.read(part)) for part, each in sources.items()), info, keep)
