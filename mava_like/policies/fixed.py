"""From what a user calls a policy, such as `random`, `RUN:CHECKPOINT` or `file.py:name`, to a player."""

import dataclasses
import inspect
import json
import math
import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mava_like.compute.players import Mode, NetworkPlayer
from mava_like.envs.adapters.base import Adapter
from mava_like.errors import UsageError, blaming, suggestion
from mava_like.host import references
from mava_like.policies.assembly import PolicySettings
from mava_like.policies.weights import find_checkpoint, fitted_params
from mava_like.rollout.game import LATEST, PAST
from mava_like.rollout.players import Player, ScriptedPlayer, Weights
from mava_like.runs.checkpoints import POLICY
from mava_like.runs.folder import saved_settings
from mava_like.runs.saved_policy import SavedPolicy

RANDOM = "random"
_OPENING_TURNS = np.int32(2)  # That a saved policy samples, so that its games differ.


class Entrant(NamedTuple):
    """A player, with the weights that it needs."""

    player: Player
    weights: Weights | None


class Listed(NamedTuple):
    """One entry of `--opponents`."""

    label: str
    policy: Any
    share: float


def is_saved_run(policy: Any) -> bool:
    if not isinstance(policy, str | Path):
        return isinstance(policy, SavedPolicy | Mapping)
    if str(policy).lower() in (LATEST, PAST, RANDOM):
        return False
    folder = SavedPolicy.of(policy).run
    return os.path.isdir(folder) and not os.path.exists(Path(folder, "__init__.py"))


def policy_name(policy: Any) -> str:
    """Spells a policy for the user to read."""
    return str(SavedPolicy.of(policy)) if is_saved_run(policy) else references.spell(policy)


def saved_form(policy: Any) -> str | dict[str, str]:
    """Spells a policy as JSON, so that a later process can find it."""
    return SavedPolicy.of(policy).as_json() if is_saved_run(policy) else references.spell(policy)


def find_player(
    policy: Any, game: PolicySettings, environment: Adapter, agents: Collection[str], mode: Mode
) -> Entrant:
    """`agents` are those that it may have to act for, in the environment that `game` names."""
    if isinstance(policy, str) and policy.lower() == RANDOM:
        return Entrant(Player(environment.team), None)
    if is_saved_run(policy):
        return _saved_player(SavedPolicy.of(policy), game, environment, agents, mode)
    is_code = (
        isinstance(policy, str)
        and ":" in policy
        and (references.names_a_file(policy) or "/" not in policy)
    )
    script = references.load(policy, "policy") if is_code else policy
    if not callable(script):
        raise UsageError(
            f"A policy is random, a run as RUN[:CHECKPOINT], or a function or class as file.py:name. "
            f"{policy!r} is none of them.{suggestion(str(policy), [RANDOM, LATEST, PAST])}"
        )
    try:
        inspect.signature(script).bind(*([] if isinstance(script, type) else [None, None]))
    except TypeError:
        raise UsageError(
            f"The policy {policy} must be a function of (observation, info), or a class that needs "
            "no arguments."
        ) from None
    return Entrant(ScriptedPlayer(environment.team, script), None)


def saved_teams(teams: Mapping[str, Any]) -> dict[str, Any]:
    """Spells their code and their policies so that a later process can find them."""

    def spelt(key: str, value: Any) -> Any:
        if key in ("agents", "config"):
            return value
        return saved_form(value) if key == "policy" else references.spell(value)

    return {name: {key: spelt(key, x) for key, x in team.items()} for name, team in teams.items()}


def saved_opponents(opponents: Any) -> list[dict[str, Any]] | None:
    listed = parse_opponents(opponents)
    return [{"policy": saved_form(x.policy), "share": float(x.share)} for x in listed] or None


def parse_opponents(given: Any) -> list[Listed]:
    """Takes `POLICY[:SHARE],...`, a dict from each policy to its share, or a list.

    The list's entries are policies, or objects with a `policy` and a `share`. JSON text works too.
    """
    if isinstance(given, str):
        given = _read_list(given.strip())
    if not isinstance(given, Iterable | None):
        given = [given]
    pairs = given.items() if isinstance(given, Mapping) else map(_policy_and_share, given or ())
    entries: dict[str, Listed] = {}
    for policy, share in pairs:
        if isinstance(policy, str) and policy.lower() in (LATEST, PAST, RANDOM):
            policy = policy.lower()
        elif is_saved_run(policy):
            policy = SavedPolicy.of(policy)
        if not isinstance(share, int | float) or not 0 <= share < math.inf:
            raise UsageError(
                f"--opponents: the share of {policy} must be 0 or more, but is {share!r}."
            )
        if any(policy == each.policy for each in entries.values()):
            raise UsageError(f"--opponents lists {policy} twice.")
        if isinstance(policy, SavedPolicy):
            label = policy.label
        else:
            label = references.spell(policy).rpartition(":")[2].strip("<>")
        if label in entries or (label in (LATEST, PAST) and policy != label):
            label += f"-{len(entries) + 1}"
        entries[label] = Listed(label, policy, share)
    if entries and not any(each.share for each in entries.values()):
        raise UsageError("--opponents: at least one share must be above 0.")
    return list(entries.values())


def _read_list(text: str) -> Any:
    if re.match(r'\[\s*["{\]]|\{\s*["}]', text):
        try:
            return json.loads(text)
        except ValueError as error:
            raise UsageError(f"--opponents begins like JSON, but is not: {error}.") from None
    return [] if text.lower() == "none" else references.split_at_commas(text)


def _policy_and_share(entry: Any) -> tuple[Any, float]:
    """The name of a run's folder or of a checkpoint may end in a number too."""
    if isinstance(entry, Mapping) and entry.keys() - {"share"} == {"policy"}:
        return entry["policy"], entry.get("share", 1.0)
    policy, colon, share = str(entry).rpartition(":")
    folders = map(os.path.expanduser, (str(entry), os.path.join(policy, "checkpoints", share)))
    if not isinstance(entry, str) or not colon or any(map(os.path.isdir, folders)):
        return entry, 1.0
    try:
        return policy.strip(), float(share)
    except ValueError:
        if policy.strip().lower() in (LATEST, PAST, RANDOM):
            raise UsageError(
                f"--opponents: the share of {policy} must be a number, but is {share!r}."
            ) from None
        return entry, 1.0


def _saved_player(
    reference: SavedPolicy,
    game: PolicySettings,
    environment: Adapter,
    agents: Collection[str],
    mode: Mode,
) -> Entrant:
    run_dir, name = reference.run, reference.checkpoint
    with blaming(f"The policy {reference}"):
        trained, checkpoint = (
            PolicySettings.among(saved_settings(run_dir, {})),
            find_checkpoint(run_dir, name),
        )
        policy, own = dataclasses.replace(
            trained, env=game.env, env_kwargs=game.env_kwargs
        ).assemble()
        params = fitted_params(policy, checkpoint.read(POLICY), trained, own.team.spec)
        learned = {agent for system in policy.systems.values() for agent in system.spec.agents}
        if missing := [agent for agent in agents if agent not in learned]:
            raise UsageError(f"It has no weights for {missing}.")
        inputs = [
            ({a: g.images for g in x.spec.groups.values() for a in g.agents}, x.traits.codes)
            for x in (own.team, environment.team)
        ]
        if inputs[0] != inputs[1]:
            raise UsageError(
                "Its run scales this environment's images or codes in another way, as a run may that "
                "began under an earlier version."
            )
    mode = "sample" if mode == "varied" and trained.eval_mode == "sample" else mode
    weights = Weights(params, policy.context(checkpoint.info["counts"]), _OPENING_TURNS)
    return Entrant(NetworkPlayer(environment.team, policy, mode), weights)
