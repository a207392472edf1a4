"""Follows the evaluations of a run that another process is writing."""

import contextlib
import json
import math
from pathlib import Path
from typing import Any, NamedTuple

from mava_like.runs.metrics import METRICS_FILE


class Evaluation(NamedTuple):
    """One record of the evaluator. `score` is None if the record has no such number."""

    steps: float
    seconds: float
    score: float | None


class Evaluations:
    """Reads only what has been added since it last looked."""

    def __init__(self, run_dir: Path, field: str) -> None:
        self._path, self._field = run_dir / METRICS_FILE, field
        self._found: list[Evaluation] = []
        self._position, self._last_line = 0, b""

    def read(self) -> list[Evaluation]:
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._position - len(self._last_line))
            if file.read(len(self._last_line)) != self._last_line:  # Rewound to a checkpoint.
                self._found, self._position, self._last_line = [], file.seek(0), b""
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._position, self._last_line = self._position + len(line), line
                if b'"evaluator"' in line:
                    with contextlib.suppress(ValueError):
                        self._add(json.loads(line))
        return self._found

    def latest_score(self) -> float | None:
        return found[-1].score if (found := self.read()) else None

    def _add(self, record: dict[str, Any]) -> None:
        if record["source"] == "evaluator":
            score = record.get(self._field)
            score = score if isinstance(score, int | float) and math.isfinite(score) else None
            self._found.append(Evaluation(record["executor_steps"], record["seconds"], score))
