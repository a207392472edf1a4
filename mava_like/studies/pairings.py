"""Plays whole episodes in which each of two players acts for one side of the agents."""

import contextlib
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from mava_like.compute.acting import JointPolicy
from mava_like.compute.evaluation import Evaluation, EvaluationLoop
from mava_like.compute.players import NetworkPlayer, on_device
from mava_like.envs.adapters.base import Adapter
from mava_like.envs.team import Team
from mava_like.errors import UsageError, listing
from mava_like.policies.fixed import Entrant
from mava_like.policies.games import seated_game
from mava_like.rollout.game import by_role, two_sides
from mava_like.rollout.players import Player

_SEEDS_APART = 2**20  # So that the games from the second seat do not repeat those from the first.


class Sides(NamedTuple):
    """The agents of each player. Only `alike` sides can be rated against each other."""

    agents: Sequence[Sequence[str]]
    kind: Literal["alike", "unlike", "halves of a team"]

    @classmethod
    def of(cls, team: Team) -> "Sides":
        with contextlib.suppress(UsageError):
            return cls(two_sides(team), "alike")
        agents = list(map(str, team.agent_spaces))
        if len(agents) < 2:
            raise cls.refusal(agents)
        if len(roles := by_role(agents)) == 2:
            return cls(roles, "unlike")
        halves = agents[: len(agents) // 2], agents[len(agents) // 2 :]
        return cls(halves, "halves of a team" if len(roles) == 1 and len(agents) > 2 else "unlike")

    @staticmethod
    def refusal(agents: Sequence[str]) -> UsageError:
        return UsageError(
            "tournament: This needs a game of two alike sides, or a cooperative game in which both "
            "sides are paid alike. Alike sides are two agents with equal spaces, or two such sets that "
            f"are named as red_0, red_1, blue_0 and blue_1 are. Its agents are {listing(agents)}. "
            "To score unlike sides against each other, use `evaluate --against`."
        )


class Pairings:
    """One game for pair after pair. Entrants that differ only in their weights share its code."""

    def __init__(
        self,
        environment: Adapter,
        sides: Sides,
        entrants: Sequence[Entrant],
        episodes: int,
        max_episode_steps: float,
        seed: int,
    ) -> None:
        kinds = [_kind(each.player) for each in entrants]
        self._first_of_kind, self._entrants = [kinds.index(kind) for kind in kinds], entrants
        # Each kind is there twice, so that it can meet itself with a memory for each side.
        seated = {f"{x}/{seat}": (entrants[x], ()) for x in self._first_of_kind for seat in (0, 1)}
        self._game, self._seed = seated_game(environment, seated), seed
        self._sides = [np.isin(environment.team.spec.agents, side) for side in sides.agents]
        self._loop = EvaluationLoop(JointPolicy({}), self._game, episodes // 2, max_episode_steps)

    def play(self, first: int, second: int, episodes: int) -> np.ndarray:
        """Returns the [episodes, 2] mean returns of each entrant's agents, half from each side."""
        (roster,), scoring, returns = self._game.rosters, self._game.scoring, []
        names = [f"{self._first_of_kind[x]}/{seat}" for seat, x in enumerate((first, second))]
        pair = zip(names, (first, second), strict=True)
        weights = {name: own for name, x in pair if (own := self._entrants[x].weights)}
        if len(weights) == 1:  # Only two saved policies would repeat one game.
            weights = {name: x._replace(opening_turns=np.int32(0)) for name, x in weights.items()}
        roster, players = on_device(roster.with_weights(weights)), list(self._game.players)
        for half, sides in enumerate([self._sides, self._sides[::-1]]):
            lineup = np.array(
                [players.index(names[own]) for own in sides[1].astype(int)], np.int32
            )[None]
            roster = roster._replace(
                lineups=roster.lineups and roster.lineups._replace(players=lineup)
            )
            seed, context = self._seed + half * _SEEDS_APART, JointPolicy({}).context({})
            scores, steps = self._loop.scores({}, context, roster, episodes // 2, seed)
            Evaluation.of(scores, scoring, steps)  # It refuses sums that have overflowed.
            by_agent = scoring.agent_returns(scores)
            returns.append(np.stack([by_agent[:, own].mean(axis=1) for own in sides], axis=1))
        return np.concatenate(returns)

    def close(self) -> None:
        self._loop.close()


def _kind(player: Player) -> Any:
    if not isinstance(player, NetworkPlayer):
        return player
    systems = player.policy.systems.items()
    return player.mode, [(name, type(x), x.config, x.spec, x.schedules) for name, x in systems]
