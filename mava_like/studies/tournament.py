"""Plays each pair of policies against or with each other, from both seats."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mava_like.envs.episodes import win_share
from mava_like.errors import UsageError
from mava_like.host.console import show_log_messages
from mava_like.policies import fixed
from mava_like.policies.games import settings_to_play
from mava_like.studies.pairings import Pairings, Sides
from mava_like.studies.ratings import ratings

MAX_PLAYERS = 256
MAX_EPISODES = 1_000_000
_TRIAL_EPISODES = 32  # Of random players, to see whether the sides are paid alike.


@dataclasses.dataclass(frozen=True)
class Tournament:
    """A tournament's results.

    Attributes:
        players: As they were given.
        win_rate: That of the row against the column. A draw counts half. None in a cooperative game.
        rating: For each player, on Elo's scale with a mean of 1,000. None in a cooperative game.
        episodes: That each pair played.
        mean_return: That of the row's agents, when they play with or against the column's.
    """

    players: list[str]
    win_rate: list[list[float]] | None
    rating: list[float] | None
    episodes: int
    env: str
    mean_return: list[list[float]]


def tournament(
    policies: Sequence[Any],
    env: Any = None,
    episodes: int = 100,
    env_kwargs: Mapping[str, Any] | None = None,
    seed: int = 0,
    eval_mode: str | None = None,
) -> Tournament:
    """Each pair of `policies` plays `episodes` episodes. By default, `env` is that of the first run.

    Without an `eval_mode`, saved policies are greedy, except for their first turns against each other.
    """
    show_log_messages()
    if not 2 <= len(policies) <= MAX_PLAYERS:
        raise UsageError(
            f"A tournament takes from 2 to {MAX_PLAYERS} policies, but got {len(policies)}."
        )
    if episodes > MAX_EPISODES:
        raise UsageError(f"--episodes can be at most {MAX_EPISODES:,}, but got {episodes:,}.")
    if episodes < 2 or episodes % 2:
        raise UsageError(
            f"--episodes must be even, so that half are from each seat, but got {episodes}."
        )
    game = settings_to_play(policies, env, env_kwargs)
    environment = game.open_environment()
    agents = environment.team.spec.agents
    sides = Sides.of(environment.team)
    find = functools.partial(fixed.find_player, game=game, environment=environment, agents=agents)
    mode: Any = eval_mode or "varied"
    entrants = [find(policy, mode=mode) for policy in (*policies, fixed.RANDOM)]
    how = max(episodes, _TRIAL_EPISODES), game.eval_episode_steps, seed
    with contextlib.closing(pairings := Pairings(environment, sides, entrants, *how)):
        if sides.kind == "unlike" and not _pays_random_players_alike(pairings):
            raise Sides.refusal(agents)
        mean_return, win_rate, are_all_draws = _round_robin(pairings, len(policies), episodes)
        if sides.kind == "unlike" and not are_all_draws:
            raise Sides.refusal(agents)
        # Good players may draw every game of a contest, but random ones do not.
        is_rated = sides.kind == "alike" and not (
            are_all_draws and _pays_random_players_alike(pairings)
        )
    names = [
        str(x) if isinstance(x, str | Path) else fixed.policy_name(x) for x in (*policies, game.env)
    ]
    return Tournament(
        players=names[:-1],
        win_rate=win_rate.tolist() if is_rated else None,
        rating=ratings(win_rate, episodes).tolist() if is_rated else None,
        episodes=episodes,
        env=names[-1],
        mean_return=mean_return.tolist(),
    )


def _round_robin(
    pairings: Pairings, count: int, episodes: int
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Returns the mean returns, the win rates, and whether both sides were always paid alike."""
    mean_return, win_rate = np.zeros((2, count, count))
    are_all_draws = True
    for row, column in itertools.combinations_with_replacement(range(count), 2):
        returns = pairings.play(row, column, episodes)
        shares = _win_shares(returns)
        are_all_draws &= bool((shares == 0.5).all())
        if column == row:
            mean_return[row, row], win_rate[row, row] = returns.mean(), 0.5
        else:
            mean_return[row, column], mean_return[column, row] = returns.mean(axis=0)
            win_rate[row, column], win_rate[column, row] = shares.mean(), 1 - shares.mean()
    return mean_return, win_rate, are_all_draws


def _pays_random_players_alike(pairings: Pairings) -> bool:
    returns = pairings.play(-1, -1, _TRIAL_EPISODES)  # The last entrant is `random`.
    return bool((_win_shares(returns) == 0.5).all())


def _win_shares(returns: np.ndarray) -> np.ndarray:
    return win_share(returns, np.array([True, False]))
