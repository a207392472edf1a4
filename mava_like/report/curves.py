"""From records to charts: a mean over seeds, in a band from their lowest to their highest."""

import io
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context, ticker
from matplotlib.figure import Figure

from mava_like.report.groups import Group, Run

COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#555555"
_DASHES = "solid", "dashed", "dotted", "dashdot"
_POINTS = 120

Series = tuple[np.ndarray, np.ndarray]


class Band(NamedTuple):
    """A curve over several seeds."""

    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


def style(index: int) -> tuple[str, str]:
    return COLOURS[index % len(COLOURS)], _DASHES[index // len(COLOURS) % len(_DASHES)]


def series(run: Run, source: str, field: str, against: str = "executor_steps") -> Series:
    """A field's finite values, averaged down to a number of points that a chart can show."""
    records = [r for r in run.of(source) if is_number(r.get(field)) and is_number(r.get(against))]
    points = np.array(sorted((r[against], r[field]) for r in records), float).reshape(-1, 2)
    if len(points) > _POINTS:
        points = np.array([part.mean(axis=0) for part in np.array_split(points, _POINTS)])
    return points[:, 0], points[:, 1]


def throughput(run: Run) -> Series:
    """Executor steps a second, over spans long enough to hold several blocks."""
    seconds, steps = series(run, "trainer", "executor_steps", "seconds")
    every = max(len(steps) // 30, 1)
    seconds, steps = seconds[::every], steps[::every]
    apart = np.diff(seconds) > 0
    return steps[1:][apart], np.diff(steps)[apart] / np.diff(seconds)[apart]


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def band(of_seeds: Sequence[Series]) -> Band | None:
    """Covers the span that all seeds have: a mean would jump where one of them begins or ends."""
    of_seeds = [each for each in of_seeds if len(each[0])]
    if not of_seeds:
        return None
    first, last = max(x.min() for x, _ in of_seeds), min(x.max() for x, _ in of_seeds)
    if first > last:
        return None
    grid = np.unique(np.concatenate([x for x, _ in of_seeds]).clip(first, last))
    grid = grid[np.unique(np.linspace(0, len(grid) - 1, 2 * _POINTS).round().astype(int))]
    values = np.array([np.interp(grid, x, y) for x, y in of_seeds])
    return Band(grid, values.mean(0), values.min(0), values.max(0))


def chart(groups: Sequence[Group], pick: Callable[[Run], Series], x_label: str) -> str | None:
    """Returns an SVG, or None without data. It holds no text of the user's: the page has that."""
    bands = {index: band([pick(run) for run in group.runs]) for index, group in enumerate(groups)}
    drawn = {index: each for index, each in bands.items() if each}
    if not drawn:
        return None
    figure = Figure(figsize=(5, 3))
    figure.subplots_adjust(0.13, 0.16, 0.97, 0.94)
    axes = figure.subplots()
    for index, (x, mean, low, high) in drawn.items():
        colour, dashes = style(index)
        if len(groups[index].runs) > 1:
            axes.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)
        axes.plot(x, mean, color=colour, linestyle=dashes, marker="o" if len(x) < 4 else None)
    axes.set_xlabel(x_label)
    axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    axes.yaxis.set_major_formatter(lambda y, _: f"{y / 1e3:g}k" if abs(y) >= 1e4 else f"{y:.4g}")
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    text = io.StringIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "mava-like"}):
        figure.savefig(
            text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    return re.sub(r"(?s)^.*?(?=<svg)", "", text.getvalue())
