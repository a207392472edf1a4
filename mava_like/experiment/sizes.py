"""Refuses what is too large for one message, and names the setting that made it so."""

import dataclasses

import jax

from mava_like import settings
from mava_like.batch import Nest
from mava_like.errors import UsageError
from mava_like.system import System

# courier's limit, less some room. It holds for every launcher, so that a run can move between them.
_MAX_MESSAGE_BYTES = 2 * 10**9


def size_of(shapes: Nest) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def check_message(what: str, size: int, flag: str) -> None:
    if size > _MAX_MESSAGE_BYTES:
        raise UsageError(
            f"{what} would take {size / 1e9:,.1f} GB, and the limit is "
            f"{_MAX_MESSAGE_BYTES / 1e9:g} GB. Lower {flag}."
        )


def at_fault(system: System, usual: str) -> str:
    """Names the size that stands furthest above its default, if one stands far above it."""
    defaults = {field.name: field.default for field in dataclasses.fields(system.config)}
    defaults |= system.defaults_for(system.spec)
    growth = {}
    for name, value in settings.values_of(system.config).items():
        sizes = [x if isinstance(x, tuple) else (x,) for x in (value, defaults[name])]
        if all(each and all(type(x) is int for x in each) for each in sizes):
            growth[name] = max(sizes[0]) / max(*sizes[1], 1)
    # Counts of steps and periods take no memory, however large they are.
    growth = {n: g for n, g in growth.items() if not n.endswith(("_steps", "_period", "_lag"))}
    if usual != "replay_size":
        growth = {name: g for name, g in growth.items() if not name.endswith("replay_size")}
    largest = max(growth, key=growth.__getitem__, default=usual)
    return f"--{largest if growth.get(largest, 0) >= 8 else usual}"
