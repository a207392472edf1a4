"""Reads what a vector environment's `reset` and `step` return."""

from typing import Any

import numpy as np

from mava_like.batch import Action
from mava_like.envs import conform
from mava_like.envs.spaces import MASK_KEY
from mava_like.envs.step import TeamObservation
from mava_like.envs.team import SINGLE_AGENT, Team
from mava_like.errors import EnvironmentFault


def read_step(env: Any, team: Team, actions: dict[str, Action]) -> tuple[Any, ...]:
    """Steps the environment. The reward and the two flags come as `[envs, agents]`."""
    decoded, count = team.decode(actions), env.num_envs
    raw_actions = tuple(team.pick(decoded, slice(None), agent) for agent in team.agent_spaces)
    is_team = SINGLE_AGENT not in team.agent_spaces
    answer = env.step(raw_actions if is_team else raw_actions[0])
    raw, reward, terminated, truncated, info = conform.answer(answer, "step")
    fields = {"reward": reward, "flag `terminated`": terminated, "flag `truncated`": truncated}
    reward, *flags = (_by_agent(x, count, len(raw_actions), name) for name, x in fields.items())
    return raw, reward, *(x.astype(bool, copy=False) for x in flags), conform.mapping(info, "info")


def observe(team: Team, count: int, raw: Any, info: Any, present: Any = None) -> TeamObservation:
    """Without `present`, every agent is."""
    encoded = encode(team, count, raw, info)
    present = np.ones((count, len(encoded)), bool) if present is None else present
    return TeamObservation(team.stack(encoded, present, np), np.zeros((count, 0), np.float32))


def encode(team: Team, count: int, raw: Any, info: Any) -> dict[Any, tuple[Any, Any]]:
    """Returns each agent's features, and its mask or None."""
    masks = _masks(conform.mapping(info, "info"), count)
    if SINGLE_AGENT in team.agent_spaces:
        return {SINGLE_AGENT: team.encode(SINGLE_AGENT, raw, {MASK_KEY: masks}, count)}
    agents = len(team.agent_spaces)
    raws = of_each_agent(raw, count, agents, "observation")
    masks = [None] * agents if masks is None else of_each_agent(masks, count, agents, "action mask")
    both = zip(team.agent_spaces, raws, masks, strict=True)
    return {agent: team.encode(agent, x, {MASK_KEY: mask}, count) for agent, x, mask in both}


def _by_agent(value: Any, count: int, agents: int, field: str) -> np.ndarray:
    """One value for a copy stands for all its agents."""
    value = False if value is None and field != "reward" else value
    if agents == 1:
        return conform.each(value, count, field)[:, None]
    if (array := conform.numbers(value, field)).size in (1, count):
        return np.broadcast_to(conform.each(array, count, field)[:, None], (count, agents))
    return conform.rows(array, count, (agents,), field)


def of_each_agent(value: Any, count: int, agents: int, field: str) -> list[Any]:
    """Takes a tuple with an entry for each agent, or one `[envs, agents, ...]` array."""
    if type(value) is conform.Rows:
        return [conform.Rows(x if x is None else x[i] for x in value) for i in range(agents)]
    if isinstance(value, list) and len(value) == agents == count:
        raise EnvironmentFault(
            f"The {field} is a list of {count}, which could be by copy or by agent. Return a tuple by "
            "agent, or an array of [envs, agents, ...]."
        )
    if isinstance(value, tuple | list) and len(value) == agents:
        return list(value)
    array = conform.numbers(value, field)
    if array.shape[:2] != (count, agents):
        raise EnvironmentFault(
            f"The {field} has the shape {array.shape}, but it must be a tuple with an entry for each "
            f"of the {agents} agents, or begin with {(count, agents)}."
        )
    return list(array.swapaxes(0, 1))


def _masks(info: Any, count: int) -> Any:
    masks, given = info.get(MASK_KEY), info.get(f"_{MASK_KEY}", True)
    is_ragged = getattr(masks, "dtype", None) == np.object_ and masks.ndim == 1
    in_parts = isinstance(masks, dict) or is_ragged
    if masks is None or type(masks) is conform.Rows or (np.all(given) and not in_parts):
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
