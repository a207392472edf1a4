"""The command `report`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from mava_like.cli import flags
from mava_like.report.writing import write_report
from mava_like.settings import setting


@dataclasses.dataclass(frozen=True)
class _ReportFlags:
    """mava-like report DIR...  Each DIR is a run's folder or holds some. Or a tournament's FILE.json."""

    out: str = setting(
        "report.html",
        "A page (.html), a figure (.pdf, .svg or .png), a LaTeX table (.tex) or the ranking (.csv).",
    )
    metric: str | None = setting(
        None,
        "The evaluator's field to rank by, or SOURCE/FIELD. With a leading -, lower is better. "
        "By default, the runs' --best_by.",
    )
    figure: str = setting(
        "curves",
        "What a figure shows: curves, scores, profile, improvement or settings.",
    )
    against: str = setting("steps", "What curves are drawn against: steps or seconds.")
    labels: dict[str, Any] = setting(
        {}, 'New names for methods, tasks or players: {"mine.py:Mine": "Ours"}.'
    )
    run_dir: str | None = setting(None, "One more DIR.")


def report(arguments: Sequence[str]) -> int:
    folders: list[str] = []
    options = flags.read(_ReportFlags, arguments, folders)
    folders += filter(None, [options.run_dir])
    write_report(
        folders, options.out, options.metric, options.figure, options.against, options.labels
    )
    print(f"Wrote {options.out}")
    return 0
