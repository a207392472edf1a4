"""Pgx's games."""

from typing import Any

from mava_like.errors import import_extra, require_known


def load(game: str, /) -> Any:
    pgx = import_extra("pgx", "pgx")
    require_known(game, pgx.available_envs(), "Pgx")
    return pgx.make(game)
