"""Runs a system's policy on a batch of environments: one compiled call a step."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from mava_like.batch import Action, Array, Image, Nest, Observations, TeamSpec
from mava_like.compute.compilation import compiled
from mava_like.envs.step import select_rows
from mava_like.rollout.query import ActorState, Decision, Query
from mava_like.system import Context, System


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


def decide(system: System, evaluation: bool, params: Nest, query: Query) -> Decision:
    """One policy call, as a pure function."""

    def restart(initial: Array, current: Array) -> Array:
        return jnp.where(query.first.reshape(-1, *[1] * (current.ndim - 1)), initial, current)

    carry = of_all = jax.tree.map(restart, system.initial_carry(), query.carry)
    if system.spec.turn_based:  # Each agent has a carry, which rests while the others move.
        present = jnp.concatenate(
            [observed.present for observed in query.observation.values()], axis=1
        )
        movers = jnp.arange(len(present)), jnp.argmax(present, axis=1)
        carry = jax.tree.map(lambda x: x[movers], of_all)
    packed = query.context  # A `JointSystem` gets its teams' trainer steps, and hands each its own.
    trainer_steps = packed[4:] if len(packed) > 4 else packed[1]
    context = Context(packed[0], trainer_steps, packed[2], packed[3], evaluation)
    observation = as_floats(system.spec, query.observation)
    actions, next_carry, extras = system.act(params, carry, observation, query.key_data, context)
    if system.spec.turn_based:
        moved = jax.tree.map(lambda x: x[:, None], next_carry)
        next_carry = jax.tree.map(lambda *x: select_rows(present, x[0], x[1], jnp), moved, of_all)
    return Decision(actions, carry, extras, next_carry)


def to_host(array: Array) -> np.ndarray:
    """Many arrays are empty, and fetching those would cost as much as any other."""
    return np.asarray(array) if array.size else np.empty(array.shape, array.dtype)


def blank_carry(system: System, num_envs: int) -> Nest:
    shapes = jax.eval_shape(system.initial_carry)
    leading = (num_envs, len(system.spec.agents)) if system.spec.turn_based else (num_envs,)
    return jax.tree.map(lambda x: np.zeros((*leading, *x.shape), x.dtype), shapes)


class Actor(ActorState):
    """Acts for `num_envs` environments in this process."""

    def __init__(self, system: System, num_envs: int, seed: int, evaluation: bool) -> None:
        super().__init__(blank_carry(system, num_envs), seed)
        self._decide = compiled(functools.partial(decide, system, evaluation), "act")

    def act(
        self, params: Nest, observation: Observations, first: Array, context: Array
    ) -> dict[str, Action]:
        decision = self._decide(params, self.query(observation, first, context))
        self.carry = decision.next_carry
        return jax.tree.map(to_host, decision.actions)
