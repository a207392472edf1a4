"""Where a run stands, inside a compiled call: its counts, and the settings that follow them."""

import dataclasses

import jax.numpy as jnp

from mava_like.batch import Array
from mava_like.rollout.query import EXECUTOR, EXECUTOR_STEPS, FIRST_LEARNER
from mava_like.system import Context, Count, System


def unpack_context(packed: Array, evaluation: bool, learner: int = 0) -> Context:
    """Undoes `pack_context`, for the learner in this place."""
    packed = jnp.asarray(packed)
    steps, updates = Count(*packed[EXECUTOR_STEPS]), Count(*packed[FIRST_LEARNER + learner])
    index, executors = packed[EXECUTOR].astype(jnp.float32)
    rounded, version = (steps.as_float(), updates.as_float()), updates.low.astype(jnp.int32)
    return Context(*rounded, index, executors, evaluation, version, steps, updates)


def run_steps(packed: Array) -> Array:
    return Count(*packed[EXECUTOR_STEPS]).as_float()


def advanced(packed: Array, row: int, amount: Array) -> Array:
    """Adds to one count of a packed context."""
    return packed.at[row].set(jnp.stack(Count(*packed[row]).plus(jnp.asarray(amount))))


def at_step(system: System, executor_steps: Array) -> tuple[System, dict[str, Array]]:
    """Returns the system as its schedules have it at these traced steps, and their values.

    The system is constructed anew while the call is traced, which costs a run nothing. So any system
    takes schedules, and its state has no step count to restore.
    """
    values = {name: each.at(executor_steps, jnp) for name, each in system.schedules.items()}
    if not values:
        return system, values
    traced = type(system)(dataclasses.replace(system.config, **values), system.spec)
    traced.schedules = system.schedules
    return traced, values
