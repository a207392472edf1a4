"""Final scores and tournaments as booktabs tables, to `\\input` into a paper."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mava_like.report import statistics
from mava_like.report.comparison import Comparison
from mava_like.report.latex_text import number, text
from mava_like.report.statistics import Estimate, Tasks
from mava_like.report.tournament import Matrix

_NO_SCORE = "--"


def save_ranking(compared: Comparison, path: Path) -> None:
    """The methods are the rows and the tasks are the columns, unless there are more tasks."""
    columns = [(task, _on_task(compared, task)) for task in compared.tasks]
    if compared.has_several_tasks:
        columns.append(("Normalised", _over_tasks(compared)))
    rows = [["Method", *(text(title) for title, _ in columns)]]
    for method in compared.methods:
        rows.append([text(method), *(cells.get(method, _NO_SCORE) for _, cells in columns)])
    if len(compared.tasks) > len(compared.methods):
        rows = [list(column) for column in zip(*rows, strict=True)]
        rows[0][0] = "Task"
    _write(path, rows, _notes(compared, "".join(cell for row in rows[1:] for cell in row[1:])))


def save_tournament(matrix: Matrix, path: Path) -> None:
    """Has the win rates, or the returns where there are none."""
    names, values = list(map(text, matrix.short_names)), next(iter(matrix.tables.values()))
    if matrix.rating is None:
        rows = [[name, *map(number, row)] for name, row in zip(names, values, strict=True)]
        _write(path, [["Player", *names], *rows], ["Mean return of the row with the column."])
        return
    rows = [
        [name, f"${rating:.0f}$", *(f"${100 * rate:.0f}$" for rate in row)]
        for name, rating, row in zip(names, matrix.rating, values, strict=True)
    ]
    note = "Win rate (%) of the row against the column."
    _write(path, [["Player", "Rating", *names], *rows], [note])


def _on_task(compared: Comparison, task: str) -> dict[str, str]:
    sign, standings = compared.metric.sign, compared.scored_on(task)
    winner = _winner({x.group.method: [sign * x.scores] for x in compared.competing_on(task)})
    return {
        each.group.method: _cell(each.iqm, each.scores, each.group.method == winner)
        for each in standings
        if each.iqm
    }


def _over_tasks(compared: Comparison) -> dict[str, str]:
    winner = _winner({each.method: each.scores for each in compared.overall})
    return {
        each.method: _cell(each.iqm, np.concatenate(each.scores), each.method == winner)
        for each in compared.overall
    }


def _winner(best_first: Mapping[str, Tasks]) -> str | None:
    scores = list(best_first.values())
    is_ahead = len(scores) > 1 and statistics.is_ahead(scores[0], scores[1:])
    return next(iter(best_first)) if is_ahead else None


def _cell(iqm: Estimate, scores: np.ndarray, is_winner: bool) -> str:
    value = f"{{\\boldmath{number(iqm.value)}}}" if is_winner else number(iqm.value)
    if iqm.low is not None:
        return f"{value} {{\\scriptsize[{number(iqm.low)}, {number(iqm.high)}]}}"
    if len(scores) > 1:
        return f"{value} {{\\scriptsize({number(scores.min())} to {number(scores.max())})}}"
    return value


def _notes(compared: Comparison, cells: str) -> list[str]:
    """Explains only the marks that the cells have. Each note is short, since it is one line."""
    sizes = sorted({len(each.scores) for each in compared.ranking if each.iqm}) or [0]
    runs = f"{sizes[0]} to {sizes[-1]}" if len(sizes) > 1 else str(sizes[0])
    left_out = sum(sum(each.left_out.values()) for each in compared.ranking)
    notes = [
        (f"Final {compared.metric.title}: IQM of {runs} run{'s' * (runs != '1')}.", True),
        ("Lower is better.", compared.metric.sign < 0),
        ("Normalised: each task's worst run is 0, its best 1.", compared.has_several_tasks),
        ("[ ]: 95% interval.", "scriptsize[" in cells),
        ("( ): range of the runs, too few for an interval.", "scriptsize(" in cells),
        ("Bold: ahead of all others by more than chance.", "boldmath" in cells),
        (f"Failed or unfinished runs left out: {left_out}.", left_out),
    ]
    return [note for note, applies in notes if applies]


def _write(path: Path, rows: Sequence[Sequence[str]], notes: Sequence[str]) -> None:
    # Without its braces, a name that begins with [ or * would be an option of the line before.
    header, *body = (" & ".join([f"{{{name}}}", *cells]) + r" \\" for name, *cells in rows)
    width = len(rows[0])
    lines = [
        r"% Needs \usepackage{booktabs}.",
        rf"\begin{{tabular}}{{l{'r' * (width - 1)}}}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        *(rf"\multicolumn{{{width}}}{{l}}{{\scriptsize {text(note)}}} \\" for note in notes),
        r"\end{tabular}",
    ]
    path.write_text("\n".join(lines) + "\n", "ascii")
