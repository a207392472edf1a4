"""Rankings as CSV files."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from mava_like.report.comparison import Comparison, Standing
from mava_like.report.folders import differing_settings, json_text
from mava_like.report.statistics import MIN_RUNS
from mava_like.report.tournament import Matrix
from mava_like.runs.csv_sink import as_cell


def save_ranking(compared: Comparison, path: Path) -> None:
    """The settings that differ come before the results, and those that all rows share after."""
    leading = list(dict.fromkeys(["system", "env", *differing_settings(compared.runs)]))
    shared = [name for name in compared.runs[0].settings if name not in leading]
    results = [_results(compared, standing) for standing in compared.ranking]

    def titles(names: Sequence[str]) -> list[str]:
        return [f"config/{name}" if name in results[0] else name for name in names]

    def cells(standing: Standing, names: Sequence[str]) -> list[Any]:
        values = map(standing.group.settings.get, names)
        return [json_text(v) if isinstance(v, dict | list | bool) else v for v in values]

    rows = [
        [*cells(standing, leading), *own.values(), *cells(standing, shared)]
        for standing, own in zip(compared.ranking, results, strict=True)
    ]
    _write(path, [[*titles(leading), *results[0], *titles(shared)], *rows])


def _results(compared: Comparison, standing: Standing) -> dict[str, Any]:
    value, low, high = standing.iqm or (None, None, None)
    failed = standing.left_out.get("failed", 0)
    notes = [f"{count} {state}" for state, count in standing.left_out.items()]
    notes += ["too few seeds for an interval"] * (0 < len(standing.scores) < MIN_RUNS)
    return {
        "runs": len(standing.scores),
        "mean": standing.scores.mean() if standing.iqm else None,
        "iqm": value,
        "iqm_low": low,
        "iqm_high": high,
        "rank": compared.rank(standing),
        "failed": failed,
        "unfinished": sum(standing.left_out.values()) - failed,
        "note": "; ".join(notes),
        "metric": compared.metric.field,
        "scores": json_text(sorted(standing.scores.tolist())),
        "method": standing.group.method,
        "task": standing.group.task,
    }


def save_tournament(matrix: Matrix, path: Path) -> None:
    columns = [] if matrix.rating is None else [("rating", matrix.rating)]
    for name, cells in matrix.tables.items():
        columns += zip((f"{name}/{player}" for player in matrix.full_names), cells.T, strict=True)
    header, values = zip(*columns, strict=True)
    _write(path, [["player", *header], *zip(matrix.full_names, *values, strict=True)])


def _write(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
        csv.writer(file).writerows(map(as_cell, row) for row in rows)
