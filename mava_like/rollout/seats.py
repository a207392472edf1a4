"""Seats the players of each episode, and lets them act. Pure functions, of NumPy or JAX arrays."""

import functools
from typing import Any, NamedTuple

import numpy as np

from mava_like.batch import Action, Array, Nest, Observation, Observations
from mava_like.envs.episodes import win_share
from mava_like.envs.step import Match, Step, TeamObservation, select_rows
from mava_like.rollout.backend import Backend
from mava_like.rollout.game import PAST, PAST_PLAYERS, Game, Roster
from mava_like.rollout.players import Raw, Turn, no_actions


class Seating(NamedTuple):
    """Who sits where in the episodes under way."""

    players: Array  # These three are each environment's row of the `Lineups`.
    is_own: Array
    labels: Array
    episodes: Array  # [E]; those that each environment has begun.
    is_due: Array  # [E]; nobody acts on an episode's last observation.
    memory: dict[str, Nest]  # By player.
    past_rows: Array  # [2]; the row of the pool that each past player plays with.
    open_past: Array  # The past player that new episodes may meet, 0 or 1.
    results: Array  # [pool_size, 2]; the learners' wins and games against each row.


class Seats:
    """Where a game has opponents, their agents are absent to the learners. So no system trains on them."""

    def __init__(self, game: Game, num_envs: int, backend: Backend) -> None:
        self._game, self._team, self._num_envs = game, game.environment.team, num_envs
        self._backend, self._xp = backend, backend.xp
        self._acts = {name: player.open(backend) for name, player in game.players.items()}
        agents, groups = self._team.spec.agents, self._team.spec.groups
        self._in_env_order = np.array([agents.index(str(each)) for each in self._team.agent_spaces])
        self._group_ends = np.cumsum([group.size for group in groups.values()])[:-1]
        self._past = np.flatnonzero(np.isin(list(game.players), PAST_PLAYERS))

    def start(self, roster: Roster, key_data: Array) -> Seating:
        assert roster.lineups is not None
        xp, count = self._xp, self._num_envs
        blank = Seating(
            *(xp.repeat(part[:1], count, axis=0) for part in roster.lineups[:3]),  # type: ignore[misc]
            episodes=xp.zeros(count, np.int32),
            is_due=xp.ones(count, bool),
            memory={name: each.initial_memory(count) for name, each in self._game.players.items()},
            past_rows=xp.zeros(2, np.int32),
            open_past=xp.zeros((), np.int32),
            results=xp.zeros((self._game.pool_size, 2), np.float32),
        )
        return self._seated(blank, roster, blank.is_due, key_data)

    def act(
        self, seating: Seating, roster: Roster, turn: Turn, actions: dict[str, Action], raw: Raw
    ) -> tuple[Seating, dict[str, Action]]:
        """Takes the learners' actions, and fills in those of all other agents."""
        xp, memory = self._xp, dict(seating.memory)
        actions = no_actions(self._team, self._num_envs) | actions
        present = xp.concatenate([each.present for each in turn.observation.values()], axis=1)

        def play(name: str, seats: dict[str, Array], key_data: Array) -> Nest:
            weights = roster.weights.get(name)
            if name in PAST_PLAYERS:
                row = seating.past_rows[PAST_PLAYERS.index(name)]
                weights = roster.weights[PAST]._replace(row=row)
            own = turn._replace(observation=self._only(turn.observation, seats), key_data=key_data)
            chosen, later = self._acts[name](weights, memory[name], own, raw)
            return {g: select_rows(seats[g], chosen[g], x, xp) for g, x in actions.items()}, later

        for index, name in enumerate(self._acts):
            seats = (seating.players == index) & seating.is_due[:, None]
            # A player that has no move is spared the call, unless its memory must start afresh.
            has_work = (seats & (present | turn.first[:, None])).any()
            arguments = name, self._by_group(seats), _key_of(turn.key_data, index + 2)
            actions, memory[name] = self._backend.when(
                has_work, functools.partial(play, *arguments), (actions, memory[name])
            )
        return seating._replace(memory=memory), actions

    def match(self, seating: Seating, step: Step) -> Step:
        """Hides from the learners what the opponents' agents got in this step."""
        if not self._game.opponents:
            return step
        xp, own = self._xp, self._by_group(seating.is_own)
        hidden: dict[str, Any] = {
            field: {name: values * own[name] for name, values in getattr(step, field).items()}
            for field in ("reward", "discount", "acted")
        }
        if step.info is not None:
            hidden["info"] = xp.where(
                seating.is_own[:, self._in_env_order, None], step.info, np.nan
            )
        match = Match(xp.concatenate(list(step.reward.values()), 1), seating.is_own, seating.labels)
        final = step.final and self.shown(seating, step.final)
        return step._replace(final=final, match=match, **hidden)

    def shown(self, seating: Seating, observed: TeamObservation) -> TeamObservation:
        """Returns what the learners may see."""
        own = self._by_group(seating.is_own)
        return observed._replace(observation=self._only(observed.observation, own))

    def after(
        self, seating: Seating, roster: Roster, step: Step, returns: Array, key_data: Array
    ) -> Seating:
        """Notes the results of the episodes that ended, and seats those that begin."""
        xp, seating = self._xp, seating._replace(is_due=step.first | ~step.last)

        def with_results() -> Array:
            met = (seating.players[:, :, None] == self._past).any(axis=1) & step.last[:, None]
            won = win_share(returns, seating.is_own, xp)
            by_player = xp.stack([(met * won[:, None]).sum(axis=0), met.sum(axis=0)], axis=1)
            rows = xp.arange(self._game.pool_size)[:, None] == seating.past_rows
            return seating.results + (rows[..., None] * by_player).sum(axis=1)

        if self._past.size:
            results = self._backend.when(step.last.any(), with_results, seating.results)
            seating = seating._replace(results=results)
        if roster.lineups is None or len(roster.lineups.players) == 1:
            return seating
        # Without the memory, which a branch would have to copy.
        seat = functools.partial(self._seated, bare := seating._replace(memory={}), roster)
        seated = self._backend.when(step.first.any(), lambda: seat(step.first, key_data), bare)
        return seated._replace(memory=seating.memory)

    def _seated(self, seating: Seating, roster: Roster, first: Array, key_data: Array) -> Seating:
        assert roster.lineups is not None
        xp, (*rows, odds) = self._xp, roster.lineups
        uniform = self._backend.uniform(_key_of(key_data, 1))
        if self._past.size:
            other = 1 - seating.open_past
            is_busy = (~first[:, None] & (seating.players == xp.asarray(self._past)[other])).any()
            is_replaced = ~is_busy & (xp.arange(2) == other)
            row = self._draw(roster.pool_odds, uniform(()))
            seating = seating._replace(
                past_rows=xp.where(is_replaced, row, seating.past_rows),
                open_past=xp.where(is_busy, seating.open_past, other),
            )
            odds = odds * (rows[0] != xp.asarray(self._past)[1 - seating.open_past]).all(axis=1)
        if odds is None:
            chosen = (xp.arange(self._num_envs) + seating.episodes) % len(rows[0])
        else:
            chosen = self._draw(odds, uniform((self._num_envs,)))
        drawn = select_rows(first, tuple(xp.asarray(x)[chosen] for x in rows), seating[:3], xp)
        return Seating(*drawn, seating.episodes + first, *seating[4:])  # type: ignore[call-arg]

    def _draw(self, odds: Array, uniform: Array) -> Array:
        bounds = self._xp.cumsum(odds)
        return (uniform[..., None] * bounds[-1] >= bounds[:-1]).sum(axis=-1, dtype=np.int32)

    def _by_group(self, by_agent: Array) -> dict[str, Array]:
        parts = self._xp.split(by_agent, self._group_ends, axis=1)
        return dict(zip(self._team.spec.groups, parts, strict=True))

    def _only(self, observation: Observations, seats: dict[str, Array]) -> Observations:
        return {
            name: Observation(
                features * seats[name][..., None],
                legal | ~seats[name][..., None],
                present & seats[name],
            )
            for name, (features, legal, present) in observation.items()
        }


def _key_of(key_data: Array, stream: int) -> Array:
    """Gives the seats and each player a key of their own, apart from the learners' and the copies'."""
    return key_data ^ np.array([3 * 2**30 + stream, 0], np.uint32)
