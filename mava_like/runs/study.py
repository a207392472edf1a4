"""study.json, which lists the runs of a sweep, those that have not begun among them."""

import dataclasses
import json
import time
from pathlib import Path
from typing import Any

from mava_like.errors import UsageError
from mava_like.runs.folder import read_status
from mava_like.runs.formats import with_structures
from mava_like.runs.whole_files import read_json_or_spare, write_with_spare

STUDY, JOURNAL, BEST_FLAGS = "study.json", "search.journal", "best.flags"
SEARCH, CONFIRMATION, MEMBER = "search", "confirmation", "member"
# These say where and how safely a run is trained, so they may change while a study goes on.
FREE_SETTINGS = frozenset(
    {"launcher", "ray_address", "trainer_device", "trainer_threads", "sinks"}
    | {"checkpoint_seconds", "keep_checkpoints", "max_restarts", "stall_seconds"}
)
_VERSION = 3
_SILENT_SECONDS = 120.0  # A launch replaces its status.json about once a second.


@dataclasses.dataclass
class Entry:
    """One run of a study.

    Attributes:
        settings: Those that were chosen, with the system's own as `system_config.NAME`.
        stage: In a search, `search` or `confirmation`. In a population, `member`.
        trial: The number of the trial whose settings these are, or that of the member.
        error: Why its last launch failed. A process that crashed could not write that itself.
        finished: It has finished. This stands in for a status.json that is damaged.
        params: In a search, what Optuna drew. This stands in for a journal that is cut off.
            In a population, the values that the member has now.
    """

    seed: int
    settings: dict[str, Any]
    stage: str | None = None
    trial: int | None = None
    error: str | None = None
    pruned: bool = False
    finished: bool = False
    params: dict[str, Any] | None = None


@dataclasses.dataclass
class Study:
    """The content of study.json.

    Attributes:
        settings: Those that were chosen for all runs, spelled as in `Entry`.
        varied: The names that any of its grids, or its search, has had.
        options: The last command's own flags, such as its seeds and its grid.
        runs: By the name of their folder.
        generation_ends: For each seed's population, the step to which its members are training.
    """

    settings: dict[str, Any]
    varied: list[str]
    options: dict[str, Any]
    runs: dict[str, Entry]
    generation_ends: dict[str, int] = dataclasses.field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> "Study | None":
        try:
            content = read_json_or_spare(folder / STUDY)
            version = content.pop("study_version")
            if version == 1:
                for each in content, *content["runs"].values():
                    each["settings"] = with_structures(each["settings"])
            if version <= _VERSION:
                runs = {name: Entry(**entry) for name, entry in content["runs"].items()}
                if any(Path(name).name != name or name in ("", "..") for name in runs):
                    raise ValueError("it names a run outside its folder")
                return cls(**content | {"runs": runs})
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise UsageError(
                f"{folder / STUDY} is no readable study, and may have been cut off: {error!r}. "
                "Remove that file, and give the sweep's whole command again. It recognises its runs "
                "by their own settings, and trains none of them twice."
            ) from None
        raise UsageError(f"{folder / STUDY} has version {version}. Upgrade mava-like to read it.")

    def write(self, folder: Path) -> None:
        content = {"study_version": _VERSION, **dataclasses.asdict(self)}
        write_with_spare(folder / STUDY, json.dumps(content, indent=1).encode() + b"\n")


def state_of(run_dir: Path, entry: Entry | None = None) -> str:
    """Returns status.json's state, or what it cannot tell: `pruned`, `interrupted`, `not started`."""
    state = read_status(run_dir).get("state")
    was_finished = entry and entry.finished and (run_dir / "checkpoints").is_dir()
    if state == "finished" or (state is None and was_finished):
        return "finished"
    if entry and (entry.error or entry.pruned):
        return "failed" if entry.error else "pruned"
    if state == "running":
        silence = time.time() - (run_dir / "status.json").stat().st_mtime
        return "interrupted" if silence > _SILENT_SECONDS else state
    return state or "not started"
