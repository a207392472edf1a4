"""A saved policy as one `jax.export` function, from raw observations to actions in their space."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import export

from mava_like.acting import blank_carry, decide
from mava_like.batch import Array, Nest, Observation
from mava_like.envs.spaces import MASK_KEY
from mava_like.envs.team import Team
from mava_like.policy import Policy
from mava_like.stepping import Query, context_numbers

_PLATFORMS = "cpu", "cuda"


def export_policy(policy: Policy) -> bytes:
    """Returns `(observation, state) -> (action, state)`, serialised. docs/results.md describes it."""
    source = policy.source
    team, by_agent = source.team, source.team.agent_spaces.items()
    observation = {agent: _blank(each.observation) for agent, each in by_agent}
    choices = {a: sum(team.actions[team.slots[a][0]].discrete_sizes) for a in team.agent_spaces}
    state = {
        "started": np.zeros((), bool),
        "memory": jax.tree.leaves(blank_carry(policy.system, 1)),
        "illegal": _outer(policy, {agent: np.zeros(n, bool) for agent, n in choices.items()}),
        "absent": _outer(policy, {agent: np.zeros((), bool) for agent in choices}),
    }
    act = jax.jit(functools.partial(_act, policy))
    exported = export.export(act, platforms=_PLATFORMS)(_outer(policy, observation), state)
    return bytes(exported.serialize())


def _act(policy: Policy, observation: Nest, state: dict[str, Any]) -> tuple[Nest, dict[str, Any]]:
    team = policy.source.team
    given = [_inner(policy, each) for each in (observation, state["illegal"], state["absent"])]
    members: dict[str, list[Observation]] = {name: [] for name in team.spec.groups}
    for agent, (name, _) in team.slots.items():
        members[name].append(_see(team, name, *(each[agent] for each in given)))
    seen = {n: jax.tree.map(lambda *x: jnp.stack(x)[None], *each) for n, each in members.items()}
    carry = jax.tree.unflatten(jax.tree.structure(blank_carry(policy.system, 1)), state["memory"])
    key, numbers = jnp.zeros(2, jnp.uint32), jnp.asarray(context_numbers(policy.counts))
    query = Query(carry, seen, ~state["started"][None], key, numbers)
    decision = decide(policy.system, True, policy.params, query)
    decoded = team.decode(decision.actions)
    actions = {agent: team.pick(decoded, 0, agent) for agent in team.agent_spaces}
    fresh = {"started": jnp.ones((), bool), "memory": jax.tree.leaves(decision.next_carry)}
    return _outer(policy, actions), jax.tree.map(jnp.zeros_like, state) | fresh


def _see(team: Team, name: str, raw: Nest, illegal: Array, absent: Array) -> Observation:
    """`Team.write` for traced arrays. That one fills buffers in place, which JAX cannot trace."""
    codec, legal = team.observations[name], ~illegal
    if codec.has_mask:
        legal &= jnp.concatenate([part.ravel() for part in jax.tree.leaves(raw[MASK_KEY])]) != 0
    features = [jnp.zeros(0)]  # An observation may hold only its mask.
    for path in codec.images:
        features.append(_entry(raw, path).ravel() / 255)
    for path, span, offsets, is_bytes in codec.parts:
        value = _entry(raw, path).ravel()
        if offsets is not None:
            value = jnp.zeros(span.stop - span.start).at[value + offsets].set(1)
        features.append(value / 255 if is_bytes else value.astype(jnp.float32))
    return Observation(jnp.where(absent, 0, jnp.concatenate(features)), legal | absent, ~absent)


def _entry(raw: Nest, path: tuple[Any, ...]) -> Array:
    for key in path:
        raw = raw[str(key) if isinstance(raw, dict) else key]
    return raw


def _blank(space: Any) -> Nest:
    if isinstance(space, spaces.Dict):
        return {key: _blank(part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_blank, space))
    return np.zeros(space.shape, space.dtype)


def _outer(policy: Policy, by_agent: Mapping[Any, Any]) -> Nest:
    """In the environment's own form."""
    return _with_text_keys(policy.source.join(by_agent))


def _with_text_keys(nest: Nest) -> Nest:
    """An exported dict can have no others."""
    if isinstance(nest, dict):
        return {str(key): _with_text_keys(part) for key, part in nest.items()}
    return tuple(map(_with_text_keys, nest)) if isinstance(nest, tuple) else nest


def _inner(policy: Policy, outer: Nest) -> dict[Any, Any]:
    by_name = {str(agent): value for agent, value in policy.source.split(outer).items()}
    return {agent: by_name[str(agent)] for agent in policy.source.team.agent_spaces}
