"""Changes to Ray's private attributes. setup.py bounds Ray to the versions that they were tried on."""

import importlib.metadata
from typing import Any

from mava_like.errors import FatalError


def require(owner: Any, name: str) -> Any:
    if not hasattr(owner, name):
        kind = getattr(owner, "__name__", type(owner).__name__)
        raise FatalError(
            f"Ray {importlib.metadata.version('ray')} has no {kind}.{name}, which mava-like "
            "relies on. Get a version that it supports with: pip install 'mava-like[ray]'"
        )
    return getattr(owner, name)


def replace(owner: Any, name: str, value: Any) -> None:
    """Unlike `setattr`, fails if Ray has dropped the name, since the change would have no effect."""
    require(owner, name)
    setattr(owner, name, value)
