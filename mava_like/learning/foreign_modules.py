"""Flax and Equinox modules as Haiku functions. Neither library is imported here."""

import sys
from collections.abc import Callable
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from mava_like.batch import Array, Nest

_ANY_KEY = np.zeros(2, np.uint32)


def lifted(module: Any) -> Callable[[Nest], Array] | None:
    """Takes a module or its class. Returns None if that is neither Flax's nor Equinox's."""
    kind = module if isinstance(module, type) else type(module)
    for library, call in ("flax.linen", _linen), ("flax.nnx", _nnx), ("equinox", _equinox):
        if library in sys.modules and issubclass(kind, sys.modules[library].Module):
            return lambda observation: call(sys.modules[library], module, observation)
    return None


def _linen(linen: Any, module: Any, observation: Nest) -> Array:
    module = module() if isinstance(module, type) else module
    variables = _as_parameters(lambda key: dict(module.init(key, observation)))
    if state := sorted(variables.keys() - {"params"}):
        raise TypeError(f"The module keeps the state {state}.")
    return module.apply(variables, observation)


def _nnx(nnx: Any, module: Any, observation: Nest) -> Array:
    structures = []

    def weights(key: Array) -> Nest:
        made = module(rngs=nnx.Rngs(key)) if isinstance(module, type) else module
        structure, params, state = nnx.split(made, nnx.Param, ...)
        if jax.tree.leaves(state):
            raise TypeError("The module keeps state, or draws random numbers.")
        structures.append(structure)
        return params

    params = _as_parameters(weights)
    return nnx.merge(structures[-1], params)(observation)


def _equinox(equinox: Any, module: Any, observation: Nest) -> Array:
    """An Equinox module takes one observation at a time."""
    structures = []

    def weights(key: Array) -> Nest:
        made = module(key=key) if isinstance(module, type) else module
        params, structure = equinox.partition(made, equinox.is_inexact_array)
        structures.append(structure)
        return params

    params = _as_parameters(weights)
    return jax.vmap(equinox.combine(params, structures[-1]))(observation)


def _as_parameters(initial: Callable[[Array], Nest]) -> Nest:
    """Keeps the leaves of `initial(key)` among Haiku's parameters, and returns their values now."""
    first = initial(hk.next_rng_key()) if hk.running_init() else jax.eval_shape(initial, _ANY_KEY)

    def parameter(path: Any, leaf: Any) -> Array:
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        return hk.get_parameter(name, leaf.shape, leaf.dtype, init=lambda *_: jnp.asarray(leaf))

    return jax.tree_util.tree_map_with_path(parameter, first)
