"""The command `report`."""

import dataclasses
from collections.abc import Sequence

from mava_like.cli import flags
from mava_like.errors import UsageError
from mava_like.report.page import render
from mava_like.runs.outputs import refuse_suffixes, replacing
from mava_like.settings import setting


@dataclasses.dataclass(frozen=True)
class _ReportFlags:
    """mava-like report DIR...  Each DIR is a run's folder, or holds such folders."""

    out: str = setting("report.html", "The page to write.")
    run_dir: str | None = setting(None, "One more DIR.")


def report(arguments: Sequence[str]) -> int:
    folders: list[str] = []
    options = flags.read(_ReportFlags, arguments, folders)
    folders += filter(None, [options.run_dir])
    if not folders:
        raise UsageError("report needs one run folder or more, as in: mava-like report runs/*")
    refuse_suffixes(options.out, ".pdf .svg .png .jpg .csv .json .md", "an HTML page")
    page = render(folders)
    with replacing(options.out, "out") as path:
        path.write_text(page, encoding="utf-8", errors="replace")
    print(f"Wrote {options.out}")
    return 0
