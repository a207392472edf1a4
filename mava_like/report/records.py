"""Reads the numbers of metrics.jsonl as columns, without a dict for each of millions of records."""

import collections
import itertools
import json
import math
import re
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from mava_like.runs.metrics import METRICS_FILE

Columns = dict[str, np.ndarray]  # By field, with NaN where a record has no such number.

_CHUNK_BYTES = 2**18  # Its values then stay in the processor's cache.
_OPENING = b'{"source": "'
_PLAIN_NAME = re.compile(r"[ !#-\[\]-~]+")  # msgspec takes no name that JSON would escape.


def read_streams(run_dir: Path) -> dict[str, Columns]:
    """Returns the columns of each source. A team's records are a source of their own, `trainer/NAME`."""
    path = run_dir / METRICS_FILE
    if not path.exists():
        return {}
    parsers: dict[bytes, _Parser] = collections.defaultdict(_Parser)
    chunks: dict[str, list[Columns]] = collections.defaultdict(list)
    head = len(_OPENING) + 4
    with path.open("rb", buffering=_CHUNK_BYTES) as file:
        while lines := file.readlines(_CHUNK_BYTES):
            # Lines that open alike have much the same fields, which keeps each parser narrow.
            alike: dict[bytes, list[bytes]] = collections.defaultdict(list)
            for line in lines:
                alike[line[:head]].append(line)
            if not all(opening.startswith(_OPENING) for opening in alike):
                alike = {b"": lines}
            for opening, members in alike.items():
                for source, columns in _by_source(parsers[opening].parse(members)).items():
                    chunks[source].append(columns)
    return {source: _joined(parts) for source, parts in chunks.items()}


class _Parser:
    """Decodes lines into structs of the fields that it has met so far."""

    def __init__(self) -> None:
        self._learn(["source", "team", "executor_steps", "seconds"])

    def parse(self, lines: Sequence[bytes]) -> dict[str, list[Any]]:
        """Returns each field's values, with None where a record lacks it."""
        try:
            rows = map(msgspec.structs.astuple, map(self._decode, lines))
            values = list(itertools.chain.from_iterable(rows))
        except (msgspec.DecodeError, UnicodeError):  # A new field, a NaN, or a line cut short.
            records = list(filter(None, map(_as_record, lines)))
            names = list(dict.fromkeys(itertools.chain(self._names, *records)))
            if names != self._names:
                self._learn(names)
            values = [record.get(name) for record in records for name in names]
        return {name: values[i :: len(self._names)] for i, name in enumerate(self._names)}

    def _learn(self, names: list[str]) -> None:
        self._names = names
        spellings = {
            f"field_{i}": name if _PLAIN_NAME.fullmatch(name) else f"\x7f{i}"
            for i, name in enumerate(names)
        }
        fields: Any = [(field, Any, None) for field in spellings]
        record = msgspec.defstruct(
            "Record", fields, rename=spellings, forbid_unknown_fields=True, gc=False
        )
        self._decode = msgspec.json.Decoder(record).decode


def _as_record(line: bytes) -> dict[str, Any] | None:
    try:
        record = json.loads(line)
    except ValueError:
        return None
    return record if isinstance(record, dict) else None


def _by_source(values: dict[str, list[Any]]) -> dict[str, Columns]:
    if not values["source"]:
        return {}
    sources, teams = values.pop("source"), values.pop("team")
    columns = {name: _as_numbers(column) for name, column in values.items()}
    if sources.count(sources[0]) == teams.count(teams[0]) == len(sources):
        return {_source(sources[0], teams[0]): columns}
    rows = collections.defaultdict(list)
    for row, source in enumerate(map(_source, sources, teams)):
        rows[source].append(row)
    indices = {source: np.array(own) for source, own in rows.items()}
    return {s: {name: each[own] for name, each in columns.items()} for s, own in indices.items()}


def _source(source: Any, team: Any) -> str:
    return str(source) if team is None else f"{source}/{team}"


def _as_numbers(column: list[Any]) -> np.ndarray:
    if column[0] is None and column.count(None) == len(column):
        return np.full(len(column), math.nan)
    try:
        return np.frombuffer(struct.pack(f"{len(column)}d", *column))  # Sooner than np.array.
    except struct.error:
        return np.array([x if isinstance(x, int | float) else math.nan for x in column], float)


def _joined(parts: Sequence[Columns]) -> Columns:
    names = dict.fromkeys(name for part in parts for name in part)
    gaps = [np.full(len(part["seconds"]), math.nan) for part in parts]
    return {
        name: np.concatenate([part.get(name, gap) for part, gap in zip(parts, gaps, strict=True)])
        for name in names
    }
