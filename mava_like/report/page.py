"""Puts a page together. The templates escape all text, and the script gets its data as JSON."""

import base64
import hashlib
import importlib.resources
from pathlib import Path
from typing import Any

import jinja2

from mava_like.report import diagram, figures, page_data, statistics, style, verdict
from mava_like.report.comparison import Comparison
from mava_like.report.folders import Run, differing_settings, json_text
from mava_like.report.tournament import Matrix, heat_map
from mava_like.schedules import steps_of

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("mava_like.report"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
_TEMPLATES.filters |= {
    "number": style.number,
    "interval": style.interval,
    "listed": style.listed,
    "text": json_text,
}


def save(compared: Comparison, path: Path, against: str) -> None:
    differing = differing_settings(compared.runs)
    has_members = any(run.course for run in compared.runs)
    settings_figure = figures.settings_as_svg(compared) if has_members else b""
    scripts = [
        importlib.resources.files(package).joinpath(name).read_text("utf-8")
        for package, name in [
            ("plotly", "package_data/plotly.min.js"),
            ("mava_like.report", "templates/runs.js"),
        ]
    ]
    _write(
        path,
        "runs.html",
        scripts,
        compared=compared,
        findings=verdict.findings(compared),
        cautions=verdict.cautions(compared),
        styles={method: style.style(index) for index, method in enumerate(compared.methods)},
        summaries={run: _summary(compared, run, index) for index, run in enumerate(compared.runs)},
        data=page_data.collect(compared),
        against=against,
        settings_figure=base64.b64encode(settings_figure).decode(),
        diagrams=_diagrams(compared),
        box_height=diagram.BOX_HEIGHT,
        min_runs=statistics.MIN_RUNS,
        differing=differing,
        common={n: v for n, v in compared.runs[0].settings.items() if n not in differing},
    )


def save_tournament(matrix: Matrix, path: Path) -> None:
    _write(path, "tournament.html", [], matrix=matrix, heat_map=heat_map)


def _write(path: Path, template: str, scripts: list[str], **values: Any) -> None:
    # The browser runs these scripts and no other, whatever a name holds.
    digests = [
        base64.b64encode(hashlib.sha256(each.encode()).digest()).decode() for each in scripts
    ]
    allowed = " ".join(f"'sha256-{digest}'" for digest in digests) or "'none'"
    page = _TEMPLATES.get_template(template).render(scripts=scripts, allowed=allowed, **values)
    path.write_bytes(page.encode(errors="replace"))


def _summary(compared: Comparison, run: Run, index: int) -> dict[str, Any]:
    last = compared.recorded[run].last
    restarts = [f"{n['name']}: {n['restarts']}" for n in run.status["nodes"] if n.get("restarts")]
    return {
        "index": index,
        "steps": steps_of(run.status["counts"]),
        "seconds": max((record.get("seconds", 0) for record in last.values()), default=0),
        "score": compared.score(run),
        "latest": last.get(compared.metric.source, {}).get(compared.metric.field),
        "restarts": ", ".join(restarts) or "none",
    }


def _diagrams(compared: Comparison) -> list[tuple[list[str], diagram.Diagram]]:
    """Returns each different graph, with the methods that have it."""
    distinct: list[tuple[list[str], diagram.Diagram]] = []
    for group in compared.groups:
        if nodes := next((run.status["nodes"] for run in group.runs if run.status["nodes"]), None):
            drawing = diagram.lay_out(nodes)
            labels = next((labels for labels, other in distinct if other == drawing), None)
            if labels is None:
                distinct.append(([group.method], drawing))
            elif group.method not in labels:
                labels.append(group.method)
    return distinct
