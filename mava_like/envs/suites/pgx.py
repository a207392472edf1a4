"""Pgx's games."""

from typing import Any

from mava_like.envs.painters import Painter, own_painter
from mava_like.errors import import_extra, require_known


def tasks() -> list[str]:
    return list(import_extra("pgx", "pgx").available_envs())


def load(game: str, /) -> Any:
    pgx = import_extra("pgx", "pgx")
    require_known(game, tasks(), "Pgx")
    return pgx.make(game)


def painter(env: Any) -> Painter:
    """A Pgx state draws itself. Two moves a second can be followed."""
    own = own_painter(env) or Painter(
        lambda state: state.to_svg() if hasattr(state, "to_svg") else None
    )
    return own._replace(frames_per_second=2) if env.num_players > 1 else own
