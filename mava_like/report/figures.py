"""Figures for a paper. Each is one column wide, and its text has the size that it is printed at."""

import io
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
from mava_like.report import curves
from mava_like.report.comparison import THRESHOLDS, Comparison
from mava_like.report.folders import json_text
from mava_like.report.groups import Group
from mava_like.report.statistics import Estimate
from mava_like.report.style import Style, printable, style
from mava_like.report.tournament import Matrix, heat_map
from mava_like.schedules import steps_of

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


@matplotlib.style.context(["default", _STYLE])
def save(compared: Comparison, path: Path, figure: str, against: str) -> None:
    others = {"scores": _scores, "profile": _profile, "improvement": _improvement}
    others["settings"] = _settings
    _save(_curves(compared, against) if figure == "curves" else others[figure](compared), path)


def _curves(compared: Comparison, against: str) -> Figure:
    key, tasks = compared.metric.key, compared.tasks
    bands = {group: compared.band(group, key, against) for group in compared.groups}
    if not any(compared.drawn_runs(group, key) for group in compared.groups):
        raise UsageError(f"There is no curve of {compared.metric.title} to draw yet.")
    seeds = {group: _seeds(compared, group, band, against) for group, band in bands.items()}
    note = _note(
        ("Shaded: 95% interval.", any(band and band.y.low is not None for band in bands.values())),
        ("Thin lines: single seeds, where too few for an interval.", any(seeds.values())),
    )
    columns = min(len(tasks), 2)
    rows = math.ceil(len(tasks) / columns)
    height = 0.45 + rows * (1.7, 1.25)[columns - 1]
    figure = _figure_with_legend(compared, compared.methods, height, note)
    for place, task in enumerate(tasks):
        axes = figure.add_subplot(rows, columns, place + 1)
        for group in (group for group in compared.groups if group.task == task):
            own = _style_of(compared, group.method)
            for x, y in seeds[group]:
                marker = "." if len(x) < 4 else None
                axes.plot(x, y, marker=marker, color=own.colour, linewidth=0.5, alpha=0.4, zorder=1)
            if band := bands[group]:
                _draw_band(axes, *band, own)
        axes.set_title(_wrapped(task, (40, 18)[columns - 1]))
        axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
        axes.xaxis.set_major_locator(ticker.MaxNLocator(6 // columns, steps=[1, 2, 2.5, 5, 10]))
        if place + columns >= len(tasks):
            axes.set_xlabel(compared.steps_label if against == "steps" else "Seconds")
        if place % columns == 0:
            axes.set_ylabel(_wrapped(_metric_label(compared), 36 // columns + 2))
    return figure


def _seeds(
    compared: Comparison, group: Group, band: curves.Band | None, against: str
) -> list[np.ndarray]:
    """The lines of single runs, which show the spread where no interval can."""
    key = compared.metric.key
    runs = compared.drawn_runs(group, key)
    if len(runs) < 2 or (band and band.y.low is not None):
        return []
    return [curves.along(compared.recorded[run].curves[key].trend, against) for run in runs]


def _scores(compared: Comparison) -> Figure:
    if compared.has_several_tasks:
        rows = [
            _Row(c.method, c.iqm, _style_of(compared, c.method), list(np.concatenate(c.scores)))
            for c in compared.overall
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
    _require_two_methods(compared, "profile")
    methods = [each.method for each in compared.overall]
    figure = _figure_with_legend(compared, methods, 2.1, "Shaded: 95% interval.")
    axes = figure.add_subplot(xlabel="Normalised score", ylabel="Share of runs above it")
    for each in compared.overall:
        _draw_band(axes, THRESHOLDS, each.profile, _style_of(compared, each.method))
    return figure


def _improvement(compared: Comparison) -> Figure:
    _require_two_methods(compared, "improvement")
    rows = [_Row(m, each, _style_of(compared, m)) for m, each in compared.improvements.items()]
    label = f"Probability that {compared.overall[0].method} does better"
    figure = _intervals(compared, rows, label)
    figure.axes[0].axvline(0.5, color="grey", linewidth=0.8)
    figure.axes[0].set_xlim(-0.03, 1.03)
    return figure


@matplotlib.style.context(["default", _STYLE])
def settings_as_svg(compared: Comparison) -> bytes:
    _settings(compared).savefig(file := io.BytesIO(), format="svg", metadata=_NO_DATE[".svg"])
    return file.getvalue()


def _settings(compared: Comparison) -> Figure:
    """Each member's settings over time. A jump is a takeover."""
    members = [(run, group.method) for group in compared.groups for run in group.runs if run.course]
    if not members:
        raise UsageError("--figure=settings needs the members of a population, from `sweep --pbt`.")
    names = list(dict.fromkeys(name for run, _ in members for name in run.course))
    methods = [method for _, method in members] if len(members) <= _MAX_LINES else []
    figure = _figure_with_legend(
        compared, methods, 0.45 + 1.3 * len(names), "A jump is a takeover."
    )
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(len(names), 1, place, ylabel=_wrapped(name, 24))
        values = [value for run, _ in members for _, value in run.course.get(name, ())]
        is_numeric = all(type(value) in (int, float) for value in values)
        for run, method in (each for each in members if name in each[0].course):
            steps, own = zip(*run.course[name], strict=True)
            shown = [x if is_numeric else _wrapped(json_text(x), 16) for x in (*own, own[-1])]
            end = max(steps_of(run.status["counts"]), steps[-1])
            axes.step([*steps, end], shown, where="post", **_line(_style_of(compared, method)))
        if is_numeric and 0 < 10 * min(values) < max(values):
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
            axes.yaxis.set_minor_formatter(ticker.NullFormatter())
        axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    axes.set_xlabel(compared.steps_label)
    return figure


def save_tournament(matrix: Matrix, path: Path) -> None:
    """Draws the win rates, or the returns where there are none."""
    name, values = next(iter(matrix.tables.items()))
    count, colours, is_rate = len(matrix.players), heat_map(name, values), name == "win_rate"
    names = labels = [_wrapped(player, 20) for player in matrix.short_names]
    if matrix.rating is not None:
        rated = zip(matrix.short_names, matrix.rating, strict=True)
        labels = [_wrapped(f"{player} ({rating:.4g})", 20) for player, rating in rated]
    row_height = max(min(0.35, 2 / count), _LINE_HEIGHT * max(map(_line_count, labels)) + 0.03)
    size = max(_WIDTH, 1.3 + count * _LINE_HEIGHT * max(map(_line_count, names)))
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure(figsize=(size, 2 + count * row_height), layout="constrained")
        axes = figure.add_subplot(
            xlabel="Opponent" if is_rate else "Partner",
            ylabel="Player (rating)" if is_rate else "Player",
        )
        places = np.arange(count)
        cells = axes.pcolormesh(places, places, values, cmap=colours.cmap, norm=colours.norm)
        axes.invert_yaxis()
        axes.set_yticks(places, labels)
        axes.set_xticks(places, names, rotation=90)
        axes.spines[:].set_visible(False)
        for (row, column), value in (
            np.ndenumerate(values) if count <= (9 if is_rate else 6) else ()
        ):
            text = f"{100 * value:.0f}" if is_rate else f"{value:.3g}"
            axes.text(column, row, text, ha="center", va="center", color=colours.ink(value))
        figure.colorbar(
            cells,
            location="top",
            label="Win rate (%)" if is_rate else "Mean return",
            format=ticker.PercentFormatter(1, symbol="") if is_rate else None,
        )
        _save(figure, path)


def _require_two_methods(compared: Comparison, figure: str) -> None:
    if len(compared.overall) < 2:
        raise UsageError(f"--figure={figure} needs two methods with finished runs on every task.")


def _figure_with_legend(
    compared: Comparison, methods: Sequence[str], height: float, note: str
) -> Figure:
    if len(methods) > _MAX_LINES:
        raise UsageError(
            f"A figure can tell {_MAX_LINES} lines apart, and these runs need {len(methods)}. "
            "Name fewer runs, or use --figure=scores."
        )
    labels = [_wrapped(f"{method} ({_tally(compared, method)})", 48) for method in methods]
    note = _wrapped(note, 56)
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
    has_bar = [row.estimate.low is not None for row in rows if row.estimate]
    note = _note(
        ("Bars are 95% intervals.", any(has_bar)),
        ("Dots are single runs.", any(row.scores for row in rows)),
        (
            f"Too few seeds for {'some intervals' if any(has_bar) else 'an interval'}.",
            not all(has_bar),
        ),
    )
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


def _note(*sentences: tuple[str, bool]) -> str:
    return " ".join(sentence for sentence, applies in sentences if applies)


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
