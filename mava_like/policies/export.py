"""A saved policy as one `jax.export` function, from raw observations to actions in their space."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import export

from mava_like.batch import Array, Nest, Observation
from mava_like.compute.acting import JointPolicy, as_floats, blank_carry, decide, has_probabilities
from mava_like.envs.spaces import map_space
from mava_like.learning.distributions import split_parts
from mava_like.policies.export_checks import check_acts_alone_as_in_a_batch
from mava_like.policies.hidden_parts import HiddenParts
from mava_like.policies.saved import Policy
from mava_like.rollout.query import LONE, Query, pack_context

_PLATFORMS = "cpu", "cuda"


def export_policy(policy: Policy) -> bytes:
    """Returns `(observation, state) -> (action, state)`, serialised. docs/results.md describes it."""
    check_acts_alone_as_in_a_batch(policy)
    environment, team = policy.environment, policy.environment.team
    choices = {a: sum(team.actions[team.slots[a][0]].discrete_sizes) for a in team.agent_spaces}
    observation = {agent: blank_of(each.observation) for agent, each in team.agent_spaces.items()}
    observation = HiddenParts(team, [policy.system]).removed(observation)
    illegal = {agent: np.zeros(count, bool) for agent, count in choices.items()}
    absent = dict.fromkeys(choices, np.zeros((), bool))
    blanks = tuple(map(environment.join, (observation, illegal, absent)))
    observation, illegal, absent = with_text_keys(blanks)
    memory = jax.tree.leaves(blank_carry(policy.system, 1))
    state = {"started": np.zeros((), bool), "memory": memory, "illegal": illegal, "absent": absent}
    act = jax.jit(functools.partial(_act, policy, blanks))
    arguments = observation, state, *[blank_noise(policy)] * samples(policy)
    return bytes(export.export(act, platforms=_PLATFORMS)(*arguments).serialize())


def samples(policy: Policy) -> bool:
    """Whether its export draws its choices, from uniform noise."""
    return policy.is_mixed and has_probabilities(policy.system)


def blank_noise(policy: Policy) -> np.ndarray:
    """One number for each discrete part of each agent's action."""
    groups = policy.system.spec.groups.values()
    return np.zeros(sum(group.size * len(group.discrete_sizes) for group in groups), np.float32)


def _act(
    policy: Policy, blanks: Nest, observation: Nest, state: Nest, noise: Array = None
) -> tuple[Nest, Nest]:
    environment, team = policy.environment, policy.environment.team
    given = with_keys_of(blanks, (observation, state["illegal"], state["absent"]))
    raw, illegal, absent = map(environment.split, given)
    raw, observed = HiddenParts(team, [policy.system]).filled(raw), {}
    for agent in team.agent_spaces:
        features, mask = team.encode(agent, raw[agent], None, 1, jnp)
        legal = ~illegal[agent][None] & (True if mask is None else mask)
        gone = absent[agent][None]
        observed[agent] = Observation(jnp.where(gone, 0, features), legal | gone, ~gone)
    actions, memory = act_once(policy, observed, state["memory"], state["started"], noise)
    fresh = {"started": jnp.ones((), bool), "memory": memory}
    return with_text_keys(actions), jax.tree.map(jnp.zeros_like, state) | fresh


def act_once(
    policy: Policy,
    by_agent: dict[Any, Observation],
    memory: list[Array],
    has_started: Array,
    noise: Array = None,
) -> tuple[Nest, list[Array]]:
    """Returns what one environment's `step` takes, and the next memory. No `noise` means greedy."""
    team = policy.environment.team
    members: dict[str, list[Observation]] = {name: [] for name in team.spec.groups}
    for agent, (name, _) in team.slots.items():
        members[name].append(by_agent[agent])
    observed = {n: jax.tree.map(lambda *x: jnp.stack(x, 1), *each) for n, each in members.items()}
    carry = jax.tree.unflatten(jax.tree.structure(blank_carry(policy.system, 1)), memory)
    key, context = jnp.zeros(2, jnp.uint32), jnp.asarray(pack_context(policy.counts))
    query = Query(carry, observed, ~has_started[None], key, context)
    decision = decide(policy.system, True, policy.params, query)
    if noise is not None:
        lone, seen = JointPolicy({LONE: policy.system}), as_floats(team.spec, observed)
        found = lone.predict(policy.params, seen, {LONE: decision.carry}, context, None)
        for name, group in team.spec.groups.items():
            own, noise = jnp.split(noise, [group.size * len(group.discrete_sizes)])
            parts = split_parts(found[name]["probabilities"], group.discrete_sizes)
            choices = list(map(_drawn, parts, own.reshape(-1, group.size)))
            decision.actions[name] = decision.actions[name]._replace(
                discrete=jnp.stack(choices, -1)
            )
    decoded = team.decode(decision.actions)
    actions = {agent: team.pick(decoded, 0, agent) for agent in team.agent_spaces}
    return policy.environment.join_actions(actions), jax.tree.leaves(decision.next_carry)


def _drawn(probabilities: Array, uniform: Array) -> Array:
    """The last choice that is possible, and whose share begins at or below the uniform number."""
    places = np.arange(probabilities.shape[-1], dtype=np.int32)
    begins = probabilities @ np.float32(places[:, None] < places)
    return jnp.max(
        jnp.where((begins <= uniform[:, None]) & (probabilities > 0), places, 0), axis=-1
    )


def blank_of(space: Any) -> Nest:
    return map_space(lambda leaf: np.zeros(leaf.shape, leaf.dtype), space)


def with_text_keys(nest: Nest) -> Nest:
    """An exported dict can have no others."""
    if isinstance(nest, dict):
        return {str(key): with_text_keys(part) for key, part in nest.items()}
    return tuple(map(with_text_keys, nest)) if isinstance(nest, tuple) else nest


def with_keys_of(original: Nest, nest: Nest) -> Nest:
    if isinstance(original, dict):
        return {key: with_keys_of(part, nest[str(key)]) for key, part in original.items()}
    return tuple(map(with_keys_of, original, nest)) if isinstance(original, tuple) else nest
