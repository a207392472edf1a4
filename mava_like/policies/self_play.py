"""Evaluates plain self-play. In a zero-sum game, the mean return over all agents never changes."""

from mava_like.compute.players import Rivals
from mava_like.envs.adapters.base import Adapter
from mava_like.errors import UsageError
from mava_like.policies import fixed
from mava_like.policies.assembly import PolicySettings
from mava_like.rollout.contests import two_sides
from mava_like.rollout.players import RandomPlayer


def is_plain(game: PolicySettings, environment: Adapter) -> bool:
    """Whether one learner plays every agent of a zero-sum game."""
    has_others = game.teams or fixed.parse_opponents(game.opponents)
    return environment.team.spec.zero_sum and not has_others


def against_random(environment: Adapter) -> tuple[Adapter, Rivals | None]:
    """Two alike sides take turns at meeting `random`. In any other game, the first agent meets it."""
    try:
        two_sides(environment.team)
    except UsageError:
        first, *others = map(str, environment.team.agent_spaces)
        teams = {"first": (first,), fixed.RANDOM: tuple(others)}
        seated = fixed.with_fixed_teams(environment, [(others, RandomPlayer)])
        return seated.with_contest(teams=teams, focus="first"), None
    rivals = Rivals({fixed.RANDOM: RandomPlayer})
    return environment.with_contest(opponents=rivals.labels), rivals
