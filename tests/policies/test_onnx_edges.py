"""Each operation gives JAX's values at the edges: NaN, infinity, ties, overflow and bad indices."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from jax import lax

from mava_like import UsageError
from mava_like.policies.onnx_graph import translate

FLOATS = [0, -0.0, 0.5, -0.5, 0.49999997, 1, -1, 1.5, 2.5, -2.5, 3, -3, 1e-9, -4e-3, 20, -30]
FLOATS += [255.5, 300, -200, 7e4, 8388609, 3e9, -3e9, 1e20, np.inf, -np.inf, np.nan]
INTEGERS = [0, 1, -1, 2, -2, 3, 5, -7, 127, 128, 255, 2**24, 2**24 + 1, 2**31 - 1, -(2**31)]
TYPES = np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32
UNARY = "abs acos asin atan ceil cos cosh erf exp expm1 floor is_finite log log1p logistic neg"
UNARY += " round rsqrt sign sin sinh sqrt square tan tanh"
BINARY = "add sub mul div rem max min eq ne lt le gt ge"


def every(names, *operands):
    return {name: getattr(lax, name)(*operands) for name in names.split()}


def orderings(x):
    names = ["max", "min", "argmax", "argmin", "sort", "argsort"]
    return {f"jnp.{name}": getattr(jnp, name)(x) for name in names} | {
        "descending": jnp.argsort(x, descending=True)
    }


def of_floats(x, y):
    # The order of 0 and -0 in top_k depends on the device.
    top = lax.top_k(jnp.where(x == 0, 1, x), 3)
    pool = (2,), (1,), "SAME"
    return {
        **every(UNARY, x),
        **every(f"{BINARY} pow atan2", x, y),
        **orderings(x),
        **{f"to {np.dtype(t)}": x.astype(t) for t in (*TYPES, bool, np.float16, jnp.bfloat16)},
        **{f"power {n}": x**n for n in (-3, 0, 3)},
        "to even": jnp.round(x),
        "modulo": x % y,
        "clamp": lax.clamp(y, x, y[::-1]),
        "nan_to_num": jnp.nan_to_num(x),
        "top values": top[0],
        "top places": top[1],
        "max pool": lax.reduce_window(x, -np.inf, lax.max, *pool),
        "1 - erfc": 1 + lax.erfc(x),
    }


def of_integers(x, y):
    return {
        **every("neg sign square bitwise_not", x),
        **every(f"{BINARY} bitwise_and bitwise_or bitwise_xor", x, y),
        **orderings(x),
        **{f"to {np.dtype(t)}": x.astype(t) for t in (*TYPES, bool, np.float32)},
        "abs": jnp.abs(x),
        "floor_divide": x // y,
        "modulo": x % y,
        "power": x**5,
        "clamp": lax.clamp(y, x, y[::-1]),
        "sum": x.sum(dtype=x.dtype),
        "prod": (x | 1).prod(dtype=x.dtype),
        "cumsum": lax.cumsum(x),
        "dot": x @ y,
        "pad": lax.pad(x, np.array(7, x.dtype), [(-1, 2, 0)]),
        "top_k": lax.top_k(x, 2)[1],
        "added": x.at[np.array([0, 0, 2])].add(y[:3]),
    }


def of_indices(x, at):
    grid, results = jnp.outer(x, x + 1), {}
    for mode in (None, "clip", "fill"):
        results |= {
            f"get {mode}": x.at[at].get(mode=mode),
            f"get pairs {mode}": grid.at[at, at[::-1]].get(mode=mode),
            f"take {mode}": jnp.take(grid, at, axis=1, mode=mode),
            f"take bytes {mode}": jnp.take(x.astype(np.uint8), at, mode=mode),
            f"take flags {mode}": jnp.take(x > 2, at, mode=mode),
            f"take constants {mode}": jnp.take(np.arange(4) + 2**24, at, mode=mode),
            f"take along {mode}": jnp.take_along_axis(grid, at[:, None], 1, mode=mode),
            f"set {mode}": grid.at[at[0]].set(x, mode=mode),
            f"set fixed {mode}": x.at[np.array([1, 9, -9])].set(x[:3], mode=mode),
            f"add {mode}": x.at[at].add(x, mode=mode),
        }
    return results | {
        "filled with": x.at[at].get(mode="fill", fill_value=-5),
        "wrapped": jnp.take(x, at, mode="wrap"),
        "slice": lax.dynamic_slice(grid, at[:2], (2, 3)),
        "fixed slice": lax.dynamic_slice(grid, (9, -9), (2, 3)),
        "update": lax.dynamic_update_slice(grid, grid[:2, :2], at[:2]),
        "one hot": jax.nn.one_hot(at, 3),
        "switch": lax.switch(at[0], [jnp.abs, jnp.negative, jnp.square], x),
    }


def pairs(values, dtype):
    """Every pair, shuffled into rows of six."""
    both = np.array(list(itertools.product(values, repeat=2))).astype(dtype)
    both = np.resize(np.random.default_rng(0).permutation(both), (len(both) // 6 + 1, 6, 2))
    return both[..., 0], both[..., 1]


def indexed():
    random = np.random.default_rng(0)
    at = random.choice(np.int32([*range(-8, 9), 2**31 - 1, -(2**31)]), (60, 6))
    return random.uniform(0, 9, (60, 6)).astype("f"), at


CASES = {
    "floats": (of_floats, pairs(FLOATS, np.float32)),
    "indices": (of_indices, indexed()),
    **{
        np.dtype(t).name: (of_integers, pairs(INTEGERS, t)) for t in (np.uint8, np.int32, np.uint32)
    },
}


@pytest.mark.parametrize("case", CASES)
def test_onnx_gives_the_values_of_jax(case):
    operations, (x, y) = CASES[case]

    def function(given):
        return operations(given["x"], given["y"])

    model = translate(function, {"x": x[0], "y": y[0]}, ["x", "y"])
    session, inputs = onnxruntime.InferenceSession(model.SerializeToString()), {"x": x, "y": y}
    quickly = {"xla_backend_optimization_level": 0}
    expected = jax.device_get(jax.jit(jax.vmap(function), compiler_options=quickly)(inputs))
    wrong = {}
    for name, found in zip(expected, session.run(list(expected), inputs), strict=True):
        wanted, tolerance = expected[name].astype(found.dtype), 2e-5 * (found.dtype.kind == "f")
        differs = ~np.isclose(found, wanted, rtol=tolerance, atol=1e-30, equal_nan=True)
        if differs.any():
            row = np.argwhere(differs)[0][0]
            wrong[name] = f"{x[row]}, {y[row]}: {found[row]} for {wanted[row]}"
    assert not wrong, "\n".join(map(str, wrong.items()))


@pytest.mark.parametrize(
    ("operation", "function"),
    [
        ("convert_element_type", lambda x: x.astype(jnp.float8_e4m3fn).astype(float)),
        ("convert_element_type", lambda x: jnp.abs(x.astype(np.complex64))),
        ("reduce_precision", lambda x: lax.reduce_precision(x, 5, 3)),
        ("reduce_or", lambda x: lax.reduce(x.astype(int), 0, lax.bitwise_or, [0])),
        ("reduce_window_sum", lambda x: lax.reduce_window(x, 0.0, lax.add, (2,), (1,), [(-1, 0)])),
    ],
)
def test_what_would_give_other_values_is_refused(operation, function):
    with pytest.raises(UsageError, match=f"'{operation}'"):
        translate(lambda given: {"y": function(given["x"])}, {"x": np.ones(4, "f")}, ["x"])
