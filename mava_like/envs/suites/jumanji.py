"""Jumanji's tasks."""

from typing import Any

from mava_like.errors import import_extra, require_known


def load(task: str, /, **options: Any) -> Any:
    jumanji = import_extra("jumanji", "jumanji")
    require_known(task, jumanji.registered_environments(), "Jumanji")
    return jumanji.make(task, **options)
