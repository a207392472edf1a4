"""Named arrays as safetensors bytes."""

from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np
import safetensors.numpy

Arrays = Mapping[str, np.ndarray]

# safetensors writes all of these from NumPy, but reads back only NumPy's own.
_DTYPES: dict[str, Any] = {
    "BOOL": np.bool_,
    "C64": np.complex64,
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}


def under(arrays: Arrays, outer: str) -> Arrays:
    """Picks those whose names begin with `outer/`, and drops that. An empty `outer` picks all."""
    prefix = outer and f"{outer}/"
    return {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}


def joined(by_outer: Mapping[str, Arrays]) -> Arrays:
    """Undoes `under`."""
    return {
        (outer and f"{outer}/") + name: x
        for outer, arrays in by_outer.items()
        for name, x in arrays.items()
    }


def to_bytes(arrays: Arrays) -> bytes:
    return safetensors.numpy.save({k: np.require(v, None, "C") for k, v in arrays.items()})


def from_bytes(data: bytes) -> dict[str, np.ndarray]:
    """Raises `ValueError` for anything but safetensors of known types."""
    try:
        return {
            name: np.frombuffer(view["data"], _DTYPES[view["dtype"]]).reshape(view["shape"])
            for name, view in safetensors.deserialize(data)
        }
    except (safetensors.SafetensorError, KeyError) as error:
        raise ValueError(repr(error)) from None


def can_hold(dtype: Any) -> bool:
    """Tries it, because that depends on the version of safetensors."""
    try:
        return from_bytes(to_bytes({"probe": np.zeros(1, dtype)}))["probe"].dtype == dtype
    except (safetensors.SafetensorError, TypeError, ValueError):
        return False
