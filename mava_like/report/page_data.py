"""The numbers that a page's script draws, thinned until they fit into the page."""

import base64
from typing import Any

import numpy as np

from mava_like.report import curves
from mava_like.report.comparison import THRESHOLDS, Comparison
from mava_like.report.curves import AXES, Key
from mava_like.report.groups import Group
from mava_like.report.statistics import Estimate
from mava_like.report.style import style

# As base64 these take 8 MB. With Plotly's 5 MB and the tables, that keeps a page under 15 MB.
_MAX_NUMBERS = 1_500_000
_MIN_POINTS = 4


def collect(compared: Comparison) -> dict[str, Any]:
    recorded = compared.recorded
    keys = list(dict.fromkeys(key for each in recorded.values() for key in each.curves))
    keys.sort(key=lambda key: (key[0] != "evaluator", key[0]))
    share = _affordable_share(compared, keys)
    index_of = {run: index for index, run in enumerate(compared.runs)}

    def metric(key: Key) -> dict[str, Any]:
        limit = _points(curves.OUTLINE_POINTS, share)
        found = [each.curves.get(key) for each in recorded.values()]
        return {
            "source": key[0],
            "field": key[1],
            "runs": [c and _packed(*curves.thinned(c.outline, limit)) for c in found],
            # An outline holds only extremes, so smoothing it would not give the records' mean.
            "means": [
                _packed(*curves.means(c.trend, _points(curves.TREND_POINTS, share)))
                if c and c.records > limit
                else None
                for c in found
            ],
            "bands": [_bands(compared, group, key, share) for group in compared.groups],
        }

    overall = compared.overall if compared.has_several_tasks else []
    return {
        "tasks": compared.tasks,
        "axis_titles": {"steps": compared.steps_label, "seconds": "Seconds"},
        "methods": [{"name": m, **style(i)._asdict()} for i, m in enumerate(compared.methods)],
        "groups": [
            {
                "method": compared.methods.index(group.method),
                "task": compared.tasks.index(group.task),
                "runs": [index_of[run] for run in group.runs],
            }
            for group in compared.groups
        ],
        "runs": [{"name": run.name, "state": run.state} for run in compared.runs],
        "metrics": [metric(key) for key in keys],
        "ranked_by": keys.index(compared.metric.key) if compared.metric.key in keys else 0,
        "profiles": [
            {"method": compared.methods.index(c.method), "band": _band(THRESHOLDS, c.profile)}
            for c in overall
        ],
    }


def _bands(compared: Comparison, group: Group, key: Key, share: float) -> dict[str, Any] | None:
    """A single run needs none: its own line, with its spikes, is the group's."""
    if len(compared.drawn_runs(group, key)) < 2:
        return None
    bands = {a: compared.band(group, key, a, _points(curves.TREND_POINTS, share)) for a in AXES}
    return {against: band and _band(*band) for against, band in bands.items()}


def _band(x: np.ndarray, y: Estimate) -> list[str]:
    return _packed(x, *(each for each in y if each is not None))


def _affordable_share(compared: Comparison, keys: list[Key]) -> float:
    """The share of their full number of points that all curves can have."""
    records = np.array([c.records for r in compared.recorded.values() for c in r.curves.values()])
    bands = sum(len(compared.drawn_runs(g, key)) > 1 for g in compared.groups for key in keys)

    def numbers(share: float) -> int:
        outline, trend = _points(curves.OUTLINE_POINTS, share), _points(curves.TREND_POINTS, share)
        of_runs = np.where(records > outline, outline + trend, records).sum()
        return 3 * of_runs + 4 * len(AXES) * bands * trend

    return next((share for share in 0.9 ** np.arange(50) if numbers(share) <= _MAX_NUMBERS), 0.0)


def _points(full: int, share: float) -> int:
    return max(int(full * share), _MIN_POINTS)


def _packed(*arrays: np.ndarray) -> list[str]:
    return [base64.b64encode(np.asarray(each, "<f4").tobytes()).decode() for each in arrays]
