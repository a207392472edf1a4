"""Where a run stands, inside a compiled call: its counts, and the settings that follow them."""

import dataclasses
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np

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
    return Count(*jnp.asarray(packed)[EXECUTOR_STEPS]).as_float()


def advanced(packed: Array, row: int, amount: Array) -> Array:
    """Adds to one count of a packed context."""
    return packed.at[row].set(jnp.stack(Count(*packed[row]).plus(jnp.asarray(amount))))


def with_mapped_rows(packed: np.ndarray, systems: Iterable[System]) -> np.ndarray:
    """Appends the values of the mapped settings to a packed context, the first of them last."""
    values = {place: getattr(x.config, name) for x in systems for name, place in x.mapped.items()}
    if not values:
        return packed
    rows = np.array([[values[place], 0] for place in sorted(values, reverse=True)], np.float32)
    return np.concatenate([packed, rows.view(np.uint32)])


def as_mapped(system: System, packed: Array) -> System:
    """Returns the system with this run's own values of the mapped settings, as traced numbers."""
    return _with_values(system, _mapped_values(system, packed))


def at_step(system: System, packed: Array) -> tuple[System, dict[str, Array]]:
    """The same with its schedules at the context's steps. Also returns the schedules' values."""
    values = {name: each.at(run_steps(packed), jnp) for name, each in system.schedules.items()}
    return _with_values(system, _mapped_values(system, packed) | values), values


def _mapped_values(system: System, packed: Array) -> dict[str, Array]:
    places = system.mapped.items()
    return {n: jax.lax.bitcast_convert_type(packed[-1 - x, 0], jnp.float32) for n, x in places}


def _with_values(system: System, values: dict[str, Array]) -> System:
    """Constructs the system anew while a call is traced, which costs a run nothing.

    So any system takes traced settings, and its state has no step count to restore.
    """
    if not values:
        return system
    traced = type(system)(dataclasses.replace(system.config, **values), system.spec)
    traced.schedules = system.schedules
    return traced
