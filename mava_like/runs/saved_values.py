"""Settings in config.json. From Python they may be any object, and JSON holds only some."""

import enum
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from mava_like.errors import UsageError
from mava_like.schedules import Schedule

_OBJECT = "<Python object: "


def as_json(value: Any) -> Any:
    """Returns `value` as JSON gives it back, with a note in the place of each other object."""
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, Schedule):
        return value.text
    if isinstance(value, np.bool_ | np.integer | np.floating):
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: as_json(item) for key, item in value.items()}
    if value is None or isinstance(value, str | int | float):
        return value
    return f"{_OBJECT}{type(value).__name__}>"


def is_savable(value: Any) -> bool:
    return not _lacks_an_object(as_json(value))


def with_originals(saved: Mapping[str, Any], originals: Mapping[str, Any]) -> dict[str, Any]:
    """Where a saved value is what an original would be saved as, takes the original."""
    same = {n: v for n, v in originals.items() if n in saved and as_json(v) == saved[n]}
    return {**saved, **same}


def require_whole(values: Mapping[str, Any], setting: str) -> None:
    """Refuses saved values that would pass a note on in the place of its object."""
    for name, value in values.items():
        if _lacks_an_object(value):
            raise UsageError(
                f"The run's {setting} had '{name}' = {value}, which config.json cannot hold. Resume "
                f"with the run's own script, or give {setting} to `from_run` or `load_policy`."
            )


def _lacks_an_object(value: Any) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return any(map(_lacks_an_object, value))
    return isinstance(value, str) and value.startswith(_OBJECT)
