"""A run's records as a CSV file for each source."""

import csv
import io
import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mava_like.graph import runtime
from mava_like.runs.metrics import newest_records, read_records
from mava_like.runs.tail import lines_backwards


class CsvSink:
    """Keeps csv/ in step with metrics.jsonl, which gets each record first."""

    def __init__(self, run_dir: Path) -> None:
        self._run_dir = run_dir
        self._columns: dict[str, list[str]] = {}

    def write(self, record: Mapping[str, Any]) -> None:
        source = record["source"]
        path = self._run_dir / "csv" / (re.sub(r"[^\w-]", "_", source) + ".csv")
        if not (columns := self._columns.get(source) or self._rewound(path, source)):
            self._columns[source] = self._written_anew(path, source)
            return
        if added := [name for name in map(as_cell, record) if name not in columns]:
            with path.open(newline="", encoding="utf-8") as file:
                rows = (
                    row + [""] * len(added) for row in itertools.islice(csv.reader(file), 1, None)
                )
                _replace(path, columns := columns + added, rows)
        self._columns[source] = columns
        with path.open("a", newline="", encoding="utf-8") as file:
            csv.writer(file).writerow(_row(record, columns))

    def _rewound(self, path: Path, source: str) -> list[str] | None:
        """Cuts off what a resume has set aside. Returns the columns, unless the file lacks records."""
        records = newest_records(self._run_dir, json.dumps({"source": source})[1:-1])
        own = (record for record in records if record["source"] == source)
        if not path.exists() or not (last_kept := next(itertools.islice(own, 1, None), None)):
            return None
        with path.open(newline="", encoding="utf-8", errors="replace") as file:
            columns = next(csv.reader(file), [])
        csv.writer(row := io.StringIO()).writerow(_row(last_kept, columns))
        for line, end in lines_backwards(path, wanted := row.getvalue().encode()):
            if line == wanted and {*map(as_cell, last_kept)} <= {*columns}:
                os.truncate(path, end)
                return columns
        return None

    def _written_anew(self, path: Path, source: str) -> list[str]:
        def records() -> Iterator[dict[str, Any]]:
            for record in read_records(self._run_dir):
                runtime.current().heartbeat()
                if record["source"] == source:
                    yield record

        columns = list({as_cell(name): None for record in records() for name in record})
        _replace(path, columns, (_row(record, columns) for record in records()))
        return columns


def as_cell(value: Any) -> Any:
    """A spreadsheet would run a cell that begins like a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def _row(record: Mapping[str, Any], columns: Sequence[str]) -> list[Any]:
    cells = {as_cell(name): as_cell(value) for name, value in record.items()}
    return list(map(cells.get, columns))


def _replace(path: Path, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    path.parent.mkdir(exist_ok=True)
    temporary = path.with_name(f".{path.name}.tmp")
    with temporary.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(itertools.chain([columns], rows))
    temporary.replace(path)
