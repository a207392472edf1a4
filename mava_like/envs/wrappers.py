"""Finds the layers of a wrapped environment, and copies them so that the user's own stay unchanged."""

from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any

_INNER = "env", "_env", "aec_env", "_params"  # Where the libraries' wrappers keep what they wrap.


def layers(env: Any, outer: tuple[Any, ...] = ()) -> Iterator[Any]:
    """Yields the environment and then all that it wraps, from the outside in."""
    yield env
    for _, inner in _wrapped_by(env, outer):
        yield from layers(inner, (*outer, env))


def defines(layer: Any, name: str) -> bool:
    """Unlike `hasattr`, this ignores what a wrapper passes on, and runs no property."""
    return name in getattr(layer, "__dict__", ()) or hasattr(type(layer), name)


def owner_of(env: Any, name: str) -> Any:
    """Returns the outermost layer that defines the name, or None."""
    return next((layer for layer in layers(env) if defines(layer, name)), None)


def offers(env: Any, *names: str) -> bool:
    """Whether the environment defines each name, or passes it on to a layer that does."""
    passes_on = hasattr(type(env), "__getattr__")
    return all(defines(env, n) or (passes_on and owner_of(env, n) is not None) for n in names)


def layer_from(env: Any, package: str, class_name: str) -> Any:
    """Returns the outermost layer that is an instance of a suite's class, or None. It imports nothing."""
    for layer in layers(env):
        for base in type(layer).__mro__:
            if base.__name__ == class_name and base.__module__.startswith(f"{package}."):
                return layer
    return None


def is_from(env: Any, package: str, class_name: str) -> bool:
    return layer_from(env, package, class_name) is not None


def rebuilt(env: Any, change: Callable[[Any], Any], outer: tuple[Any, ...] = ()) -> Any:
    """Copies each layer, from the inside out, and puts what `change` returns in its place."""
    if not hasattr(env, "__dict__"):
        return env
    copy = shallow_copy(env)
    for name, inner in _wrapped_by(env, outer):
        vars(copy)[name] = rebuilt(inner, change, (*outer, env))
    return change(copy)


def changed_copy(env: Any, values: Mapping[str, Any]) -> Any:
    """Returns an environment in JAX with these attributes, which may be traced."""

    def change(layer: Any) -> Any:
        vars(layer).update({name: x for name, x in values.items() if defines(layer, name)})
        return layer

    return rebuilt(env, change)


def shallow_copy(layer: Any) -> Any:
    kind = type(layer)
    if callable(getattr(kind, "step", None)) and kind.__hash__ not in (None, object.__hash__):
        # `jax.jit` would take a copy that equals the original for it, and reuse the wrong trace.
        by_identity = {"__hash__": object.__hash__, "__eq__": object.__eq__}
        kind = type(kind.__name__, (kind,), by_identity | {"__module__": kind.__module__})
    copy = object.__new__(kind)  # `copy.copy` never ends on a wrapper that passes names on.
    vars(copy).update(vars(layer))
    return copy


def _wrapped_by(env: Any, outer: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    for name, inner in getattr(env, "__dict__", {}).items():
        is_new = not any(inner is layer for layer in (*outer, env))
        if is_new and hasattr(inner, "__dict__") and (name in _INNER or _is_environment(inner)):
            yield name, inner


def _is_environment(value: Any) -> bool:
    has_step = defines(value, "step") and (defines(value, "reset") or defines(value, "init"))
    return has_step and not isinstance(value, type | ModuleType)
