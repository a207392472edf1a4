"""Figures for a paper. Each is one column wide, and its text has the size that it is printed at."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from mava_like.errors import UsageError
from mava_like.report.comparison import THRESHOLDS, Comparison
from mava_like.report.statistics import MIN_RUNS, Estimate
from mava_like.report.style import Style, printable, style
from mava_like.report.tournament import Matrix

_WIDTH, _LINE_HEIGHT, _DPI = 3.25, 0.125, 300  # In inches.
_MAX_LINES = 35  # As many as there are styles.
_MAX_LABEL_LINES = 4
_STYLE: Any = {
    "font.size": 7,
    "axes.labelsize": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "grid.alpha": 0.3,
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.3,
    "text.parse_math": False,  # A name may hold dollar signs.
    "pdf.fonttype": 42,  # Conferences refuse the default, Type 3.
    "svg.fonttype": "none",
    "svg.hashsalt": "mava-like",
}
_NO_DATE: Any = {".pdf": {"CreationDate": None}, ".svg": {"Date": None}, ".png": {}}


class _Row(NamedTuple):
    label: str
    estimate: Estimate | None
    style: Style
    scores: Sequence[float] = ()


def save(compared: Comparison, path: Path, figure: str, against: str) -> None:
    with matplotlib.style.context(["default", _STYLE]):
        if figure == "curves":
            _save(_curves(compared, against), path)
        else:
            draw = {"scores": _scores, "profile": _profile, "improvement": _improvement}[figure]
            _save(draw(compared), path)


def _curves(compared: Comparison, against: str) -> Figure:
    key, tasks = compared.metric.key, compared.tasks
    bands = {group: compared.band(group, key, against) for group in compared.groups}
    if not any(bands.values()):
        raise UsageError(f"There is no curve of {compared.metric.title} to draw yet.")
    columns = min(len(tasks), 2)
    rows = math.ceil(len(tasks) / columns)
    figure = _figure_with_legend(compared, compared.methods, 0.45 + rows * (1.7, 1.25)[columns - 1])
    for place, task in enumerate(tasks):
        axes = figure.add_subplot(rows, columns, place + 1)
        for group, band in bands.items():
            if band and group.task == task:
                _draw_band(axes, *band, _style_of(compared, group.method))
        axes.set_title(_wrapped(task, 44 // columns))
        axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
        axes.xaxis.set_major_locator(ticker.MaxNLocator(6 // columns, steps=[1, 2, 2.5, 5, 10]))
        if place + columns >= len(tasks):
            axes.set_xlabel("Environment steps" if against == "steps" else "Seconds")
        if place % columns == 0:
            axes.set_ylabel(_wrapped(_metric_label(compared), 36 // columns + 2))
    return figure


def _scores(compared: Comparison) -> Figure:
    if compared.has_several_tasks:
        rows = [
            _Row(each.method, each.iqm, _style_of(compared, each.method))
            for each in compared.contenders
        ]
        return _intervals(compared, rows, "Normalised score (IQM)")
    rows = [
        _Row(
            f"{each.group.method}{f' on {each.group.task}' * (len(compared.tasks) > 1)} ({each.tally})",
            each.iqm,
            _style_of(compared, each.group.method),
            list(each.scores),
        )
        for each in compared.ranking
    ]
    return _intervals(compared, rows, f"Final {compared.metric.title} (IQM)")


def _profile(compared: Comparison) -> Figure:
    _require_rivals(compared, "profile")
    figure = _figure_with_legend(compared, [each.method for each in compared.contenders], 2.1)
    axes = figure.add_subplot(xlabel="Normalised score", ylabel="Share of runs above it")
    for each in compared.contenders:
        _draw_band(axes, THRESHOLDS, each.profile, _style_of(compared, each.method))
    return figure


def _improvement(compared: Comparison) -> Figure:
    _require_rivals(compared, "improvement")
    rows = [_Row(m, each, _style_of(compared, m)) for m, each in compared.improvements.items()]
    label = f"Probability that {compared.contenders[0].method} does better"
    figure = _intervals(compared, rows, label)
    figure.axes[0].axvline(0.5, color="grey", linewidth=0.8)
    figure.axes[0].set_xlim(-0.03, 1.03)
    return figure


def save_tournament(matrix: Matrix, path: Path) -> None:
    count = len(matrix.players)
    ranked = enumerate(zip(matrix.players, matrix.rating, strict=True), 1)
    labels = [
        _wrapped(f"{place}. {player} ({rating:.4g})", 22) for place, (player, rating) in ranked
    ]
    row_height = max(min(0.35, 2 / count), _LINE_HEIGHT * max(map(_line_count, labels)) + 0.03)
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure(figsize=(_WIDTH, 1.1 + count * row_height), layout="constrained")
        axes = figure.add_subplot(xlabel="Opponent", ylabel="Player (rating)")
        places = np.arange(count)
        cells = axes.pcolormesh(
            places, places, 100 * matrix.win_rate, cmap="RdBu", vmin=0, vmax=100
        )
        axes.invert_yaxis()
        axes.set_yticks(places, labels)
        numbered = places[:: math.ceil(count / 12)]
        axes.set_xticks(numbered, [str(place + 1) for place in numbered])
        axes.spines[:].set_visible(False)
        for (row, column), rate in np.ndenumerate(matrix.win_rate) if count <= 9 else ():
            colour = "white" if abs(rate - 0.5) > 0.3 else "black"
            axes.text(column, row, f"{100 * rate:.0f}", ha="center", va="center", color=colour)
        figure.colorbar(cells, location="top", label="Win rate (%)")
        _save(figure, path)


def _require_rivals(compared: Comparison, figure: str) -> None:
    if len(compared.contenders) < 2:
        raise UsageError(f"--figure={figure} needs two methods with finished runs on every task.")


def _figure_with_legend(compared: Comparison, methods: Sequence[str], height: float) -> Figure:
    if len(methods) > _MAX_LINES:
        raise UsageError(
            f"A figure can tell {_MAX_LINES} lines apart, and these runs need {len(methods)}. "
            "Name fewer runs, or use --figure=scores."
        )
    labels = [_wrapped(f"{method} ({_tally(compared, method)})", 48) for method in methods]
    note = _wrapped(_note(compared), 56)
    lines = sum(map(_line_count, [*labels, note]))
    figure = Figure(figsize=(_WIDTH, height + 1.15 * _LINE_HEIGHT * lines), layout="constrained")
    handles = [Line2D([], [], **_line(_style_of(compared, method))) for method in methods]
    legend = figure.legend(
        handles,
        # Matplotlib passes over a label that begins with an underscore.
        [f" {label}" if label.startswith("_") else label for label in labels],
        loc="outside lower center",
        frameon=False,
        handlelength=3,
        labelspacing=0.3,
        title=note,
        alignment="left",
    )
    legend.get_title().set_color("#555555")
    return figure


def _intervals(compared: Comparison, rows: Sequence[_Row], label: str) -> Figure:
    labels = [_wrapped(row.label, 24) for row in rows]
    row_height = _LINE_HEIGHT * max(map(_line_count, labels)) + 0.1
    figure = Figure(figsize=(_WIDTH, 0.85 + row_height * len(rows)), layout="constrained")
    axes = figure.add_subplot(xlabel=_wrapped(label, 30), ylim=(len(rows) - 0.5, -0.5))
    axes.set_yticks(range(len(rows)), labels)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    axes.grid(axis="x")
    for place, row in enumerate(rows):
        colour = row.style.colour
        axes.plot(row.scores, [place + 0.28] * len(row.scores), ".", color=colour, markersize=2.5)
        if row.estimate and row.estimate.low is not None:
            ends = row.estimate.low, row.estimate.high
            axes.hlines(place, *ends, color=colour, linewidth=6, alpha=0.5)
        if row.estimate:
            axes.plot(row.estimate.value, place, "|", color="black", markersize=8)
    note = _note(compared, "Bars are 95% intervals.")
    if left_out := sum(sum(each.left_out.values()) for each in compared.ranking):
        note += f" Failed or unfinished runs left out: {left_out}."
    figure.supxlabel(_wrapped(note, 56), fontsize=7, color="#555555")
    return figure


def _draw_band(axes: Axes, x: np.ndarray, y: Estimate, own: Style) -> None:
    if y.low is not None:
        axes.fill_between(x, y.low, y.high, color=own.colour, alpha=0.18, linewidth=0)
    axes.plot(x, y.value, marker="o" if len(x) < 4 else None, markersize=3, **_line(own))
    axes.grid(True)


def _line(own: Style) -> dict[str, Any]:
    return {"color": own.colour, "linestyle": (0, own.dashes) if own.dashes else "solid"}


def _style_of(compared: Comparison, method: str) -> Style:
    return style(compared.methods.index(method))


def _tally(compared: Comparison, method: str) -> str:
    """Says how many runs stand behind a method's lines, and what became of the others."""
    tallies = {s.group.task: s.tally for s in compared.ranking if s.group.method == method}
    if len(set(tallies.values())) == 1:
        return next(iter(tallies.values())) + " on each task" * (len(tallies) > 1)
    return "; ".join(tallies[task] for task in compared.tasks if task in tallies)


def _note(compared: Comparison, usual: str = "Shaded: 95% bootstrap interval.") -> str:
    few = [len(standing.scores) < MIN_RUNS for standing in compared.ranking if standing.iqm]
    if few and all(few):
        return "Too few seeds for an interval."
    return usual + f" Fewer than {MIN_RUNS} runs give none." * (any(few) or not few)


def _metric_label(compared: Comparison) -> str:
    metric = compared.metric
    title = metric.title if metric.field in metric.title else metric.title.capitalize()
    return title + " (IQM)" * any(len(group.runs) > 1 for group in compared.groups)


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(printable(text), width, max_lines=_MAX_LABEL_LINES, placeholder=" ...")


def _line_count(text: str) -> int:
    return text.count("\n") + 1


def _save(figure: Figure, path: Path) -> None:
    # Matplotlib cannot draw a picture of 2^16 pixels.
    dpi = min(_DPI, 60_000 / figure.get_figheight())
    figure.savefig(path, dpi=dpi, metadata=_NO_DATE[path.suffix.lower()])
