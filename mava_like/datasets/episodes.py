"""Between an episode as systems see it and as Minari stores it. docs/datasets.md has the layout.

An info has a row for each observation, as in Gymnasium. So what came of step t is in row t + 1.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tree

from mava_like.batch import Action, Array, Nest
from mava_like.datasets import stored_spaces
from mava_like.envs.spaces import MASK_KEY, field_name, leaves, map_with_path
from mava_like.envs.step import TeamObservation
from mava_like.envs.team import Team
from mava_like.errors import EnvironmentFault

_STATE, _REWARDS, _DISCOUNTS = "state", "rewards", "discounts"
_PRESENT, _ACTED, _LEFT = "present", "acted", "left"


class Episode(NamedTuple):
    """T steps. The arrays by group are `[T, N, ...]`, as in a `Step`."""

    observed: TeamObservation  # [T + 1, ...]
    action: dict[str, Action]
    reward: dict[str, Array]
    discount: dict[str, Array]
    acted: dict[str, Array]
    left: dict[str, Array] | None  # In a turn-based game, the agents whose episode the step ended.


def to_stored(episode: Episode, team: Team) -> dict[str, Any]:
    """Returns the fields of Minari's `EpisodeBuffer`."""
    observations, infos, seen = {}, {}, episode.observed.observation
    for agent, (name, slot) in team.slots.items():
        features, legal, _ = (x[:, slot] for x in seen[name])
        observations[agent] = team.observations[name].decode(features, legal)
        if not team.observations[name].has_mask and not legal.all():
            infos[_mask_name(team, agent)] = legal
    if team.state:
        state = team.state.decode(episode.observed.state, None)
        for path, _ in leaves(team.state.space):
            infos[_state_name(path)] = _at(state, path).reshape(len(episode.observed.state), -1)
    present = _by_agent(team, {name: each.present for name, each in seen.items()})
    fields = {_REWARDS: episode.reward, _DISCOUNTS: episode.discount, _ACTED: episode.acted}
    steps = {name: _by_agent(team, x) for name, x in (fields | {_LEFT: episode.left}).items() if x}
    rewards, is_last = steps[_REWARDS].mean(axis=1), np.arange(1, len(present)) == len(present) - 1
    if stored_spaces.is_single(team) and not team.spec.turn_based:
        is_plain = np.array_equal(steps[_DISCOUNTS], present[1:])
        steps = {} if is_plain else {_DISCOUNTS: steps[_DISCOUNTS]}
    else:
        infos[_PRESENT] = present
        steps.pop(_DISCOUNTS if team.spec.turn_based else "", None)
    infos |= {name: np.pad(x, ((1, 0), (0, 0))) for name, x in steps.items()}
    decoded = team.decode(episode.action)
    actions = {agent: team.pick(decoded, slice(None), agent) for agent in team.agent_spaces}
    return {
        "observations": stored_spaces.joined(team, observations),
        "actions": stored_spaces.joined(team, actions),
        "rewards": rewards,
        "terminations": is_last & ~present[-1].any(),
        "truncations": is_last & present[-1].any(),
        "infos": infos,
    }


def from_stored(stored: Mapping[str, Any], everyone: Team, team: Team, with_state: bool) -> Episode:
    """Returns what the agents of `team` saw and did. Raises `EnvironmentFault` if the episode is unsound.

    An episode without a termination at its end was cut off, so values bootstrap from its last observation.
    """
    length, infos = len(stored["rewards"]), stored.get("infos") or {}
    if not length:
        raise EnvironmentFault("It has no steps.")
    for name in "observations", "actions", "rewards", "terminations":
        _require_whole(stored[name], name, length + (name == "observations"))
    agents, is_single = list(everyone.agent_spaces), stored_spaces.is_single(everyone)
    columns = [agents.index(agent) for agent in team.agent_spaces]
    # Another program's infos may use these names for other things.
    is_ours = (_PRESENT in infos and not is_single) or everyone.spec.turn_based

    def of_agents(name: str, usual: Array, rows: int, is_used: bool = is_ours) -> Array:
        if not is_used or name not in infos:
            return np.broadcast_to(usual[:, None], (rows, len(columns)))
        values = _info(infos, name, length + 1, (len(agents),))
        return values[-rows:, columns]

    goes_on = np.append(True, ~np.asarray(stored["terminations"], bool))
    present = of_agents(_PRESENT, np.append(np.ones(length, bool), goes_on[-1]), length + 1) != 0
    acted = of_agents(_ACTED, np.ones(length, bool), length) != 0
    reward = of_agents(_REWARDS, np.asarray(stored["rewards"]), length)
    discount = of_agents(_DISCOUNTS, goes_on[1:], length, is_ours or is_single)
    if team.spec.turn_based and not infos.keys() >= {_PRESENT, _ACTED, _LEFT}:
        raise EnvironmentFault(
            f"A turn-based game needs the infos {_PRESENT}, {_ACTED} and {_LEFT}."
        )
    left = of_agents(_LEFT, ~goes_on[1:], length) != 0

    encoded, actions = {}, {}
    for agent, own in team.agent_spaces.items():
        raw, did = (
            stored[x] if is_single else stored[x][str(agent)] for x in ("observations", "actions")
        )
        mask, codec = _mask_name(everyone, agent), team.actions[team.slots[agent][0]]
        info = {MASK_KEY: _info(infos, mask, length + 1)} if mask in infos else {}
        encoded[agent] = team.encode(
            agent, stored_spaces.with_keys_of(own.observation, raw), info, length + 1
        )
        actions[agent] = codec.encode(stored_spaces.with_keys_of(own.action, did), length)
    observation = team.stack(encoded, present, np)
    action = _stacked(team, actions)
    paid, discounts = team.by_group(np.float32(reward)), team.by_group(np.float32(discount))
    observed = TeamObservation(observation, _state_in(infos, team, length + 1, with_state))
    leavers = team.by_group(left) if team.spec.turn_based else None
    episode = Episode(observed, action, paid, discounts, team.by_group(acted), leavers)
    _allow_what_was_done(episode, team)
    return episode


def _stacked(team: Team, actions: Mapping[Any, Action]) -> dict[str, Action]:
    """An action outside its bounds had the effect of one at the bound."""
    stacked = {}
    for name, codec in team.actions.items():
        own = (actions[agent] for agent, (group, _) in team.slots.items() if group == name)
        discrete, continuous = (np.stack(parts, axis=1) for parts in zip(*own, strict=True))
        stacked[name] = Action(discrete, continuous.clip(-1, 1) if codec.is_bounded else continuous)
    return stacked


def _state_in(infos: Mapping[str, Any], team: Team, rows: int, is_wanted: bool) -> Array:
    if not (is_wanted and team.state):
        return np.zeros((rows, 0), np.float32)

    def leaf(path: tuple[Any, ...], space: Any) -> Array:
        if (name := _state_name(path)) not in infos:
            raise EnvironmentFault(
                f"The system reads the global state, and the info '{name}' is missing."
            )
        return _info(infos, name, rows, space.shape)

    return team.state.encode(map_with_path(leaf, team.state.space), rows)


def _info(infos: Mapping[str, Any], name: str, rows: int, shape: tuple[int, ...] = (-1,)) -> Array:
    _require_whole(values := np.asarray(infos[name]), f"infos['{name}']", rows)
    try:
        return values.reshape(rows, *shape)
    except ValueError:
        raise EnvironmentFault(
            f"The info '{name}' has rows of {values.shape[1:]}, not {shape}."
        ) from None


def _require_whole(nest: Nest, name: str, rows: int) -> None:
    for path, values in tree.flatten_with_path(nest):
        if len(values) != rows:
            raise EnvironmentFault(
                f"Its {field_name(name, path)} have {len(values)} rows, not {rows}."
            )
        with np.errstate(over="ignore"):  # What 32 bits cannot hold would become infinite.
            is_finite = values.dtype.kind != "f" or np.isfinite(
                values.astype(np.float32, copy=False)
            )
        if not np.all(is_finite):
            step = np.argwhere(~is_finite)[0, 0]
            raise EnvironmentFault(
                f"Its {field_name(name, path)} hold NaN or infinity, at step {step}."
            )


def _allow_what_was_done(episode: Episode, team: Team) -> None:
    """Some masks only advise, as Taxi's does. A forbidden action would have no finite log-probability."""
    for name, group in team.spec.groups.items():
        sizes, seen = np.array(group.discrete_sizes, int), episode.observed.observation[name]
        steps, slots = np.nonzero(episode.acted[name])
        chosen = episode.action[name].discrete[steps, slots] + np.cumsum(sizes) - sizes
        legal = seen.legal.copy()
        legal[steps[:, None], slots[:, None], chosen] = True
        episode.observed.observation[name] = seen._replace(legal=legal)


def _by_agent(team: Team, by_group: Mapping[str, Array]) -> Array:
    """Returns `[rows, agents]`, in the environment's order of agents."""
    slots = map(team.slots.__getitem__, team.agent_spaces)
    return np.stack([by_group[name][:, slot] for name, slot in slots], axis=1)


def _mask_name(team: Team, agent: Any) -> str:
    return MASK_KEY if stored_spaces.is_single(team) else f"{MASK_KEY}.{agent}"


def _state_name(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, (_STATE, *path)))


def _at(nest: Nest, path: tuple[Any, ...]) -> Array:
    return _at(nest[path[0]], path[1:]) if path else nest
