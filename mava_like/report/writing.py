"""Writes the kind of report that a file's suffix names."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from mava_like.errors import UsageError, suggestion
from mava_like.report.curves import AXES
from mava_like.report.labels import checked
from mava_like.runs.outputs import refuse_suffixes, replacing
from mava_like.runs.study import BEST_FLAGS, JOURNAL, STUDY

Sources = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

FIGURES = "curves", "scores", "profile", "improvement", "settings"
_IMAGES = ".pdf", ".svg", ".png"
_OTHER_FORMATS = ".jpg .jpeg .gif .webp .eps .tif .tiff .json .md .tsv .xlsx"


def write_report(
    sources: Sources,
    out: str | os.PathLike[str] = "report.html",
    metric: str | None = None,
    figure: str = "curves",
    against: str = "steps",
    labels: Mapping[str, str] | None = None,
) -> Path:
    """Compares runs, and returns the path of the file that it wrote. Imports no code that they name.

    Args:
        sources: Run folders or folders that hold them, or one JSON file of a tournament.
        out: A page (.html), a figure (.pdf, .svg or .png), a LaTeX table (.tex), or the ranking (.csv).
        metric: The field to rank by, with a leading `-` if lower is better. By default, the runs'
            `best_by`.
        figure: What a figure shows: `curves`, `scores`, `profile`, `improvement`, or a
            population's `settings`.
        against: What curves are drawn against: `steps` or `seconds`.
        labels: New names for methods, tasks or players, as `{"mine.py:Mine": "Ours"}`.
    """
    # Imported here, because sweeps use this package's statistics and have no use for the rest.
    from mava_like.report import comparison, figures, latex, page, tables, tournament, verdict

    paths, suffix = as_paths(sources), Path(out).suffix.lower()
    refuse_suffixes(os.fspath(out), _OTHER_FORMATS, ".html, .pdf, .svg, .png, .tex or .csv")
    labels = checked({} if labels is None else labels)
    for flag, value, known in ("figure", figure, FIGURES), ("against", against, AXES):
        if value not in known:
            raise UsageError(
                f"--{flag} is one of {', '.join(known)}, but got {value!r}.{suggestion(value, known)}"
            )
    if figure != "curves" and suffix not in _IMAGES:
        raise UsageError(f"--figure needs an --out that ends in {', '.join(_IMAGES)}.")
    is_tournament = any(path.suffix.lower() == ".json" and path.is_file() for path in paths)
    if is_tournament and (len(paths) > 1 or metric or figure != "curves"):
        raise UsageError("report: a tournament's JSON comes alone, with no --metric or --figure.")
    with replacing(Path(out), "out") as path:
        if is_tournament:
            matrix = tournament.read(paths[0]).with_labels(labels)
            if suffix in _IMAGES:
                figures.save_tournament(matrix, path)
            elif suffix == ".csv":
                tables.save_tournament(matrix, path)
            elif suffix == ".tex":
                latex.save_tournament(matrix, path)
            else:
                page.save_tournament(matrix, path)
        else:
            compared = comparison.compare(paths, metric, labels)
            if suffix in _IMAGES:
                figures.save(compared, path, figure, against)
            elif suffix == ".csv":
                tables.save_ranking(compared, path)
            elif suffix == ".tex":
                latex.save_ranking(compared, path)
            else:
                page.save(compared, path, against)
            verdict.announce(compared)
    return Path(out).expanduser()


def as_paths(sources: Sources) -> list[Path]:
    given = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    paths = [Path(each).expanduser() for each in given]
    # A shell's `study/*` names a study's own files too.
    own = [
        p for p in paths if p.name in (STUDY, JOURNAL, BEST_FLAGS) and p.with_name(STUDY).exists()
    ]
    if not paths:
        raise UsageError("report needs one run folder or more, as in: mava-like report runs/*")
    return [path.parent if path in own else path for path in paths]
