"""A system's weights as a fixed player."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import tree

from mava_like.batch import Action, Nest, Observations, TeamSpec
from mava_like.compute.acting import Actor
from mava_like.compute.compilation import to_device
from mava_like.envs.step import select_rows
from mava_like.envs.team import Team
from mava_like.rollout.players import MakePlayer, Raw
from mava_like.rollout.query import Counts, pack_context
from mava_like.system import System

LATEST, PAST = "latest", "past"
SNAPSHOT_LABELS = f"{PAST}/oldest", f"{PAST}/middle", f"{PAST}/newest"
# Two greedy players would repeat one game for ever. `varied` samples so many of its first turns.
_OPENING_TURNS = 2
Manner = Literal["greedy", "sample", "varied"]


class Rivals(NamedTuple):
    """Whom an evaluation plays against: the fixed opponents, or else snapshots, each by its label."""

    fixed: Mapping[str, MakePlayer]
    snapshots: Callable[[], Mapping[str, Mapping[str, np.ndarray]]] = dict

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(self.fixed) or (PAST, *SNAPSHOT_LABELS)


def labelled_snapshots(pool: Any) -> dict[str, Mapping[str, np.ndarray]]:
    """Takes a `PastPolicies`, or its handle."""
    return dict(zip(SNAPSHOT_LABELS, pool.spread(), strict=True))


class NetworkPlayer:
    """Acts for all its environments in one call. Its system may group the agents in its own way."""

    def __init__(
        self,
        system: System,
        params: Nest,
        counts: Counts,
        manner: Manner,
        team: Team,
        num_envs: int,
    ) -> None:
        self._specs = team.spec, system.spec
        self._actors = [Actor(system, num_envs, 0, evaluation=manner != "sample")]
        if manner == "varied" and team.spec.turn_based:
            self._actors.append(Actor(system, num_envs, 0, evaluation=False))
        self._turns, self.varies_openings = np.zeros(num_envs, int), True
        self.params, self.counts = to_device(params), counts

    def with_weights(self, params: Nest, counts: Counts) -> "NetworkPlayer":
        """Returns another player, which compiles nothing anew."""
        other = copy.copy(self)
        other._actors, other.params, other.counts = (
            list(map(copy.copy, self._actors)),
            to_device(params),
            counts,
        )
        return other

    def reseed(self, seed: int) -> None:
        for actor in self._actors:
            actor.reseed(seed)

    def act(self, observation: Observations, first: np.ndarray, raw: Raw) -> dict[str, Action]:
        shown, context = _regrouped(observation, *self._specs), pack_context(self.counts)
        actions, *sampled = (
            actor.act(self.params, shown, first, context) for actor in self._actors
        )
        if sampled and self.varies_openings:
            moves = np.any([each.present.any(axis=1) for each in shown.values()], axis=0)
            self._turns = np.where(first, 0, self._turns) + moves
            actions = select_rows(self._turns <= _OPENING_TURNS, sampled[0], actions)
        return _regrouped(actions, *reversed(self._specs))


def _regrouped(by_group: Nest, source: TeamSpec, target: TeamSpec) -> Nest:
    """Takes `[E, N, ...]` nests."""
    groups = [{name: g.agents for name, g in spec.groups.items()} for spec in (source, target)]
    if groups[0] == groups[1]:
        return by_group
    by_agent = {
        agent: tree.map_structure(lambda x, slot=slot: x[:, slot], by_group[name])
        for name, agents in groups[0].items()
        for slot, agent in enumerate(agents)
    }
    return {
        name: tree.map_structure(lambda *each: np.stack(each, 1), *(by_agent[a] for a in agents))
        for name, agents in groups[1].items()
    }
