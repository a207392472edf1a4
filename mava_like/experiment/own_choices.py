"""Refuses, before anything starts, an encoder, a schedule or a metric that could not take effect."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from mava_like.compute.learner import at_step
from mava_like.envs.adapters.base import Adapter
from mava_like.envs.episodes import Scoring
from mava_like.envs.team import Team
from mava_like.errors import UsageError, listing, suggestion, users_line
from mava_like.experiment.config import Experiment
from mava_like.runs.ranking import Ranking
from mava_like.settings import Schedule, schedules_in
from mava_like.system import System


def check_encoders_are_used(chosen: Mapping[str, Any], uses: set[str]) -> None:
    reasons = {
        "encoder": "the system's networks do not begin with mava_like.encode()",
        "state_encoder": "no network of the system reads the global state. Those of mappo, qmix "
        "and maddpg --critic=state do, and your own do through mava_like.encode_state()",
    }
    for flag, reason in reasons.items():
        if flag not in uses and str(chosen.get(flag, "auto")).lower() not in ("auto", "none"):
            raise UsageError(f"--{flag} would have no effect, since {reason}.")


def check_schedules(system: System, max_steps: int | None) -> None:
    if not (schedules := schedules_in(system.config)):
        return
    _require_ends({f"--{name}": each for name, each in schedules.items()}, max_steps)
    try:
        construct = functools.partial(at_step, system, max_steps=max_steps)
        jax.eval_shape(lambda steps: construct(steps)[1], np.float32(0))
    except Exception as error:
        raise UsageError(
            f"--{', --'.join(schedules)}: on a schedule, the system's constructor gets a traced "
            f"number, and it fails on that.{users_line(error)} {str(error).splitlines()[0]}"
        ) from error


def with_curriculum(environment: Adapter, experiment: Experiment) -> Adapter:
    schedules = {}
    for name, text in experiment.env_schedule.items():
        try:
            schedules[name] = Schedule(text)
        except ValueError as error:
            raise UsageError(f"--env_schedule: '{name}' {error}, but got {text!r}.") from None
    _require_ends({f"--env_schedule: '{n}'": x for n, x in schedules.items()}, experiment.max_steps)
    return environment.following(schedules, experiment.max_steps) if schedules else environment


def check_best_by(best_by: str, scoring: Scoring) -> None:
    field, known = Ranking(best_by).field, [*scoring.fields, "std_return"]
    if field in known:
        return
    hint = suggestion(field, known)
    if not hint and field.startswith("info/"):
        hint = f" Add --log_info={field.removeprefix('info/')}."
    raise UsageError(f"--best_by is one of {listing(known)}, but got '{field}'.{hint}")


def check_same_team(training: Team, evaluation: Team) -> None:
    """The bounds of a space may differ, but no shape."""
    trained, played = list(training.agent_spaces), list(evaluation.agent_spaces)
    if trained != played:
        raise UsageError(
            f"Training has {len(trained)} agents, {trained}, and evaluation would have "
            f"{len(played)}, {played}. One policy cannot fit a different number of agents."
        )
    for agent, (name, _) in training.slots.items():
        ours, theirs = (team.spec.groups[team.slots[agent][0]] for team in (training, evaluation))
        if (name, ours, ours.parts) != (evaluation.slots[agent][0], theirs, theirs.parts):
            raise UsageError(
                f"The policy would not fit. In training, '{agent}' has "
                f"{training.agent_spaces[agent]}, and in evaluation {evaluation.agent_spaces[agent]}."
            )


def _require_ends(schedules: Mapping[str, Schedule], max_steps: int | None) -> None:
    for flag, schedule in schedules.items():
        if not schedule.steps and not max_steps:
            raise UsageError(
                f"{flag}: the schedule {schedule} has no end. Give --max_steps, or add its number "
                f"of steps, as in {schedule}:1e6."
            )
