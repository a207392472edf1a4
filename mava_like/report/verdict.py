"""Says in words what won and by how much, and what the reader should know before believing it."""

import collections
import logging
from collections.abc import Sequence

import numpy as np

from mava_like.host.console import show_log_messages
from mava_like.report import statistics
from mava_like.report.comparison import Comparison
from mava_like.report.folders import STAGE
from mava_like.report.statistics import AMPLE_RUNS, MIN_RUNS, Estimate
from mava_like.report.style import number, printable, with_interval
from mava_like.runs.study import CONFIRMATION

_LOG = logging.getLogger(__name__)


def findings(compared: Comparison) -> list[str]:
    """A sentence or two over all tasks, if there are several, and then on each."""
    found = [text for task in compared.tasks if (text := _on_task(compared, task))]
    if compared.has_several_tasks:
        first, second, *_ = compared.contenders
        found.insert(
            0,
            f"Over {len(first.scores)} tasks, {first.method} has a normalised score of "
            f"{with_interval(first.iqm)}. {_lead(first.scores, second.scores, second.method)} "
            f"The probability of improvement is {with_interval(compared.improvements[second.method])}.",
        )
    return found or [f"No run has finished with a final {compared.metric.title}."]


def _on_task(compared: Comparison, task: str) -> str | None:
    standings, metric = compared.scored_on(task), compared.metric
    # A search's own scores flatter the trials that they picked.
    confirmed = [each for each in standings if each.group.settings.get(STAGE) == CONFIRMATION]
    if not (standings := confirmed or standings):
        return None
    first, *others = standings
    text = (
        f"On {task}, {first.group.method} ends with {metric.title} {with_interval(first.iqm)}"
        + (", where lower is better." if metric.sign < 0 else ".")
    )
    if not others:
        return text
    ours, theirs = ([metric.sign * each.scores] for each in (first, others[0]))
    return f"{text} {_lead(ours, theirs, others[0].group.method)}"


def _lead(first: Sequence[np.ndarray], second: Sequence[np.ndarray], rival: str) -> str:
    lead: Estimate = statistics.iqm_difference(first, second)
    if np.isclose(lead.value, 0, atol=1e-12):
        return f"It ties with {rival}."
    if lead.low is None:
        return f"It leads {rival} by {number(lead.value)}, on too few seeds to rule out chance."
    doubt = ", which may be chance" if lead.low <= 0 else ""
    return f"It leads {rival} by {with_interval(lead)}{doubt}."


def cautions(compared: Comparison) -> list[str]:
    notes, left_out = [], collections.Counter[str]()
    for standing in compared.ranking:
        left_out.update(standing.left_out)
    if left_out:
        states = ", ".join(f"{count} {state}" for state, count in left_out.items())
        notes.append(
            f"The scores leave out {left_out.total()} of {len(compared.runs)} runs: {states}."
        )
    sizes = [len(standing.scores) for standing in compared.ranking if standing.iqm]
    if few := sum(size < MIN_RUNS for size in sizes):
        notes.append(
            f"Too few seeds for an interval in {few} of {len(sizes)} combinations: "
            f"that takes {MIN_RUNS} finished runs."
        )
    if any(MIN_RUNS <= size < AMPLE_RUNS for size in sizes):
        notes.append(
            f"With fewer than {AMPLE_RUNS} seeds, bootstrapped intervals tend to be too narrow."
        )
    if repeated := [g for g in compared.groups if len({r.seed for r in g.runs}) < len(g.runs)]:
        names = "; ".join(f"{group.method} on {group.task}" for group in repeated)
        notes.append(f"Some runs share a seed, so they may not be independent: {names}.")
    complete = {contender.method for contender in compared.contenders}
    if compared.has_several_tasks and (
        partial := [m for m in compared.methods if m not in complete]
    ):
        notes.append(f"Not compared over tasks, for lack of a score on each: {'; '.join(partial)}.")
    if len({run.settings["best_by"] for run in compared.runs}) > 1:
        notes.append(f"The runs differ in --best_by. All are ranked by {compared.metric.title}.")
    return notes


def announce(compared: Comparison) -> None:
    show_log_messages()
    _LOG.info("%s", "\n".join(map(printable, findings(compared) + cautions(compared))))
