"""Further places for a run's records, by the names that `--sinks` takes."""

import functools
import netrc
import os
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mava_like.errors import UsageError, import_extra, suggestion
from mava_like.host import references
from mava_like.runs.checkpoints import CheckpointFolder
from mava_like.runs.csv_sink import CsvSink
from mava_like.runs.folder import read_config
from mava_like.runs.metrics import series_of

_WANDB_ID_FILE = "wandb_id"


class WandbSink:
    """Weights & Biases, set up by its own WANDB_ variables. A resumed run keeps its id."""

    def __init__(self, run_dir: Path) -> None:
        import wandb

        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "mava-like"),
            name=os.environ.get("WANDB_NAME", run_dir.name),
            id=_wandb_id(run_dir),
            resume="allow",
            reinit="create_new",  # Mapped runs share a process.
            dir=run_dir,
            config=(config := read_config(run_dir)),
            settings=wandb.Settings(console="off", silent=True),
        )
        self._axis = "trainer_steps" if (config or {}).get("dataset") else "executor_steps"
        self._run.define_metric("*", step_metric=self._axis)

    def write(self, record: Mapping[str, Any]) -> None:
        values = {
            f"{series_of(record)}/{n}": v for n, v in record.items() if n not in ("source", "team")
        }
        self._run.log(values | {self._axis: record[self._axis]})

    def close(self) -> None:
        self._run.finish()


def _wandb_id(run_dir: Path) -> str:
    """Kept in the folder, so that it follows a run that moves, and no later run at that path has it."""
    path = run_dir / _WANDB_ID_FILE
    kept = path.read_text().strip() if path.exists() else ""
    # W&B cannot set records aside, so a run that starts again from zero becomes a new one there.
    is_resumed = CheckpointFolder(run_dir / "checkpoints").can_resume()
    run_id = os.environ.get("WANDB_RUN_ID") or (is_resumed and kept) or secrets.token_hex(8)
    if run_id != kept:
        path.write_text(run_id + "\n")
    return run_id


_BY_NAME = {"csv": CsvSink, "wandb": WandbSink}


def find_sink(sink: Any, run_dir: Path) -> Callable[[], Any]:
    """Returns what makes a sink, given its name, a `file.py:name`, or such a maker itself."""
    if isinstance(sink, str) and sink.lower() in _BY_NAME:
        if sink.lower() == "wandb":
            _check_wandb()
        return functools.partial(_BY_NAME[sink.lower()], run_dir)
    make = references.load(sink, "sinks") if isinstance(sink, str) and ":" in sink else sink
    if not callable(make):
        raise UsageError(
            f"--sinks takes csv, wandb, or a class or function as file.py:name, but got {sink!r}."
            + suggestion(str(sink), _BY_NAME)
        )
    return make


def _check_wandb() -> None:
    # What `wandb.setup()` would give, from W&B's variables and files, without starting its server.
    settings = import_extra("wandb.sdk.wandb_setup", "wandb").singleton().settings
    is_offline = settings.mode in ("offline", "dryrun", "disabled")
    has_key = settings.api_key or settings.identity_token_file or _has_login(settings.base_url)
    if not is_offline and not has_key:
        raise UsageError("--sinks=wandb: run `wandb login` first, or set WANDB_MODE=offline.")


def _has_login(url: str) -> bool:
    """Looks where `wandb login` writes. `wandb.login()` would prompt, or call the server."""
    try:
        logins = netrc.netrc(os.path.expanduser(os.environ.get("NETRC") or "~/.netrc"))
    except (OSError, netrc.NetrcParseError):
        return False
    address = urlsplit(url)
    return any(logins.authenticators(host) for host in (address.netloc, address.hostname or ""))
