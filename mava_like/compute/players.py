"""Saved or past weights as a player."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from mava_like.batch import Array, Nest, TeamSpec
from mava_like.compute.acting import JointPolicy, to_host
from mava_like.compute.compilation import compiled, to_device
from mava_like.compute.learner import from_named_arrays
from mava_like.envs.step import select_rows
from mava_like.rollout.backend import Backend
from mava_like.rollout.game import SNAPSHOT_LABELS, Game, Roster
from mava_like.rollout.players import Act, Player, Turn, Weights, no_actions
from mava_like.rollout.query import Query

# Two greedy players would repeat one game for ever, so `varied` samples its opening turns.
Mode = Literal["greedy", "sample", "varied"]


@dataclasses.dataclass(frozen=True)
class NetworkPlayer(Player):
    """Acts for all its environments in one call. Its systems may group the agents in their own way."""

    policy: JointPolicy
    mode: Mode

    def initial_memory(self, num_envs: int) -> Nest:
        return self.policy.blank_carry(num_envs), np.zeros(num_envs, np.int32)

    def open(self, backend: Backend) -> Act:
        if backend.xp is not np:
            return super().open(backend)
        act = compiled(functools.partial(self._act, backend, raw=None), "act")

        def act_from_python(weights: Any, memory: Nest, turn: Turn, raw: Any) -> Any:
            actions, memory = act(weights, memory, turn)
            return jax.tree.map(to_host, actions), memory

        return act_from_python

    def _act(self, backend: Backend, weights: Any, memory: Nest, turn: Turn, raw: Any) -> Any:
        (carry, turns), params, game = memory, weights.params, self.team.spec
        if weights.row is not None:
            params = jax.tree.map(lambda stacked: stacked[weights.row], params)
        groups = {n: g for x in self.policy.systems.values() for n, g in x.spec.groups.items()}
        own = dataclasses.replace(game, groups=groups)
        seen = _regrouped(_by_agent(turn.observation, game), own)
        query = Query(carry, seen, turn.first, turn.key_data, weights.context, turn.model)
        decisions = self.policy.decide(self.mode != "sample", params, query)
        if self.mode == "varied" and game.turn_based:
            moves = jnp.concatenate([each.present for each in seen.values()], axis=1).any(axis=1)
            turns = jnp.where(turn.first, 0, turns) + moves
            unsearched = query._replace(model=None)  # A second search would double the cost.
            for name, sampled in self.policy.decide(False, params, unsearched).items():
                is_opening, greedy = turns <= weights.opening_turns, decisions[name]
                actions = select_rows(is_opening, sampled.actions, greedy.actions, jnp)
                decisions[name] = greedy._replace(actions=actions)
        chosen = {group: x for each in decisions.values() for group, x in each.actions.items()}
        by_agent = _by_agent(no_actions(self.team, len(turns)), game) | _by_agent(chosen, own)
        carry = {name: each.next_carry for name, each in decisions.items()}
        return _regrouped(by_agent, game), (carry, turns)


def against_snapshots(
    game: Game, snapshots: Sequence[Mapping[str, Array]], like: Nest, context: Array
) -> list[Roster]:
    """Gives the players of `SNAPSHOT_LABELS` their weights, which have the form of `like`."""
    each = (Weights(from_named_arrays(like, arrays), context) for arrays in snapshots)
    weights = dict(zip(SNAPSHOT_LABELS, each, strict=True))
    return [roster.with_weights(weights) for roster in game.rosters]


def on_device(roster: Roster) -> Roster:
    """Moves the weights once, instead of with each call."""
    return roster._replace(weights=to_device(roster.weights))


def _by_agent(by_group: Nest, spec: TeamSpec) -> dict[str, Nest]:
    """Takes `[E, N, ...]` nests."""
    return {
        agent: jax.tree.map(lambda x, slot=slot: x[:, slot], by_group[name])
        for name, group in spec.groups.items()
        for slot, agent in enumerate(group.agents)
    }


def _regrouped(by_agent: dict[str, Nest], spec: TeamSpec) -> Nest:
    return {
        name: jax.tree.map(lambda *each: jnp.stack(each, 1), *map(by_agent.get, group.agents))
        for name, group in spec.groups.items()
    }
