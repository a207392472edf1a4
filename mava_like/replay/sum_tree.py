"""Draws places in proportion to their weights, with NumPy or JAX.

The tree is a list of levels. The first has the weights, and each later one the sums of pairs.
"""

import itertools
from typing import Any

import numpy as np

from mava_like.batch import Array


def levels_of(weights: Array, xp: Any = np) -> list[Array]:
    leaves = 1 << (len(weights) - 1).bit_length()
    levels = [xp.pad(weights, (0, leaves - len(weights)))]
    while len(levels[-1]) > 1:
        levels.append(levels[-1][::2] + levels[-1][1::2])
    return levels


def set_weights(levels: list[np.ndarray], places: np.ndarray, weights: np.ndarray | float) -> None:
    """Changes a tree of NumPy arrays in place."""
    levels[0][places] = weights
    for below, level in itertools.pairwise(levels):
        places = places // 2
        level[places] = below[2 * places] + below[2 * places + 1]


def draw(levels: list[Array], uniforms: Array, xp: Any = np) -> Array:
    mass, places = uniforms * levels[-1][0], xp.zeros(len(uniforms), int)
    for level in reversed(levels[:-1]):
        left = level[2 * places]
        # Rounding must not lead into the empty part of the tree.
        go_right = (mass >= left) & (level[2 * places + 1] > 0)
        mass, places = mass - left * go_right, 2 * places + go_right
    return places
