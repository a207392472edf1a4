"""Says in words what won and by how much, and what the reader should know before believing it."""

import collections
import logging
from collections.abc import Mapping

from mava_like.host.console import show_log_messages
from mava_like.report import statistics
from mava_like.report.comparison import Comparison, Standing
from mava_like.report.statistics import MIN_RUNS, Tasks
from mava_like.report.style import listed, number, printable, with_interval

_LOG = logging.getLogger(__name__)


def findings(compared: Comparison) -> list[str]:
    """A few sentences over all tasks, if there are several, and then on each."""
    found = [text for task in compared.tasks if (text := _on_task(compared, task))]
    if compared.has_several_tasks:
        found.insert(0, _over_tasks(compared))
    return found or [f"No run has finished with a final {compared.metric.title}."]


def _over_tasks(compared: Comparison) -> str:
    first, second, *_ = compared.overall
    scores = (
        f"{first.method} has a normalised score of {number(first.iqm.value)}, "
        f"and {second.method} of {number(second.iqm.value)}"
    )
    winner = _winner({each.method: each.scores for each in compared.overall}, scores)
    return (
        f"Over {len(first.scores)} tasks, {winner} The probability that a run of {first.method} "
        f"beats one of {second.method} is {with_interval(compared.improvements[second.method])}."
    )


def _on_task(compared: Comparison, task: str) -> str | None:
    standings, metric = compared.competing_on(task), compared.metric
    if not standings:
        return None
    first, *others = standings
    ends = f"{first.group.method} ends with {metric.title} {_score(first, not others)}"
    direction = ", where lower is better" * (metric.sign < 0)
    if not others:
        return f"On {task}, {ends}{direction}."
    scores = f"{ends}, and {others[0].group.method} with {_score(others[0], False)}{direction}"
    by_method = {each.group.method: [metric.sign * each.scores] for each in standings}
    return f"On {task}, {_winner(by_method, scores)}"


def _score(standing: Standing, is_alone: bool) -> str:
    """The interval of a method that was picked for its score would hold the truth less often."""
    assert standing.iqm
    if 1 < len(standing.scores) < MIN_RUNS:
        return f"{number(standing.iqm.value)} (seeds scored {listed(standing.scores)})"
    return with_interval(standing.iqm) if is_alone else number(standing.iqm.value)


def _winner(by_method: Mapping[str, Tasks], scores: str) -> str:
    """Takes the methods with the best first, and the words on the scores of the first two."""
    (name, first), (runner_up, second), *_ = by_method.items()
    others = list(by_method.values())[1:]
    lead = statistics.iqm_difference(first, second, len(others))
    if statistics.is_tie(lead):
        return f"there is no winner: {scores}. They tie."
    if not statistics.is_ahead(first, others):
        doubt = "may be chance"
        if len(others) > 1 and statistics.is_ahead(first, [second]):
            doubt = f"does not set it apart from all {len(others)} other methods"
        return f"there is no clear winner: {scores}. The gap of {with_interval(lead)} {doubt}."
    text = f"{name} wins: {scores}. It leads {runner_up} by {with_interval(lead)}."
    if lead.low is None:
        text += " Its runs win too often for chance, but are too few for an interval."
    return text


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
    if compared.has_several_tasks and any(each.iqm.low is None for each in compared.overall):
        tasks = len(compared.overall[0].scores)
        notes.append(
            f"An interval over {tasks} tasks takes {statistics.runs_needed(tasks)} finished runs on each."
        )
    if repeated := [g for g in compared.groups if len({r.seed for r in g.runs}) < len(g.runs)]:
        names = "; ".join(f"{group.method} on {group.task}" for group in repeated)
        notes.append(f"Some runs share a seed, so they may not be independent: {names}.")
    complete = {entry.method for entry in compared.overall}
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
