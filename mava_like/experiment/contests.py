"""Plans who plays, in a run with `--teams` or `--opponents`."""

from collections.abc import Mapping
from typing import Any

from mava_like.compute.players import PAST, SNAPSHOT_LABELS, Rivals
from mava_like.envs.adapters.base import Adapter
from mava_like.errors import UsageError
from mava_like.experiment.config import Experiment
from mava_like.host import references
from mava_like.policies import fixed
from mava_like.policies.assembly import PolicySettings
from mava_like.rollout.contests import two_sides
from mava_like.rollout.players import ScriptedPlayer
from mava_like.runs.ranking import Ranking


def check_settings(experiment: Experiment) -> None:
    if not experiment.teams:
        return
    if fixed.parse_opponents(experiment.opponents):
        raise UsageError(
            "--teams and --opponents cannot go together. A team can be a fixed `policy`."
        )
    for name in experiment.system_config:
        raise UsageError(
            f"--{name} would have no effect with --teams. Put it in a team's `config`."
        )
    systems = [
        team.get("system") for team in experiment.teams.values() if isinstance(team, Mapping)
    ]
    if experiment.system not in (Experiment.system, *systems):
        raise UsageError("--system would have no effect with --teams. Each team names its own.")


def with_players(game: PolicySettings, environment: Adapter) -> tuple[Adapter, Rivals | None]:
    """Seats the fixed teams. The opponents that it returns are seated by the nodes."""
    if not (listed := fixed.parse_opponents(game.opponents)):
        return fixed.with_fixed_teams(environment, fixed.fixed_teams(game, environment)), None
    rivals = Rivals(fixed.fixed_opponents(game, environment))
    return environment.with_contest(opponents=tuple(each.label for each in listed)), rivals


def default_best_by(experiment: Experiment, evaluated: Adapter) -> str:
    """The mean return, unless that cannot show whether the policy has improved."""
    opponents = evaluated.scoring.opponents
    has_fixed = any("policy" in team for team in experiment.teams.values())
    # A fixed team's return may rise as the learners' falls.
    if has_fixed or (experiment.teams and evaluated.team.spec.zero_sum):
        return next(f"team/{name}" for name, team in experiment.teams.items() if "system" in team)
    if PAST in opponents:  # Only the oldest policy of the pool stays as it is.
        field = f"win_rate/{SNAPSHOT_LABELS[0]}"
    elif opponents and not fixed.parse_opponents(experiment.opponents):
        field = f"win_rate/{fixed.RANDOM}"
    else:
        return Ranking().field
    if not 0 <= (experiment.stop_at_return or 0) <= 1:
        raise UsageError(
            f"--stop_at_return={experiment.stop_at_return:g} is compared with {field} here, which "
            "lies between 0 and 1. Add --best_by=mean_return to stop at a return."
        )
    return field


def rehearsal(environment: Adapter, rivals: Rivals | None) -> list[Adapter]:
    """The environment as it is tried before a run: with each scripted opponent on one side."""
    scripts = [
        make
        for make in (rivals.fixed.values() if rivals else ())
        if getattr(make, "func", None) is ScriptedPlayer
    ]
    if not scripts:
        return [environment]
    side = two_sides(environment.team)[1]
    return [fixed.with_fixed_teams(environment, [(side, make)]) for make in scripts]


def saved_teams(teams: Mapping[str, Any]) -> dict[str, Any]:
    """Spells their code and their policies so that a later process can find them."""

    def spelt(key: str, value: Any) -> Any:
        if key in ("agents", "config"):
            return value
        return fixed.saved_form(value) if key == "policy" else references.spell(value)

    return {name: {key: spelt(key, x) for key, x in team.items()} for name, team in teams.items()}


def saved_opponents(opponents: Any) -> list[dict[str, Any]] | None:
    listed = fixed.parse_opponents(opponents)
    return [{"policy": fixed.saved_form(x.policy), "share": float(x.share)} for x in listed] or None
