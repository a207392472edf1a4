"""Batches of environments in which fixed players act for some of the agents."""

import collections
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from mava_like.batch import Action, Observation, Observations
from mava_like.envs.episodes import win_share
from mava_like.envs.step import EnvBatch, Match, Step, TeamObservation, select_rows
from mava_like.envs.team import Team
from mava_like.errors import UsageError, listing
from mava_like.rollout.players import MakePlayer, Player, Raw

FixedTeams = Sequence[tuple[Collection[str], MakePlayer]]  # Each one's agents, and its policy.


class Opponent(NamedTuple):
    """Whom the learner meets in an episode."""

    label: str  # One such as `past/oldest` also counts as `past`.
    player: Player


class Matchmaker(Protocol):
    """Chooses opponents and seats."""

    def reseed(self, seed: int) -> None: ...

    def draw(self, index: int, in_play: Collection[Opponent]) -> tuple[Opponent, int]:
        """For the episode that this environment begins. The seat is the learner's, 0 or 1."""

    def note_result(self, opponent: Opponent, win_share: float) -> None: ...


class Seated:
    """The fixed teams' players, in a number of environments."""

    def __init__(self, team: Team, fixed: FixedTeams, num_envs: int) -> None:
        self._team = team
        self._players = [
            (np.isin(team.spec.agents, list(agents)), make(team, num_envs))
            for agents, make in fixed
        ]

    def reseed(self, seed: int) -> None:
        for number, (_, player) in enumerate(self._players, 1):
            player.reseed(seed + number)

    def fill_in(
        self,
        actions: dict[str, Action],
        observation: Observations,
        first: np.ndarray,
        raw: Raw,
        is_due: Any = True,
    ) -> dict[str, Action]:
        for agents, player in self._players:
            seats = _by_group(
                self._team, np.broadcast_to(agents & is_due, (len(first), len(agents)))
            )
            actions = _overruled(actions, player.act(_only(observation, seats), first, raw), seats)
        return actions


class _Hosting:
    """What the two kinds of contest share."""

    def __init__(self, team: Team, envs: EnvBatch) -> None:
        self.num_envs, self.infos = envs.num_envs, envs.infos
        self._team, self._envs = team, envs

    def raw(self, index: int, agent: Any) -> tuple[Any, Any]:
        return self._envs.raw(index, agent)

    def close(self) -> None:
        self._envs.close()

    def _reset(self, seed: int) -> TeamObservation:
        self._observed = self._envs.reset(seed)
        self._first, self._is_due = np.ones(self.num_envs, bool), np.ones((self.num_envs, 1), bool)
        return self._observed

    def _step(self, actions: dict[str, Action]) -> Step:
        step = self._envs.step(actions)
        self._observed, self._first = step.observed, step.first
        self._is_due = (step.first | ~step.last)[
            :, None
        ]  # Nobody acts on an episode's last observation.
        return step


class WithFixedTeams(_Hosting):
    """Ignores the actions that it is given for the fixed teams."""

    def __init__(self, team: Team, fixed: FixedTeams, envs: EnvBatch) -> None:
        super().__init__(team, envs)
        self._seated = Seated(team, fixed, envs.num_envs)

    def reset(self, seed: int) -> TeamObservation:
        self._seated.reseed(seed)
        return self._reset(seed)

    def step(self, actions: dict[str, Action]) -> Step:
        shown = self._observed.observation, self._first, self.raw, self._is_due
        return self._step(self._seated.fill_in(actions, *shown))


class WithOpponents(_Hosting):
    """To the learner, the other side's agents are absent. So no system trains on their moves."""

    def __init__(
        self, team: Team, labels: Sequence[str], matchmaker: Matchmaker, envs: EnvBatch
    ) -> None:
        super().__init__(team, envs)
        self._labels, self._matchmaker = labels, matchmaker
        self._sides = np.array([np.isin(team.spec.agents, side) for side in two_sides(team)])
        self._in_env_order = [team.spec.agents.index(str(agent)) for agent in team.agent_spaces]

    def reset(self, seed: int) -> TeamObservation:
        self._matchmaker.reseed(seed)
        self._playing: dict[Opponent, np.ndarray] = {}  # The environments that each is in.
        self._is_own = np.zeros((self.num_envs, self._sides.shape[1]), bool)
        self._against = np.zeros((self.num_envs, len(self._labels)), bool)
        self._returns = np.zeros(self._is_own.shape)
        observed = self._reset(seed)
        self._begin(self._first)
        return self._own_view(observed, _by_group(self._team, self._is_own))

    def step(self, actions: dict[str, Action]) -> Step:
        for opponent, envs in self._playing.items():
            seats = _by_group(self._team, ~self._is_own & envs[:, None] & self._is_due)
            shown = _only(self._observed.observation, seats)
            if self._first[envs].any() or any(each.present.any() for each in shown.values()):
                actions = _overruled(
                    actions, opponent.player.act(shown, self._first, self.raw), seats
                )
        step = self._step(actions)
        match = Match(np.concatenate(list(step.reward.values()), 1), self._is_own, self._against)
        self._returns += match.reward
        self._note_results(step.last)
        self._begin(step.first)
        before, now = _by_group(self._team, match.is_own), _by_group(self._team, self._is_own)
        hidden: dict[str, Any] = {
            field: {name: values * before[name] for name, values in getattr(step, field).items()}
            for field in ("reward", "discount", "acted")
        }
        if step.info is not None:
            step = step._replace(
                info=np.where(match.is_own[:, self._in_env_order, None], step.info, np.nan)
            )
        final = step.final and self._own_view(step.final, before)
        return step._replace(
            observed=self._own_view(step.observed, now), final=final, match=match, **hidden
        )

    def _note_results(self, ended: np.ndarray) -> None:
        for opponent, envs in self._playing.items() if ended.any() else ():
            for share in win_share(self._returns[envs & ended], self._is_own[envs & ended]):
                self._matchmaker.note_result(opponent, float(share))

    def _begin(self, first: np.ndarray) -> None:
        if not first.any():
            return
        self._is_own, self._against = self._is_own.copy(), self._against.copy()
        staying = {opponent: envs & ~first for opponent, envs in self._playing.items()}
        self._playing = {opponent: envs for opponent, envs in staying.items() if envs.any()}
        for index in np.flatnonzero(first).tolist():
            opponent, seat = self._matchmaker.draw(index, self._playing.keys())
            self._playing.setdefault(opponent, np.zeros_like(first))[index] = True
            self._is_own[index], self._returns[index] = self._sides[seat], 0
            self._against[index] = [f"{opponent.label}/".startswith(f"{x}/") for x in self._labels]

    def _own_view(
        self, observed: TeamObservation, seats: Mapping[str, np.ndarray]
    ) -> TeamObservation:
        return observed._replace(observation=_only(observed.observation, seats))


class BothSeats:
    """The matchmaker of an evaluation: one opponent at a time, with the seats taking turns."""

    opponent: Opponent

    def reseed(self, seed: int) -> None:
        self._games = collections.Counter[int]()
        self.opponent.player.reseed(seed + 1)

    def draw(self, index: int, in_play: Collection[Opponent]) -> tuple[Opponent, int]:
        self._games[index] += 1
        return self.opponent, (index + self._games[index]) % 2

    def note_result(self, opponent: Opponent, win_share: float) -> None:
        """The episodes' scores have it."""


def two_sides(team: Team) -> list[list[str]]:
    """Two agents are a side each. More must be named by their side, as `red_0` and `blue_0` are."""
    spaces, sides = (
        {str(agent): x for agent, x in team.agent_spaces.items()},
        dict[str, list[str]](),
    )
    for agent in spaces:
        sides.setdefault(agent if len(spaces) == 2 else agent.rstrip("0123456789"), []).append(
            agent
        )
    each = [[spaces[agent] for agent in side] for side in sides.values()]
    if len(each) != 2 or each[0] != each[1]:
        raise UsageError(
            "This needs a game of two alike sides: two agents with equal spaces, or two such sets that "
            f"are named as red_0, red_1, blue_0 and blue_1 are. Its agents are {listing(spaces)}. "
            "For unlike sides, use --teams."
        )
    return list(sides.values())


def _by_group(team: Team, by_agent: np.ndarray) -> dict[str, np.ndarray]:
    parts, begin = {}, 0
    for name, group in team.spec.groups.items():
        parts[name], begin = by_agent[:, begin : begin + group.size], begin + group.size
    return parts


def _only(observation: Observations, seats: Mapping[str, np.ndarray]) -> Observations:
    return {
        name: Observation(
            features * seats[name][..., None],
            legal | ~seats[name][..., None],
            present & seats[name],
        )
        for name, (features, legal, present) in observation.items()
    }


def _overruled(
    actions: dict[str, Action], chosen: dict[str, Action], seats: Mapping[str, np.ndarray]
) -> dict[str, Action]:
    return {
        name: select_rows(seats[name], chosen[name], own) if seats[name].any() else own
        for name, own in actions.items()
    }
