"""Tries whether an encoder treats an observation in a batch as it does alone."""

import re
from typing import Any

import haiku as hk
import jax
import numpy as np

from mava_like.batch import Nest
from mava_like.compute.compilation import compiled
from mava_like.learning import encoders

_ROWS = 13
# Rounding can tip a step, such as a sign or an argmax, but not in each of several trials.
_TRIALS = 4
# As shares of the largest output. Rounding stays far below these.
_TOLERANCE, _HALF_PRECISION_TOLERANCE = 1e-3, 5e-2


def depends_on_batch(encoder: Any, parts: Nest) -> bool:
    network: Any = hk.without_apply_rng(hk.transform(encoders.as_function(encoder)))
    shapes: list[tuple[int, ...]] = []
    encoders.map_parts(lambda part: shapes.append(part.shape), parts)
    random = np.random.default_rng(0)

    def observation(leaves: list[Any]) -> Nest:
        each = iter(leaves)
        return encoders.map_parts(lambda _: next(each), parts)

    def apply(params: Nest, leaves: list[Any]) -> Any:
        return network.apply(params, observation(leaves)).astype(np.float32)

    def differs(draw: Any) -> bool:
        leaves = [draw(size=(_ROWS, *shape)).astype(np.float32) for shape in shapes]
        together = np.asarray(run(params, leaves))
        alone = np.concatenate([run(params, [x[[row]] for x in leaves]) for row in range(_ROWS)])
        limit = tolerance * np.abs(together[np.isfinite(together)]).max(initial=0)
        return not np.allclose(alone, together, rtol=0, atol=limit, equal_nan=True)

    # By default a GPU multiplies large batches with fewer bits than small ones.
    with jax.default_matmul_precision("highest"):
        blanks = [np.zeros((_ROWS, *shape), np.float32) for shape in shapes]
        init = compiled(lambda key, leaves: network.init(key, observation(leaves)), "once")
        params = jax.device_get(init(np.zeros(2, np.uint32), blanks))
        params = jax.tree.map(lambda weights: _as_if_trained(weights, random), params)
        is_half = re.search(r"f16\[", str(jax.make_jaxpr(apply)(params, blanks)))
        tolerance, run = _HALF_PRECISION_TOLERANCE if is_half else _TOLERANCE, jax.jit(apply)
        # An encoder may give only NaN for negative numbers, or only zeros for small ones.
        draws = random.uniform, lambda size: random.normal(0, 3, size)
        return any(all(differs(draw) for _ in range(_TRIALS)) for draw in draws)


def _as_if_trained(weights: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Weights that begin at zero, as a gate's may, would hide all that lies behind them."""
    return weights if weights.any() else random.normal(0, 0.1, weights.shape).astype(weights.dtype)
