"""How the framework jits a system's functions."""

from collections.abc import Callable
from typing import Any

import jax

from mava_like.graph.context import compiling


def compiled(function: Callable[..., Any], num_devices: int = 1) -> Callable[..., Any]:
    """Jits a function whose argument shapes never change, and marks its first call as compiling."""
    jitted: Callable[..., Any] | None = None

    def call(*args: Any) -> Any:
        nonlocal jitted
        if jitted:
            return jitted(*args)
        jitted = jax.jit(function, compiler_options=_options(num_devices))
        with compiling():
            return jitted(*args)

    return call


def _options(num_devices: int) -> dict[str, Any]:
    if jax.default_backend() != "cpu":
        return {}
    # Higher levels compile for much longer, and these small networks run no faster for it.
    options: dict[str, Any] = {"xla_backend_optimization_level": 1}
    # There, the older runtime costs less for each small operation, but cannot span devices.
    if jax.__version_info__ < (0, 7) and num_devices == 1:
        options["xla_cpu_use_thunk_runtime"] = False
    return options
