"""Plays whole episodes in which each of two players acts for one side of the agents."""

import contextlib
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from mava_like.batch import Action, Observations
from mava_like.compute.players import NetworkPlayer
from mava_like.envs.adapters.base import Adapter
from mava_like.envs.episodes import ScoreSums
from mava_like.envs.team import Team
from mava_like.errors import UsageError, listing
from mava_like.policies import fixed
from mava_like.rollout.contests import Seated, two_sides
from mava_like.rollout.players import MakePlayer, Player, Raw, no_actions
from mava_like.rollout.records import checked_record
from mava_like.rollout.whole_episodes import MAX_ENVS, WholeEpisodes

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
        roles: dict[str, list[str]] = {}
        for agent in agents:
            roles.setdefault(agent.rstrip("0123456789"), []).append(agent)
        if len(roles) == 2:
            return cls(list(roles.values()), "unlike")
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


class _Pair:
    """One player for all agents, which hands each side to whoever is seated there now."""

    seated: Seated

    def __init__(self, team: Team) -> None:
        self._team = team

    def reseed(self, seed: int) -> None:
        self.seated.reseed(seed)

    def act(self, observation: Observations, first: np.ndarray, raw: Raw) -> dict[str, Action]:
        return self.seated.fill_in(no_actions(self._team, len(first)), observation, first, raw)


class Arena:
    """One batch of environments, for pair after pair of players."""

    def __init__(
        self, environment: Adapter, sides: Sides, episodes: int, max_episode_steps: float, seed: int
    ) -> None:
        self._team, self._sides, self._seed = environment.team, sides.agents, seed
        self._pair, self._scoring = _Pair(self._team), environment.scoring
        everyone = [(self._team.spec.agents, _given(self._pair))]
        self._num_envs = min(episodes // 2, MAX_ENVS)
        self._episodes = WholeEpisodes(
            fixed.with_fixed_teams(environment, everyone), self._num_envs, max_episode_steps
        )

    def player(self, make: MakePlayer) -> Player:
        return make(self._team, self._num_envs)

    def twin(self, player: Player, make: MakePlayer) -> Player:
        """Returns the same policy with a memory of its own, to sit opposite `player`."""
        if isinstance(player, NetworkPlayer):
            return player.with_weights(player.params, player.counts)
        return self.player(make)

    def play(self, first: Player, second: Player, episodes: int) -> np.ndarray:
        """Returns the [episodes, 2] mean returns of each player's agents, half from each seat."""
        networks = [player for player in (first, second) if isinstance(player, NetworkPlayer)]
        for player in networks:
            player.varies_openings = len(networks) == 2
        idle, returns = no_actions(self._team, self._num_envs), []
        for half, sides in enumerate([self._sides, self._sides[::-1]]):
            seats = list(zip(sides, map(_given, (first, second)), strict=True))
            self._pair.seated = Seated(self._team, seats, self._num_envs)
            seed = self._seed + half * _SEEDS_APART
            scores, _ = self._episodes.play(lambda *_: idle, episodes // 2, seed)
            checked_record(self._scoring, ScoreSums.of(scores, np.ones(len(scores), bool)))
            by_agent = self._scoring.agent_returns(scores)
            columns = [np.isin(self._scoring.agents, side) for side in sides]
            returns.append(np.stack([by_agent[:, own].mean(axis=1) for own in columns], axis=1))
        return np.concatenate(returns)

    def close(self) -> None:
        self._episodes.envs.close()


def _given(player: Player) -> MakePlayer:
    return lambda team, num_envs: player
