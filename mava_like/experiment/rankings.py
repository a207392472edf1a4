"""Which field of the evaluator's records picks a run's best policy."""

from mava_like.compute.acting import JointPolicy
from mava_like.compute.exploitability import EXPLOITABILITY, Exploitability
from mava_like.envs.episodes import Scoring
from mava_like.errors import UsageError, listing, suggestion
from mava_like.experiment.config import Experiment
from mava_like.policies import fixed
from mava_like.rollout.game import PAST, SNAPSHOT_LABELS, Game
from mava_like.runs.ranking import Ranking


def choose_exploitability(
    request: Experiment, evaluated: Game, policy: JointPolicy
) -> Exploitability | None:
    if not (request.exploitability or Ranking(request.best_by or "").field == EXPLOITABILITY):
        return None
    (measure := Exploitability(evaluated.environment, policy)).require_small()
    return measure


def choose_best_by(request: Experiment, evaluated: Game) -> str:
    if request.best_by == EXPLOITABILITY:
        raise UsageError(f"Lower is better, so give --best_by=-{EXPLOITABILITY}.")
    usual = f"-{EXPLOITABILITY}" if request.exploitability else None
    best_by = request.best_by or usual or _default_best_by(request, evaluated)
    if best_by != f"-{EXPLOITABILITY}":
        _check_best_by(best_by, evaluated.scoring)
    return best_by


def _default_best_by(experiment: Experiment, evaluated: Game) -> str:
    """The mean return, unless that cannot show whether the policy has improved."""
    opponents, is_zero_sum = evaluated.opponents, evaluated.environment.team.spec.zero_sum
    has_fixed = any("policy" in team for team in experiment.teams.values())
    # A fixed team's return may rise as the learners' falls.
    if not opponents and (has_fixed or (experiment.teams and is_zero_sum)):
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


def _check_best_by(best_by: str, scoring: Scoring) -> None:
    field, known = Ranking(best_by).field, [*scoring.fields, "std_return"]
    if field in known:
        return
    hint = suggestion(field, known)
    if not hint and field.startswith("info/"):
        hint = f" Add --log_info={field.removeprefix('info/')}."
    raise UsageError(f"--best_by is one of {listing(known)}, but got '{field}'.{hint}")
