"""A run's checkpoint, as an opponent, a fixed team or `--init_from` names it."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mava_like.errors import UsageError
from mava_like.runs.checkpoints import split_reference


@dataclasses.dataclass(frozen=True)
class SavedPolicy:
    """It is stored as a JSON object, since a folder's name may hold any character."""

    run: str
    checkpoint: str = "latest"

    @classmethod
    def of(cls, given: Any) -> "SavedPolicy":
        """Takes `RUN[:CHECKPOINT]`, or `{"run": RUN, "checkpoint": CHECKPOINT}`."""
        if isinstance(given, SavedPolicy):
            return given
        if isinstance(given, str | os.PathLike):
            run, checkpoint = split_reference(os.fspath(given))
        elif isinstance(given, Mapping) and given.keys() - {"checkpoint"} == {"run"}:
            run, checkpoint = str(given["run"]), str(given.get("checkpoint", cls.checkpoint))
        else:
            raise UsageError(
                'A saved policy is RUN[:CHECKPOINT] or {"run": RUN, "checkpoint": CHECKPOINT}, '
                f"but got {given!r}."
            )
        return cls(os.path.realpath(os.path.expanduser(run)), checkpoint)

    @property
    def label(self) -> str:
        return str(dataclasses.replace(self, run=Path(self.run).name))

    def as_json(self) -> dict[str, str]:
        return dataclasses.asdict(self)

    def __str__(self) -> str:
        return self.run + ("" if self.checkpoint == "latest" else f":{self.checkpoint}")
