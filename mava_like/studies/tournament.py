"""Plays each pair of policies against each other, from both seats."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mava_like.compute.players import NetworkPlayer
from mava_like.errors import UsageError, blaming
from mava_like.host.console import show_log_messages
from mava_like.policies import fixed
from mava_like.policies.assembly import PolicySettings
from mava_like.rollout.contests import BothSeats, Opponent, WithOpponents, two_sides
from mava_like.rollout.whole_episodes import MAX_ENVS, WholeEpisodes
from mava_like.runs.checkpoints import split_reference
from mava_like.runs.folder import saved_settings
from mava_like.studies.ratings import ratings

MAX_PLAYERS = 256
_LABEL = "opponent"


@dataclasses.dataclass(frozen=True)
class Tournament:
    """A tournament's results.

    Attributes:
        players: As they were given.
        win_rate: That of the row against the column. A draw counts half.
        rating: For each player, on Elo's scale with a mean of 1,000.
        episodes: That each pair played.
    """

    players: list[str]
    win_rate: list[list[float]]
    rating: list[float]
    episodes: int
    env: str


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
    if episodes < 2 or episodes % 2:
        raise UsageError(
            f"--episodes must be even, so that half are from each seat, but got {episodes}."
        )
    game = _game(policies, env, env_kwargs)
    environment = game.open_environment()
    team, seats = environment.team, BothSeats()
    with blaming("tournament"):
        two_sides(team)
    find = functools.partial(
        fixed.find_player, game=game, environment=environment, agents=team.spec.agents
    )
    makers = [find(policy, manner=eval_mode or "varied") for policy in policies]  # type: ignore[arg-type]
    wrap = functools.partial(WithOpponents, team, [_LABEL], seats)
    environment = environment.with_contest(opponents=(_LABEL,), wrap=wrap)
    arena = WholeEpisodes(environment, min(episodes, MAX_ENVS), game.eval_episode_steps)
    win_rate, column = (
        np.full((len(policies),) * 2, 0.5),
        environment.scoring.fields.index("win_rate"),
    )
    with contextlib.closing(arena.envs):
        players = [make(team, arena.envs.num_envs) for make in makers]
        for first, second in itertools.combinations(range(len(players)), 2):
            pair = players[first], players[second]
            networks = [player for player in pair if isinstance(player, NetworkPlayer)]
            for player in networks:
                player.varies_openings = len(networks) == 2
            seats.opponent = Opponent(_LABEL, pair[1])
            pair[0].reseed(seed)
            scores, _ = arena.play(
                functools.partial(pair[0].act, raw=arena.envs.raw), episodes, seed
            )
            win_rate[first, second] = scores[:, column].mean()
            win_rate[second, first] = 1 - win_rate[first, second]
    names = [
        str(x) if isinstance(x, str | Path) else fixed.policy_name(x) for x in (*policies, game.env)
    ]
    return Tournament(
        names[:-1], win_rate.tolist(), ratings(win_rate, episodes).tolist(), episodes, names[-1]
    )


def _game(
    policies: Sequence[Any], env: Any, env_kwargs: Mapping[str, Any] | None
) -> PolicySettings:
    if env is None and (run := next(filter(fixed.is_saved_run, policies), None)):
        saved = PolicySettings.among(
            saved_settings(split_reference(str(run))[0], {})
        ).for_evaluation()
        env, env_kwargs = saved.env, saved.env_kwargs if env_kwargs is None else env_kwargs
    return PolicySettings(None, env, dict(env_kwargs or {}), {}, True, {}, 0)
