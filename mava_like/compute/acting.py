"""Runs the learners' policies on a batch of environments: one compiled call a step."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mava_like.batch import Array, Image, Nest, Observations, TeamSpec
from mava_like.compute.context import at_step, unpack_context, with_mapped_rows
from mava_like.envs.step import select_rows
from mava_like.learning.teams import blank_observation
from mava_like.rollout.query import LONE, Counts, Decision, Decisions, Query, pack_context
from mava_like.system import System


def as_floats(spec: TeamSpec, observation: Observations) -> Observations:
    """On the device: turns the bytes in which observations with images travel into features."""
    return {
        name: each._replace(features=unpacked(each.features, spec.groups[name].images))
        for name, each in observation.items()
    }


def unpacked(raw: Array, images: tuple[Image, ...]) -> Array:
    if raw.dtype != np.uint8:
        return raw
    pixels = images[-1].span.stop
    others = raw[..., pixels:].reshape(*raw.shape[:-1], (raw.shape[-1] - pixels) // 4, 4)
    parts = [raw[..., :pixels] / 255, jax.lax.bitcast_convert_type(others, jnp.float32)]
    return jnp.concatenate(parts, axis=-1)


def decide(
    system: System, evaluation: bool, params: Nest, query: Query, learner: int = 0
) -> Decision:
    """One policy call, as a pure function. `learner` is the system's place in the query's context."""

    def restart(initial: Array, current: Array) -> Array:
        return jnp.where(query.first.reshape(-1, *[1] * (current.ndim - 1)), initial, current)

    system, _ = at_step(system, query.context)
    carry = of_all = jax.tree.map(restart, system.initial_carry(), query.carry)
    if system.spec.turn_based:  # Each agent has a carry, which rests while the others move.
        present = jnp.concatenate(
            [observed.present for observed in query.observation.values()], axis=1
        )
        movers = jnp.arange(len(present)), jnp.argmax(present, axis=1)
        carry = jax.tree.map(lambda x: x[movers], of_all)
    context = unpack_context(query.context, evaluation, learner)
    observation = as_floats(system.spec, query.observation)
    arguments = params, carry, observation, query.key_data, context
    answer = system.search(*arguments, query.model) if query.model else system.act(*arguments)
    actions, next_carry, extras = answer
    if system.spec.turn_based:
        moved = jax.tree.map(lambda x: x[:, None], next_carry)
        next_carry = jax.tree.map(lambda *x: select_rows(present, x[0], x[1], jnp), moved, of_all)
    # A scan needs the same types at every step.
    next_carry = jax.tree.map(lambda new, old: new.astype(old.dtype), next_carry, query.carry)
    return Decision(actions, carry, extras, next_carry)


def to_host(array: Array) -> np.ndarray:
    """Many arrays are empty, and fetching those would cost as much as any other."""
    return np.asarray(array) if array.size else np.empty(array.shape, array.dtype)


def blank_carry(system: System, num_envs: int) -> Nest:
    shapes = jax.eval_shape(system.initial_carry)
    leading = (num_envs, len(system.spec.agents)) if system.spec.turn_based else (num_envs,)
    return jax.tree.map(lambda x: np.zeros((*leading, *x.shape), x.dtype), shapes)


@dataclasses.dataclass(frozen=True)
class JointPolicy:
    """The systems of all learners, which act in one call.

    Weights come in the form in which they are published and saved: a dict by team, or a lone
    learner's own.
    """

    systems: Mapping[str, System]  # Sorted by name.

    def join(self, by_learner: Mapping[str, Any]) -> Nest:
        return by_learner.get(LONE, dict(by_learner))

    def split(self, joined: Nest) -> dict[str, Any]:
        return {name: joined if name == LONE else joined[name] for name in self.systems}

    def init(self, key: Array) -> Nest:
        return self.join({name: system.init(key) for name, system in self.systems.items()})

    def params(self, state: Nest) -> Nest:
        states = self.split(state).items()
        return self.join({name: self.systems[name].policy(each) for name, each in states})

    def state_shapes(self) -> Nest:
        return jax.eval_shape(self.init, jax.ShapeDtypeStruct((2,), np.uint32))

    def param_shapes(self) -> Nest:
        return jax.eval_shape(self.params, self.state_shapes())

    def blank_carry(self, num_envs: int) -> dict[str, Nest]:
        return {name: blank_carry(system, num_envs) for name, system in self.systems.items()}

    def context(self, counts: Counts) -> Array:
        return with_mapped_rows(pack_context(counts, self.systems), self.systems.values())

    def decide(self, evaluation: bool, params: Nest, query: Query) -> Decisions:
        """The query's carry is a dict by learner. Each learner sees only its own agents."""
        decisions = {}
        for index, (name, own) in enumerate(self.split(params).items()):
            system, key = self.systems[name], query.key_data
            seen = {group: query.observation[group] for group in system.spec.groups}
            key = key if name == LONE else jax.random.fold_in(key, index)
            asked = query._replace(carry=query.carry[name], observation=seen, key_data=key)
            decisions[name] = decide(system, evaluation, own, asked, index)
        return decisions

    def predict(
        self,
        params: Nest,
        seen: Observations,
        carries: Mapping[str, Nest],
        context: Array,
        state: Array,
    ) -> dict[str, dict[str, Array]]:
        """Runs `System.predict` of the learners that have a carry, on features that are floats."""
        found: dict[str, dict[str, Array]] = {}
        for index, (name, own) in enumerate(self.split(params).items()):
            if name in carries:
                system, _ = at_step(self.systems[name], context)
                shown = {group: seen[group] for group in system.spec.groups}
                now = unpack_context(context, True, index)
                found |= system.predict(own, carries[name], shown, now, state)
        return found


def has_probabilities(system: System) -> bool:
    """Whether `predict` gives the probabilities with which the system samples its choices."""

    def predicted(key: Array) -> Nest:
        seen = {name: blank_observation(group) for name, group in system.spec.groups.items()}
        carry = {LONE: jax.tree.map(lambda x: x[None], system.initial_carry())}
        params, context = system.policy(system.init(key)), pack_context({})
        return JointPolicy({LONE: system}).predict(params, seen, carry, context, None)

    if type(system).predict is System.predict:
        return False
    found = jax.eval_shape(predicted, jax.ShapeDtypeStruct((2,), np.uint32))
    return all("probabilities" in each for each in found.values())
