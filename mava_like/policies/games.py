"""Seats the fixed teams and the opponents that a run's settings name."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mava_like.compute.acting import JointPolicy
from mava_like.compute.players import NetworkPlayer
from mava_like.envs.adapters.base import Adapter
from mava_like.errors import UsageError, blaming
from mava_like.policies.assembly import PolicySettings
from mava_like.policies.fixed import RANDOM, Entrant, find_player, is_saved_run, parse_opponents
from mava_like.policies.teams import members_of
from mava_like.rollout.game import (
    LATEST,
    LEARNERS,
    PAST,
    PAST_PLAYERS,
    SNAPSHOT_LABELS,
    Game,
    Lineups,
    Roster,
    two_sides,
)
from mava_like.rollout.players import Player
from mava_like.runs.folder import saved_settings
from mava_like.runs.saved_policy import SavedPolicy

Seated = Mapping[str, tuple[Entrant, Sequence[str]]]  # By name, a player and its agents.


def seated_game(environment: Adapter, seated: Seated, **others: Any) -> Game:
    """Returns a game with one lineup. The learners act for the agents that are left."""
    agents = environment.team.spec.agents
    lineup = np.full((1, len(agents)), LEARNERS, np.int32)
    for index, (_, own) in enumerate(seated.values()):
        lineup[0, np.isin(agents, own)] = index
    entrants = {name: entrant for name, (entrant, _) in seated.items()}
    lineups = Lineups(lineup, lineup == LEARNERS, np.zeros((1, 0), bool)) if seated else None
    players = {name: each.player for name, each in entrants.items()}
    return Game(environment, players, [Roster(lineups, _weights_of(entrants))], **others)


def fixed_teams(settings: PolicySettings, environment: Adapter) -> Seated:
    seated = {}
    for name, agents in members_of(settings.teams, environment.team).items():
        if "policy" in (team := settings.teams[name]):
            with blaming(f"--teams: '{name}'"):
                entrant = find_player(team["policy"], settings, environment, agents, "varied")
            seated[f"team/{name}"] = entrant, agents
    return seated


def training_game(
    settings: PolicySettings, environment: Adapter, policy: JointPolicy, pool_size: int
) -> Game:
    game = _with_fixed_teams(settings, environment)
    if not (listed := parse_opponents(settings.opponents)):
        return game
    sides = _learning_sides(game)
    if len(sides) == 1 and any(each.label == PAST for each in listed):
        raise UsageError("--opponents: `past` needs a learner on each side, and here one has none.")
    own = Entrant(NetworkPlayer(environment.team, policy, "sample"), None)
    fixed, entrants, shares = _fixed_opponents(settings, game, sides), {}, {}
    for label, _, share in (each for each in listed if each.share):
        for name in PAST_PLAYERS if label == PAST else (label,):
            entrants[name], shares[name] = fixed.get(label, own), share
    game = _with_opponents(game, entrants, sides, [x.label for x in listed], [list(shares)])
    (roster,), odds = game.rosters, np.repeat(np.array([*shares.values()], "float32"), len(sides))
    roster = roster._replace(lineups=roster.lineups and roster.lineups._replace(odds=odds))
    has_past = PAST_PLAYERS[0] in shares
    return dataclasses.replace(game, rosters=[roster], pool_size=pool_size * has_past)


def evaluation_game(
    settings: PolicySettings, environment: Adapter, policy: JointPolicy, focus: str | None = None
) -> Game:
    """Has a roster for each fixed opponent, or else for each of three snapshots without weights yet."""
    if is_plain_self_play(settings, environment):
        return _against_random(environment)
    game = dataclasses.replace(_with_fixed_teams(settings, environment), focus=focus)
    if not parse_opponents(settings.opponents):
        return game
    sides = _learning_sides(game)
    labels = list(entrants := _fixed_opponents(settings, game, sides))
    if not entrants:
        past = Entrant(NetworkPlayer(environment.team, policy, "sample"), None)
        entrants, labels = dict.fromkeys(SNAPSHOT_LABELS, past), [PAST, *SNAPSHOT_LABELS]
    return _with_opponents(game, entrants, sides, labels, [[name] for name in entrants])


def is_plain_self_play(settings: PolicySettings, environment: Adapter) -> bool:
    """Whether one learner plays every agent of a zero-sum game, whose mean return never changes."""
    has_others = settings.teams or parse_opponents(settings.opponents)
    return environment.team.spec.zero_sum and not has_others


def _against_random(environment: Adapter) -> Game:
    """Two alike sides take turns at meeting `random`. In any other game, the first agent meets it."""
    game, random = seated_game(environment, {}), Entrant(Player(environment.team), None)
    with contextlib.suppress(UsageError):
        return _with_opponents(game, {RANDOM: random}, _learning_sides(game), [RANDOM], [[RANDOM]])
    first, *others = map(str, environment.team.agent_spaces)
    teams = {"first": (first,), RANDOM: tuple(others)}
    return seated_game(environment, {RANDOM: (random, others)}, teams=teams, focus="first")


def _with_fixed_teams(settings: PolicySettings, environment: Adapter) -> Game:
    teams = members_of(settings.teams, environment.team)
    return seated_game(environment, fixed_teams(settings, environment), teams=teams)


def _usual_lineup(game: Game) -> np.ndarray:
    lineups, agents = game.rosters[0].lineups, game.environment.team.spec.agents
    return lineups.players[0] if lineups else np.full(len(agents), LEARNERS, np.int32)


def _learning_sides(game: Game) -> np.ndarray:
    """Returns `[sides, agents]`: the sides on which the learners can sit, or the team in focus."""
    try:
        with blaming("--opponents"):
            named: Any = two_sides(game.environment.team)
    except UsageError:
        if len(named := game.teams.values()) != 2:
            raise
    agents = game.environment.team.spec.agents
    sides = np.array([np.isin(agents, side) for side in named])
    wanted = np.isin(agents, game.teams[game.focus]) if game.focus else _usual_lineup(game) < 0
    return sides[(sides & wanted).any(axis=1)]


def _fixed_opponents(settings: PolicySettings, game: Game, sides: np.ndarray) -> dict[str, Entrant]:
    agents = np.array(game.environment.team.spec.agents)[~sides.all(axis=0)].tolist()
    with blaming("--opponents"):
        return {
            label: find_player(policy, settings, game.environment, agents, "varied")
            for label, policy, _ in parse_opponents(settings.opponents)
            if policy not in (LATEST, PAST)
        }


def _with_opponents(
    game: Game,
    entrants: Mapping[str, Entrant],
    sides: np.ndarray,
    labels: Sequence[str],
    rosters: Sequence[Sequence[str]],
) -> Game:
    """Each roster has a lineup for each of the opponents that it names, from each side."""
    players = {**game.players, **{name: each.player for name, each in entrants.items()}}
    usual, weights = _usual_lineup(game), game.rosters[0].weights | _weights_of(entrants)

    def lineup(name: str, side: np.ndarray) -> tuple[np.ndarray, ...]:
        # The run's own weights do not cover a fixed team, which therefore keeps its seats.
        is_kept = side | ((usual != LEARNERS) & (name.partition("/")[0] in (LATEST, PAST)))
        counts_as = np.array([f"{name}/".startswith(f"{label}/") for label in labels])
        return np.where(is_kept, usual, np.int32(list(players).index(name))), side, counts_as

    rows = ([lineup(name, side) for name in names for side in sides] for names in rosters)
    each = [Roster(Lineups(*map(np.array, zip(*x, strict=True))), weights) for x in rows]
    return dataclasses.replace(game, players=players, rosters=each, opponents=tuple(labels))


def _weights_of(entrants: Mapping[str, Entrant]) -> dict[str, Any]:
    return {name: each.weights for name, each in entrants.items() if each.weights}


def settings_to_play(
    policies: Sequence[Any], env: Any, env_kwargs: Mapping[str, Any] | None
) -> PolicySettings:
    """Names the environment for these policies: by default, that of the first saved run among them."""
    game = PolicySettings(None, env, dict(env_kwargs or {}), {}, True, {}, 0)
    if not (run := next(filter(is_saved_run, policies), None)):
        return game
    saved = PolicySettings.among(saved_settings(SavedPolicy.of(run).run, {})).for_evaluation()
    if env is None:
        kwargs = saved.env_kwargs if env_kwargs is None else game.env_kwargs
        game = dataclasses.replace(game, env=saved.env, env_kwargs=kwargs)
    # All players get the observations in the form that the first run learned from.
    return dataclasses.replace(game, conventions=saved.conventions, codes=saved.codes)
