"""Shows a run's progress: a live line on a terminal, plain lines elsewhere."""

import collections
import datetime
import logging
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

from mava_like.graph.status import LaunchResult
from mava_like.host.console import LiveView, escape_controls, figure, shell_word
from mava_like.runs.bottleneck import Bottleneck
from mava_like.runs.events import RunStarted, TargetReached
from mava_like.runs.folder import counts_of
from mava_like.schedules import steps_of

_LOG = logging.getLogger(__name__)

_PLAIN_LINE_SECONDS = 5.0
_SHOWN = "team/", "win_rate/"
_MAX_INFO_FIELDS = 4  # The records have all.
_RATE_WINDOW = 10  # Updates, which come about once a second.


class Progress:
    """An observer that tells the user how a run starts, goes and ends."""

    def __init__(self, run_dir: Path, started: RunStarted, bottleneck: Bottleneck) -> None:
        self._run_dir, self._run, self._bottleneck = run_dir, started, bottleneck
        self._history = collections.deque[tuple[float, float]](maxlen=_RATE_WINDOW)
        self._next_plain_line = 0.0
        self._live: LiveView | None = None

    def start(self, launcher: str) -> None:
        run = self._run
        executors = f"{run.num_executors}, with {run.envs_per_executor} environments each"
        compiled = f"in one compiled loop, with {run.envs_per_executor} environments"
        compiled = f"from {run.dataset}" if run.dataset else compiled
        lines = [
            f"Training {run.name}"
            + (f". Executors: {executors}." if run.num_executors else f" {compiled}.")
        ]
        if size := run.replay_size:
            lines.append(f"Replay holds {size[0]:,} sequences in {size[1] / 1e6:,.0f} MB.")
        if run.resumed_at_step is not None:
            lines.append(f"Resuming from the checkpoint at {run.resumed_at_step:,} {run.unit}.")
        _LOG.info("%s\nLauncher: %s. Run folder: %s", "\n".join(lines), launcher, self._run_dir)
        if sys.stderr.isatty():
            self._live = LiveView()

    def update(self, status: LaunchResult) -> None:
        if not steps_of(counts_of(status)):
            if self._live:
                self._live.draw(f"{_clock(status.seconds)}  starting")
            return
        self._bottleneck.update(status)
        self._history.append((status.seconds, steps_of(counts_of(status))))
        if self._live:
            self._live.draw(self._bar_and_line(status))
        elif status.seconds >= self._next_plain_line:
            self._next_plain_line = status.seconds + _PLAIN_LINE_SECONDS
            _LOG.info("%s", self._line(status))

    def finish(self, status: LaunchResult) -> None:
        if self._live:
            self._live.close()
        if status.state == "failed":
            return
        counts = counts_of(status)
        lines = [f"{status.state.capitalize()} after {_clock(status.seconds)}: {status.reason}."]
        steps = counts.get("executor_steps", 0)
        if evaluation := _latest(status, "evaluator"):
            best, field = status.results.get("checkpointer", {}), self._run.best_by
            text = "" if self._run.dataset else f"{steps:,} steps, "
            text += f"{counts.get('trainer_steps', 0):,} trainer steps. "
            text += f"Evaluation return {figure(evaluation['mean_return'], 2)}"
            if own := self._own_metrics(evaluation):
                text += f" ({', '.join(own)})"
            if "best_score" in best:
                text += f", best {field} {figure(best['best_score'], 2)}"
            elif "best_return" in best:
                text += f", best {figure(best['best_return'], 2)}"
            lines.append(f"{text}.")
        if advice := self._bottleneck.advice():
            lines.append(advice)
        lines += _next_commands(self._run_dir, self._run, status)
        _LOG.info("%s", "\n".join(lines))

    def _rate(self) -> float:
        (began, before), (now, steps) = self._history[0], self._history[-1]
        return max(steps - before, 0) / (now - began) if now > began else 0.0

    def _seconds_left(self) -> float | None:
        seconds, steps = self._history[-1]
        estimates = [] if self._run.max_seconds is None else [self._run.max_seconds - seconds]
        if self._run.max_steps and self._rate():
            estimates.append((self._run.max_steps - steps) / self._rate())
        return max(min(estimates), 0) if estimates else None

    def _line(self, status: LaunchResult) -> str:
        parts = [_clock(status.seconds), f"{self._history[-1][1]:,} {self._run.unit}"]
        if rate := self._rate():
            parts.append(f"{rate:,.0f}/s")
        training, evaluation = _latest(status, "executor"), _latest(status, "evaluator")
        for label, record in (("return", training), ("evaluation", evaluation)):
            if "mean_return" in record:
                own = ", ".join(self._own_metrics(record))
                parts.append(f"{label} {figure(record['mean_return'])}" + (own and f" ({own})"))
        if "policy_lag" in (record := _latest(status, "trainer")):
            parts.append(f"policy lag {record['policy_lag']:.1f}")
        if (left := self._seconds_left()) is not None:
            parts.append(f"{_clock(left)} left")
        return " | ".join(parts)

    def _own_metrics(self, record: dict[str, Any]) -> list[str]:
        labels = {"episode_length": "length", "total_return": "total"}
        infos = [name for name in record if name.startswith("info/")][:_MAX_INFO_FIELDS]
        labels |= {name: name for name in record if name in infos or name.startswith(_SHOWN)}
        if self._run.best_by != "mean_return":
            labels[self._run.best_by] = self._run.best_by
        return [f"{label} {figure(record[n])}" for n, label in labels.items() if n in record]

    def _bar_and_line(self, status: LaunchResult) -> Any:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.text import Text

        left = self._seconds_left()
        total = None if left is None else status.seconds + left
        line = Text(
            escape_controls(self._line(status))
        )  # In a plain string, rich would obey brackets.
        return Group(line, ProgressBar(total, status.seconds, width=60))


def show_already_finished(run_dir: Path, run: RunStarted, outcome: LaunchResult) -> None:
    opening = f"The run in {run_dir} has already finished: {outcome.reason}."
    _LOG.info("%s", "\n".join([opening, *_next_commands(run_dir, run, outcome)]))


def _next_commands(run_dir: Path, run: RunStarted, status: LaunchResult) -> list[str]:
    steps, folder = steps_of(counts_of(status)), shell_word(str(run_dir))
    more = (
        f" --max_{run.unit}={2 * run.max_steps}" if run.max_steps and steps >= run.max_steps else ""
    )
    if isinstance(status.reason, TargetReached):
        more += " --stop_at_return=none"
    return [
        f"To evaluate: {_command()} evaluate --run_dir={folder}",
        f"To resume:   {_command()} train --run_dir={folder}{more}",
    ]


def _latest(status: LaunchResult, source: str) -> dict[str, Any]:
    metrics = status.nodes.get("metrics")
    return metrics.values.get("latest", {}).get(source, {}) if metrics else {}


def _clock(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))


def _command() -> str:
    """The command as the user can type it, even when their virtual environment is not active."""
    script = Path(sys.executable).with_name("mava-like")
    if shutil.which("mava-like") == str(script):
        return "mava-like"
    return shlex.join([str(script)] if script.exists() else [sys.executable, "-m", "mava_like"])
