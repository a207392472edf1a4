"""A run's records as a CSV file for each source."""

import csv
import io
import itertools
import json
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mava_like.graph import runtime
from mava_like.host.appending import append_to
from mava_like.runs.metrics import as_stored, newest_records, read_records
from mava_like.runs.tail import lines_backwards
from mava_like.runs.whole_files import writing_whole

_LOG = logging.getLogger(__name__)

_Record = Mapping[str, Any]


class CsvSink:
    """Keeps csv/ in step with metrics.jsonl, which gets each record first."""

    def __init__(self, run_dir: Path) -> None:
        self._run_dir, self._folder = run_dir, run_dir / "csv"
        self._columns: dict[Path, list[str]] = {}  # Of the files that are in step.

    def write(self, record: _Record) -> None:
        record = as_stored(record)
        if (path := self._path_of(record["source"])) not in self._columns:
            self._bring_in_step(record["source"], record)
        columns = self._columns[path]
        if added := [name for name in map(as_cell, record) if name not in columns]:
            with path.open(newline="", encoding="utf-8") as file:
                rows = (
                    row + [""] * len(added) for row in itertools.islice(csv.reader(file), 1, None)
                )
                _replace(path, columns := columns + added, rows)
            self._columns[path] = columns
        append_to(path, _line(record, columns))

    def rewind(self) -> None:
        """Follows metrics.jsonl back to a checkpoint, also for sources that may not write again."""
        for path in list(self._folder.glob("*.csv")):
            with path.open(newline="", encoding="utf-8", errors="replace") as file:
                source = next(csv.DictReader(file), {}).get("source")
            if source and self._path_of(source) == path:  # The user may keep other tables here.
                self._bring_in_step(source)

    def _path_of(self, source: str) -> Path:
        return self._folder / (re.sub(r"[^\w-]", "_", source) + ".csv")

    def _bring_in_step(self, source: str, upcoming: _Record | None = None) -> None:
        """Gives the file the rows of metrics.jsonl, without the record that is about to be added."""

        def own(records: Iterable[_Record]) -> Iterator[_Record]:
            for record in records:
                runtime.current().heartbeat()
                if record["source"] == source and record != upcoming:
                    yield record

        path, marker = self._path_of(source), json.dumps({"source": source})[1:-1]
        last = next(own(newest_records(self._run_dir, marker)), None)
        if not (columns := last and _cut_after(path, last)):
            if last and path.exists():
                _LOG.warning("%s lacks records, so it is written anew from metrics.jsonl.", path)
            names = {
                as_cell(n): None for record in own(read_records(self._run_dir)) for n in record
            }
            columns = list(names)
            _replace(path, columns, (_row(x, columns) for x in own(read_records(self._run_dir))))
        self._columns[path] = columns


def as_cell(value: Any) -> Any:
    """A spreadsheet would run a cell that begins like a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def _cut_after(path: Path, last: _Record) -> list[str] | None:
    """Ends the file with this record's row and returns the columns, unless it lacks that row."""
    if not path.exists():
        return None
    with path.open(newline="", encoding="utf-8", errors="replace") as file:
        columns = next(csv.reader(file), [])
    if {*map(as_cell, last)} <= {*columns}:
        for line, end in lines_backwards(path, wanted := _line(last, columns)):
            if line == wanted:
                os.truncate(path, end)
                return columns
    return None


def _row(record: _Record, columns: Sequence[str]) -> list[Any]:
    cells = {as_cell(name): as_cell(value) for name, value in record.items()}
    return list(map(cells.get, columns))


def _line(record: _Record, columns: Sequence[str]) -> bytes:
    csv.writer(text := io.StringIO()).writerow(_row(record, columns))
    return text.getvalue().encode()


def _replace(path: Path, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    path.parent.mkdir(exist_ok=True)
    with (
        writing_whole(path) as temporary,
        temporary.open("w", newline="", encoding="utf-8") as file,
    ):
        csv.writer(file).writerows(itertools.chain([columns] if columns else [], rows))
