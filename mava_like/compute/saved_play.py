"""Environments in mid-play as arrays for a checkpoint. Their states may be any nest, with typed keys."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from mava_like.batch import Array, Nest


def as_arrays(play: Nest) -> dict[str, np.ndarray]:
    plain = (jax.random.key_data(x) if _is_key(x) else x for x in jax.tree.leaves(play))
    return {str(index): np.asarray(x) for index, x in enumerate(plain)}


def restored(fresh: Nest, saved: Mapping[str, np.ndarray]) -> Nest:
    """Returns `fresh` if the arrays do not fit it, as when the number of environments has changed."""

    def shapes(arrays: Mapping[str, np.ndarray]) -> dict[str, Nest]:
        return {name: (x.shape, x.dtype) for name, x in arrays.items()}

    def like(index: int, leaf: Array) -> Array:
        array = jnp.array(saved[str(index)])
        if _is_key(leaf):
            array = jax.random.wrap_key_data(array, impl=jax.random.key_impl(leaf))
        return jax.device_put(array, leaf.sharding)

    if shapes(saved) != shapes(as_arrays(fresh)):
        return fresh
    leaves, structure = jax.tree.flatten(fresh)
    return jax.tree.unflatten(structure, map(like, range(len(leaves)), leaves))


def _is_key(array: Array) -> bool:
    return bool(jnp.issubdtype(array.dtype, jax.dtypes.prng_key))
