"""Puts the report together. The template escapes all text."""

import functools
import importlib.resources
from collections.abc import Sequence
from typing import Any

import jinja2

from mava_like.report import curves, diagram
from mava_like.report.groups import Group, Run, differing_settings, group_by_settings, read_runs

_STEPS, _SECONDS = "executor steps", "seconds"
_NO_LOSSES = {"seconds", "executor_steps", "trainer_steps", "policy_version", "policy_lag"}


def render(folders: Sequence[str]) -> str:
    runs = read_runs(folders)
    groups = group_by_settings(runs)
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = importlib.resources.files(__package__).joinpath("page.html").read_text("utf-8")
    differing = differing_settings(runs)
    return environment.from_string(template).render(
        groups=groups,
        style=curves.style,
        summary=_summary,
        sections=_sections(groups, runs),
        diagrams=_diagrams(groups),
        diagram_width=diagram.WIDTH,
        differing=differing,
        common={name: v for name, v in runs[0].settings.items() if name not in differing},
    )


def _sections(groups: Sequence[Group], runs: Sequence[Run]) -> dict[str, dict[str, str]]:
    """Returns charts by section and by caption."""

    def of(source: str, field: str, against: str = "executor_steps") -> str | None:
        pick = functools.partial(curves.series, source=source, field=field, against=against)
        return curves.chart(groups, pick, _SECONDS if against == "seconds" else _STEPS)

    def fields(source: str) -> list[str]:
        return list(dict.fromkeys(name for run in runs for r in run.of(source) for name in r))

    losses = [name for name in fields("trainer") if name not in _NO_LOSSES and "_share" not in name]
    sections = {
        "Returns": {
            f"{title} return against {unit}": of(source, "mean_return", against)
            for title, source in (("Evaluation", "evaluator"), ("Training", "executor"))
            for unit, against in (("steps", "executor_steps"), ("time", "seconds"))
        },
        "Each agent's evaluation return": {
            name.removeprefix("return/"): of("evaluator", name)
            for name in fields("evaluator")
            if name.startswith("return/")
        },
        "Throughput and policy lag": {
            "Steps a second": curves.chart(groups, curves.throughput, _STEPS),
            "Policy lag, in trainer steps": of("trainer", "policy_lag"),
            "The trainer's share of time at work": of("trainer", "working_share"),
            "The executors' share of time at work": of("executor", "working_share"),
        },
        "Losses and the system's other metrics": {name: of("trainer", name) for name in losses},
    }
    drawn = {t: {c: svg for c, svg in charts.items() if svg} for t, charts in sections.items()}
    return {title: charts for title, charts in drawn.items() if charts}


def _summary(run: Run) -> dict[str, Any]:
    scores = [
        r["mean_return"] for r in run.of("evaluator") if curves.is_number(r.get("mean_return"))
    ]
    restarts = [f"{n['name']}: {n['restarts']}" for n in run.status["nodes"] if n["restarts"]]
    return {
        "Run": run.name,
        "Seed": run.seed,
        "State": run.status.get("state", "unknown"),
        "Steps": f"{run.status['counts'].get('executor_steps', 0):,.0f}",
        "Seconds": f"{max((record.get('seconds', 0) for record in run.records), default=0):,.0f}",
        "Last evaluation": f"{scores[-1]:.4g}" if scores else "",
        "Best evaluation": f"{max(scores):.4g}" if scores else "",
        "Restarts in the last launch": ", ".join(restarts) or "none",
    }


def _diagrams(groups: Sequence[Group]) -> list[tuple[list[str], diagram.Diagram]]:
    """Returns each different graph, with the labels of the groups that have it."""
    distinct: list[tuple[list[str], diagram.Diagram]] = []
    for group in groups:
        drawing = diagram.lay_out(group.runs[0].status["nodes"])
        labels = next((labels for labels, other in distinct if other == drawing), None)
        if labels is None:
            distinct.append(([group.label], drawing))
        else:
            labels.append(group.label)
    return distinct
