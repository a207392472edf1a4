"""What differs between playing from Python and playing inside a trace."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mava_like.batch import Array, Nest

Uniform = Callable[[tuple[int, ...]], Array]  # Each call draws new numbers between 0 and 1.


class Backend(NamedTuple):
    """With one of these, the same step runs on NumPy's arrays or on JAX's."""

    xp: Any
    uniform: Callable[[Array], Uniform]  # Takes the two words of a key.
    when: Callable[[Array, Callable[[], Nest], Nest], Nest]  # The function's result, or the other.
    sums: Any  # The type in which episodes add up.


NUMPY = Backend(
    np,
    lambda key: np.random.default_rng(key).random,
    lambda is_true, function, otherwise: function() if is_true else otherwise,
    np.float64,
)
