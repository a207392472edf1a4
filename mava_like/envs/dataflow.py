"""Finds out, by tracing alone, which of its arguments a function's result depends on."""

from collections.abc import Callable
from typing import Any

import jax
from jax.interpreters import partial_eval


def reads(function: Callable[..., Any], *arguments: Any) -> list[bool]:
    """Returns for each argument whether any of its arrays can change the result."""
    jaxpr = jax.make_jaxpr(function)(*arguments).jaxpr
    _, used = partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
    flags = jax.tree.unflatten(jax.tree.structure(arguments), used)
    return [any(jax.tree.leaves(each)) for each in flags]
