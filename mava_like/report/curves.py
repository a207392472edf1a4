"""A run's records, reduced to curves of a size that can be kept for every run, and drawn."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mava_like.report import statistics
from mava_like.report.records import Columns, read_streams

AXES = "steps", "seconds"
OUTLINE_POINTS, TREND_POINTS = 600, 120
THROUGHPUT = "run", "steps_per_second"
_NO_METRICS = "seconds", "executor_steps", "final", "eval_step"
_THROUGHPUT_SPANS = 30  # Few, so that each holds several blocks of steps.
_LARGEST = float(np.finfo(np.float32).max)

Key = tuple[str, str]  # A source and one of its fields.


class Curve(NamedTuple):
    """One field of one run. Both arrays are [3, points]: steps, seconds and values.

    The seconds count from the run's own first step, since runs take different times to start.

    Attributes:
        outline: Actual records, among them every spike.
        trend: Means of neighbouring records. Statistics over runs are of these.
        records: How many there were.
    """

    outline: np.ndarray
    trend: np.ndarray
    records: int


@dataclasses.dataclass(frozen=True)
class Recorded:
    """What a report keeps of a run's records: its curves, and each source's last record."""

    curves: dict[Key, Curve]
    last: dict[str, dict[str, float]]


class Band(NamedTuple):
    """The interquartile mean of several runs along an axis."""

    x: np.ndarray
    y: statistics.Estimate


def read_recorded(run_dir: Path) -> Recorded:
    curves: dict[Key, Curve] = {}
    last = {}
    streams = read_streams(run_dir)
    if not any(np.any(each["executor_steps"] > 0) for each in streams.values()):
        for each in streams.values():  # A run on a dataset counts its updates.
            each["executor_steps"] = each.get("trainer_steps", each["executor_steps"])
    began = _time_of_first_step(list(streams.values()))
    for source, columns in streams.items():
        last[source] = {n: float(c[-1]) for n, c in columns.items() if math.isfinite(c[-1])}
        curves |= {(source, field): curve for field, curve in _curves(columns, began).items()}
    trainer = next((curve for key, curve in curves.items() if key[0].startswith("trainer")), None)
    if trainer and (rate := _throughput(trainer.trend)).size:
        curves[THROUGHPUT] = Curve(rate, rate, rate.shape[1])
    return Recorded(curves, last)


def _time_of_first_step(streams: Sequence[Columns]) -> float:
    """The steps before the first record are taken to have gone at the run's mean pace."""
    points = [np.stack([each["executor_steps"], each["seconds"]]) for each in streams]
    known = np.concatenate([np.empty((2, 0)), *points], axis=1)
    steps, seconds = known[:, np.isfinite(known).all(axis=0)]
    if not len(steps) or steps.min() == steps.max() > 0:
        return 0.0
    first = seconds.argmin()
    pace = np.ptp(seconds) / np.ptp(steps) if steps[first] else 0.0
    return max(float(seconds[first] - steps[first] * pace), 0.0)


def _curves(columns: Columns, began: float) -> dict[str, Curve]:
    order = np.argsort(columns["executor_steps"], kind="stable")
    steps = columns["executor_steps"][order]
    seconds = np.nan_to_num(columns["seconds"][order] - began)
    curves, has_steps = {}, np.isfinite(steps)
    for field in (name for name in columns if name not in _NO_METRICS):
        values = columns[field][order]
        if (kept := np.isfinite(values) & has_steps).any():
            points = np.stack([steps, seconds, values.clip(-_LARGEST, _LARGEST)])
            points = points if kept.all() else points[:, kept]
            outline = thinned(points, OUTLINE_POINTS).astype(np.float32)
            curves[field] = Curve(outline, means(points, TREND_POINTS), points.shape[1])
    return curves


def thinned(points: np.ndarray, limit: int) -> np.ndarray:
    """Keeps at most `limit` points: the ends, and the lowest and highest of each stretch between."""
    count = points.shape[1]
    if count <= limit:
        return points
    size = math.ceil(count / max(limit // 2 - 1, 1))
    stretches = np.pad(points[-1], (0, -count % size), "edge").reshape(-1, size)
    starts = np.arange(0, count, size)
    kept = [[0, count - 1], starts + stretches.argmin(axis=1), starts + stretches.argmax(axis=1)]
    return points[:, np.unique(np.concatenate(kept))]


def means(points: np.ndarray, limit: int) -> np.ndarray:
    """Returns at most `limit` points, each the mean of a stretch."""
    count = points.shape[1]
    if count <= limit:
        return points
    edges = np.arange(limit + 1) * count // limit
    return np.add.reduceat(points, edges[:-1], axis=1) / np.diff(edges)


def _throughput(trend: np.ndarray) -> np.ndarray:
    steps, seconds, _ = means(trend, _THROUGHPUT_SPANS)
    apart = np.diff(seconds) > 0
    rates = np.diff(steps)[apart] / np.diff(seconds)[apart]
    return np.stack([steps[1:][apart], seconds[1:][apart], rates])


def along(points: np.ndarray, against: str) -> np.ndarray:
    """Returns the sorted [2, points] of one axis and the values."""
    axis = AXES.index(against)
    return points[:, np.argsort(points[axis], kind="stable")][[axis, -1]]


def band(trends: Sequence[np.ndarray], against: str, limit: int = TREND_POINTS) -> Band | None:
    """Covers the span that all runs have: the line would jump where one of them begins or ends."""
    series = [along(trend, against) for trend in trends]
    if not series:
        return None
    first, last = max(x[0] for x, _ in series), min(x[-1] for x, _ in series)
    if first > last and against == "steps":
        return None
    # If one run ends before another's first record, its last value stands until that time.
    grid = np.unique(np.concatenate([x for x, _ in series]).clip(first, max(first, last)))
    grid = grid[np.unique(np.linspace(0, len(grid) - 1, limit).round().astype(int))]
    return Band(grid, statistics.iqm_curve(np.array([np.interp(grid, x, y) for x, y in series])))
