"""An environment, and who acts for each of its agents."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mava_like.batch import Array
from mava_like.envs.adapters.base import Adapter
from mava_like.envs.episodes import Scoring
from mava_like.envs.team import Team
from mava_like.errors import UsageError, listing
from mava_like.rollout.players import Player, Weights

LEARNERS = -1  # In a lineup, the agents that no player acts for.
LATEST, PAST = "latest", "past"
# Each past policy in play costs a policy call a step, so only two play at a time. New episodes meet
# one of them, while the other finishes its episodes and is then replaced.
PAST_PLAYERS = f"{PAST}/0", f"{PAST}/1"
SNAPSHOT_LABELS = f"{PAST}/oldest", f"{PAST}/middle", f"{PAST}/newest"


class Lineups(NamedTuple):
    """The ways in which an episode can be seated."""

    players: Array  # [lineups, agents]; an index into `Game.players`, or `LEARNERS`.
    is_own: Array  # [lineups, agents]; the side whose return counts.
    labels: Array  # [lineups, labels]; which of `Game.opponents` the other side counts as.
    odds: Array = None  # [lineups]; without them, the lineups take turns.


class Roster(NamedTuple):
    """What may change from one step to the next without a new compilation."""

    lineups: Lineups | None
    weights: dict[str, Weights]  # By player. Both past players share the stacked ones of `PAST`.
    pool_odds: Array = None  # [pool_size]; of each row of those.

    def with_weights(self, weights: Mapping[str, Weights]) -> "Roster":
        return self._replace(weights={**self.weights, **weights})


@dataclasses.dataclass(frozen=True)
class Game:
    """By default, the learners act for every agent."""

    environment: Adapter
    players: Mapping[str, Player] = dataclasses.field(default_factory=dict)
    # An evaluation plays its episodes once with each. Training has one.
    rosters: Sequence[Roster] = (Roster(None, {}),)
    teams: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    opponents: tuple[str, ...] = ()  # The labels that win rates are recorded under.
    focus: str | None = None  # The team whose return is the `mean_return`.
    pool_size: int = 0  # Of past policies, if episodes are drawn against any.

    @property
    def scoring(self) -> Scoring:
        shown = {"teams": self.teams, "opponents": self.opponents, "focus": self.focus}
        return dataclasses.replace(self.environment.scoring, **shown)  # type: ignore[arg-type]

    @property
    def is_traceable(self) -> bool:
        return self.environment.is_traceable and all(x.is_traceable for x in self.players.values())


def two_sides(team: Team) -> list[list[str]]:
    """Two agents are a side each. More must be named by their side, as `red_0` and `blue_0` are."""
    spaces = {str(agent): each for agent, each in team.agent_spaces.items()}
    sides = [[agent] for agent in spaces] if len(spaces) == 2 else by_role(list(spaces))
    each = [[spaces[agent] for agent in side] for side in sides]
    if len(each) != 2 or each[0] != each[1]:
        raise UsageError(
            "This needs a game of two alike sides: two agents with equal spaces, or two such sets that "
            f"are named as red_0, red_1, blue_0 and blue_1 are. Its agents are {listing(spaces)}. "
            "For other sides, use --teams to name two."
        )
    return sides


def by_role(agents: Sequence[str]) -> list[list[str]]:
    """Groups the agents whose names differ only in a number at the end."""
    roles: dict[str, list[str]] = {}
    for agent in agents:
        roles.setdefault(agent.rstrip("0123456789"), []).append(agent)
    return list(roles.values())
