"""Pgx's games."""

from typing import Any

from mava_like.errors import import_extra, require_known


def tasks() -> list[str]:
    return list(import_extra("pgx", "pgx").available_envs())


def load(game: str, /) -> Any:
    pgx = import_extra("pgx", "pgx")
    require_known(game, tasks(), "Pgx")
    return pgx.make(game)
