"""Further places for a run's records, by the names that `--sinks` takes."""

import csv
import functools
import hashlib
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mava_like.errors import UsageError, import_extra, suggestion
from mava_like.host import references
from mava_like.runs.folder import read_config
from mava_like.runs.metrics import read_records


class CsvSink:
    """A file for each source in csv/. It is written anew from metrics.jsonl when its columns grow."""

    def __init__(self, run_dir: Path) -> None:
        self._run_dir = run_dir
        self._columns: dict[str, dict[str, None]] = {}

    def write(self, record: Mapping[str, Any]) -> None:
        source = record["source"]
        path = self._run_dir / "csv" / (re.sub(r"[^\w-]", "_", source) + ".csv")
        # The first record of a launch also rewrites the file, without what a resume has set aside.
        is_new = not record.keys() <= self._columns.get(source, {}).keys()
        rows = [record]
        if is_new:
            rows = [each for each in read_records(self._run_dir) if each["source"] == source]
            self._columns[source] = {name: None for row in rows for name in row}
            path.parent.mkdir(exist_ok=True)
        columns = self._columns[source]
        with path.open("w" if is_new else "a", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            if is_new:
                writer.writerow(map(_as_text, columns))
            writer.writerows([_as_text(row.get(name)) for name in columns] for row in rows)


def _as_text(value: Any) -> Any:
    """A spreadsheet would run a cell that begins like a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


class WandbSink:
    """Weights & Biases, set up by its own WANDB_ variables. A resumed run keeps its id."""

    def __init__(self, run_dir: Path) -> None:
        import wandb

        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "mava-like"),
            name=os.environ.get("WANDB_NAME", run_dir.name),
            id=os.environ.get("WANDB_RUN_ID", hashlib.sha256(bytes(run_dir)).hexdigest()[:16]),
            resume="allow",
            dir=run_dir,
            config=read_config(run_dir),
            settings=wandb.Settings(console="off", silent=True),
        )
        self._run.define_metric("*", step_metric="executor_steps")

    def write(self, record: Mapping[str, Any]) -> None:
        values = {f"{record['source']}/{name}": v for name, v in record.items() if name != "source"}
        self._run.log(values | {"executor_steps": record["executor_steps"]})

    def close(self) -> None:
        self._run.finish()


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
    wandb = import_extra("wandb", "wandb")
    if os.environ.get("WANDB_MODE", "online") == "online" and not wandb.api.api_key:
        raise UsageError("--sinks=wandb: run `wandb login` first, or set WANDB_MODE=offline.")
