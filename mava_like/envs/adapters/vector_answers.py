"""Reads what a vector environment's `reset` and `step` return."""

from typing import Any

import numpy as np

from mava_like.envs import conform
from mava_like.envs.spaces import MASK_KEY
from mava_like.envs.step import TeamObservation
from mava_like.envs.team import SINGLE_AGENT, Team


def read_step(env: Any, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Any]:
    raw, reward, terminated, truncated, info = conform.answer(env.step(actions), "step")
    return (
        raw,
        conform.each(reward, env.num_envs, "reward"),
        conform.flags(terminated, env.num_envs, "flag `terminated`"),
        conform.flags(truncated, env.num_envs, "flag `truncated`"),
        conform.mapping(info, "info"),
    )


def observe(team: Team, count: int, raw: Any, info: Any) -> TeamObservation:
    observed = team.blank(count, with_state=False)
    masks = _masks(conform.mapping(info, "info"), count)
    team.write(observed, slice(None), SINGLE_AGENT, raw, {MASK_KEY: masks})
    return observed


def _masks(info: Any, count: int) -> Any:
    masks, given = info.get(MASK_KEY), info.get(f"_{MASK_KEY}", True)
    is_ragged = getattr(masks, "dtype", None) == np.object_ and masks.ndim == 1
    in_parts = isinstance(masks, dict) or is_ragged
    if masks is None or (np.all(given) and not in_parts):
        return masks
    # Gymnasium did not stack the masks into one array, or only some environments gave one.
    givers = enumerate(np.broadcast_to(given, count))
    return conform.Rows(row(masks, env) if gave else None for env, gave in givers)


def row(stacked: Any, env: int) -> Any:
    """Beside each entry of a dict, Gymnasium puts one that says which environments gave it."""
    if not isinstance(stacked, dict):
        return stacked[env]
    flags = {f"_{key}" for key in stacked}
    return {key: row(part, env) for key, part in stacked.items() if key not in flags}
