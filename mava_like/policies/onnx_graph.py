"""Builds an ONNX model of a JAX function of one environment, with a first axis for any number of them.

The function is traced with plain shapes inside `vmap`, so a user's code meets no symbolic size.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.export
import numpy as np
import onnx
from jax.extend.core import Literal
from onnx import helper

from mava_like import __version__
from mava_like.errors import UsageError
from mava_like.policies.onnx_builder import Builder, Operand, Untranslatable, inner_type
from mava_like.policies.onnx_numbers import is_float
from mava_like.policies.onnx_operations import RULES

_OPSET, _IR_VERSION = 18, 8  # ONNX Runtime reads these from its version 1.14 on.
_ENVS = "envs"
_CALLS = "jit pjit closed_call core_call remat remat2 checkpoint"
_CALLS += " custom_jvp_call custom_vjp_call custom_vjp_call_jaxpr"


class _Missing(NamedTuple):
    """Stands for a result that has no translation. It matters only if an output depends on it."""

    operation: str


def translate(
    function: Callable[[dict[str, Any]], dict[str, Any]],
    blanks: Mapping[str, np.ndarray],
    kept: Sequence[str],
) -> onnx.ModelProto:
    """Inputs that no output depends on are left out, unless they are `kept`."""
    (envs,) = jax.export.symbolic_shape(_ENVS)
    canonical = jax.dtypes.canonicalize_dtype
    shapes = {
        n: jax.ShapeDtypeStruct((envs, *x.shape), canonical(x.dtype)) for n, x in blanks.items()
    }
    with jax.disable_jit():  # This unrolls each scan.
        traced, results = jax.make_jaxpr(jax.vmap(function), return_shape=True)(shapes)
    builder = Builder(envs, kept[0])
    inputs = [builder.cast(name, inner_type(shapes[name].dtype)) for name in sorted(shapes)]
    outputs = []
    for name, value in zip(sorted(results), _run(builder, traced, inputs), strict=True):
        if isinstance(value, _Missing):
            raise UsageError(
                f"The policy uses JAX's operation '{value.operation}' in a way that cannot be written "
                "as ONNX. --out=policy.jax exports any policy."
            )
        dtype = np.dtype(np.float32 if is_float(results[name].dtype) else np.int64)
        builder.nodes.append(helper.make_node("Identity", [builder.cast(value, dtype)], [name]))
        outputs.append(_declared(name, dtype, results[name].shape[1:]))
    needed, nodes = {*results, *kept}, []
    for node in reversed(builder.nodes):
        if needed.intersection(node.output):
            needed.update(node.input)
            nodes.append(node)
    graph = helper.make_graph(
        nodes[::-1],
        "policy",
        [_declared(name, x.dtype, x.shape) for name, x in blanks.items() if name in needed],
        outputs,
        [tensor for tensor in builder.constants if tensor.name in needed],
    )
    versions = {"ir_version": _IR_VERSION, "opset_imports": [helper.make_opsetid("", _OPSET)]}
    model = helper.make_model(
        graph, producer_name="mava-like", producer_version=__version__, **versions
    )
    onnx.checker.check_model(model)
    return model


def _declared(name: str, dtype: np.dtype, shape: Sequence[int]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(dtype), [_ENVS, *shape]
    )


def _run(builder: Builder, traced: Any, arguments: Sequence[Any]) -> list[Any]:
    """A value is an array where it is constant, and otherwise the name of a tensor."""
    jaxpr, constants = getattr(traced, "jaxpr", traced), getattr(traced, "consts", [])
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(variable: Any) -> Any:
        is_literal = isinstance(variable, Literal)
        return np.asarray(variable.val, variable.aval.dtype) if is_literal else values[variable]

    for equation in jaxpr.eqns:
        results = _apply(builder, equation, [read(variable) for variable in equation.invars])
        values.update(zip(equation.outvars, results, strict=True))
    return [read(variable) for variable in jaxpr.outvars]


def _apply(builder: Builder, equation: Any, inputs: list[Any]) -> Sequence[Any]:
    primitive, params = equation.primitive, equation.params
    shapes = [variable.aval for variable in equation.outvars]
    if primitive.name in _CALLS.split():
        inner = next(params[key] for key in ("jaxpr", "call_jaxpr", "fun_jaxpr") if key in params)
        return _run(builder, inner, inputs)
    if primitive.name == "cond" and not isinstance(inputs[0], str | _Missing):
        return _run(builder, params["branches"][int(inputs[0])], inputs[1:])
    if all(0 in shape.shape for shape in shapes):
        return [builder.op("Expand", np.zeros((), x.dtype), builder.sizes(x.shape)) for x in shapes]
    if missing := [value for value in inputs if isinstance(value, _Missing)]:
        return missing[:1] * len(shapes)
    is_static = all(isinstance(size, int) for shape in shapes for size in shape.shape)
    if is_static and not any(isinstance(value, str) for value in inputs):
        results = primitive.bind(*inputs, **params)
    else:
        operands = [
            Operand(x, v.aval.shape, v.aval.dtype)
            for x, v in zip(inputs, equation.invars, strict=True)
        ]
        try:
            for each in (*operands, *shapes):
                inner_type(each.dtype)
            results = RULES.get(primitive.name, _no_rule)(builder, shapes[0], *operands, **params)
        except Untranslatable:
            return [_Missing(primitive.name)] * len(shapes)
    return results if isinstance(results, list | tuple) else [results]


def _no_rule(*arguments: Any, **params: Any) -> Any:
    raise Untranslatable


def draw_inside(model: Any, name: str, first_input: str) -> None:
    """Replaces an `[envs, width]` input by uniform numbers that the graph draws at each call."""
    (given,) = (each for each in model.graph.input if each.name == name)
    width = given.type.tensor_type.shape.dim[1].dim_value
    model.graph.input.remove(given)
    envs, columns, shape, zeros = (f"{name}/{x}" for x in ("envs", "columns", "shape", "zeros"))
    nodes = [
        helper.make_node("Shape", [first_input], [envs], end=1),
        helper.make_node("Constant", [], [columns], value_ints=[width]),
        helper.make_node("Concat", [envs, columns], [shape], axis=0),
        helper.make_node("ConstantOfShape", [shape], [zeros]),
        helper.make_node("RandomUniformLike", [zeros], [name]),
    ]
    for node in reversed(nodes):
        model.graph.node.insert(0, node)
