"""Finds a task's own state inside the states of its wrappers in JAX."""

from typing import Any


def part_with(state: Any, name: str) -> Any:
    """Returns the part of a state that has this field, or None."""
    import jax  # Every executor imports the suites, and most need no JAX.

    parts = jax.tree.leaves(state, is_leaf=lambda part: hasattr(part, name))
    return next((part for part in parts if hasattr(part, name)), None)
