"""The one interface that every kind of environment is adapted to."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
import tree

from mava_like.batch import Action, GroupSpec, Observation, TeamSpec
from mava_like.envs.spaces import MASK_KEY, ActionCodec, ObservationCodec
from mava_like.errors import UsageError, suggestion
from mava_like.replay.layout import Seen

SINGLE_AGENT = "agent"


class Step(NamedTuple):
    """What one step of E environments gave.

    An environment whose episode has ended does one of two things. It shows the last observation,
    and spends its next step, which is not `valid`, on the reset. Or it shows the next episode's
    first observation at once, and the last one is in `final`.
    """

    seen: Seen  # What to act on next.
    first: np.ndarray  # [E]; `seen` begins an episode.
    reward: dict[str, np.ndarray]  # [E, N] for each group
    discount: dict[str, np.ndarray]
    acted: dict[str, np.ndarray]
    valid: np.ndarray  # [E]
    last: np.ndarray  # [E]; this step ended an episode.
    final: Seen | None = None
    left: dict[str, np.ndarray] | None = None  # In a turn-based game, agents whose episode ended.


class EnvBatch(Protocol):
    """Copies of an environment, stepped together. What it returns is never changed afterwards."""

    num_envs: int

    def reset(self, seed: int) -> Seen: ...

    def step(self, actions: dict[str, Action]) -> Step: ...

    def close(self) -> None: ...


@dataclasses.dataclass(frozen=True)
class AgentSpaces:
    observation: Any
    action: Any


class Team:
    """Sorts agents into groups, and converts between their raw values and the groups' arrays."""

    def __init__(
        self,
        agents: Mapping[Any, AgentSpaces],
        state_space: Any = None,
        net_keys: Mapping[str, str] | None = None,
        shared_weights: bool = True,
        turn_based: bool = False,
    ) -> None:
        members = _group(agents, net_keys or {}, shared_weights)
        self.agent_spaces = dict(agents)
        self.slots = {a: (g, i) for g, group in members.items() for i, a in enumerate(group)}
        self.observations = {
            g: ObservationCodec(agents[a[0]].observation, keep_images=True)
            for g, a in members.items()
        }
        self.actions = {g: ActionCodec(agents[a[0]].action) for g, a in members.items()}
        self.state = None if state_space is None else ObservationCodec(state_space)
        groups = {
            name: GroupSpec(
                tuple(map(str, group)),
                self.observations[name].size,
                self.actions[name].discrete_sizes,
                self.actions[name].continuous_size,
                tuple(self.observations[name].images.values()),
            )
            for name, group in members.items()
        }
        self.spec = TeamSpec(groups, self.state.size if self.state else 0, turn_based)

    def per_agent(self, count: int, dtype: Any) -> dict[str, np.ndarray]:
        """Returns `[count, N]` zeros for each group."""
        return {name: np.zeros((count, g.size), dtype) for name, g in self.spec.groups.items()}

    def blank(self, count: int, with_state: bool) -> Seen:
        """Returns observations for `count` environments in which no agent is present."""
        observation = {
            name: Observation(
                self.observations[name].zeros(count, group.size),
                np.ones((count, group.size, sum(group.discrete_sizes)), bool),
                np.zeros((count, group.size), bool),
            )
            for name, group in self.spec.groups.items()
        }
        return Seen(observation, np.zeros((count, self.spec.state_size * with_state), np.float32))

    def write(self, seen: Seen, envs: slice, agent: Any, raw: Any, info: Any) -> None:
        """Puts an agent's raw observation, batched over `envs` or single, into a blank `seen`."""
        name, index = self.slots[agent]
        target, codec = seen.observation[name], self.observations[name]
        features = target.features[envs, index]
        codec.encode(raw, features)
        target.present[envs, index] = True
        mask = raw[MASK_KEY] if codec.has_mask else info.get(MASK_KEY) if info else None
        if mask is not None:
            target.legal[envs, index] = self.actions[name].read_mask(mask, len(features))

    def decode(self, actions: dict[str, Action]) -> dict[str, Any]:
        return {name: codec.decode(actions[name]) for name, codec in self.actions.items()}

    def pick(self, decoded: dict[str, Any], envs: int | slice, agent: Any) -> Any:
        """Returns one agent's action out of what `decode` gave."""
        name, index = self.slots[agent]
        values = decoded[name]
        if hasattr(values, "shape"):
            return values[envs, index]
        return tree.map_structure(lambda leaf: leaf[envs, index], values)


def _group(
    agents: Mapping[Any, AgentSpaces], net_keys: Mapping[str, str], shared_weights: bool
) -> dict[str, list[Any]]:
    names = [str(agent) for agent in agents]
    for name in net_keys:
        if name not in names:
            raise UsageError(
                f"--agent_net_keys: there is no agent '{name}'.{suggestion(name, names)}"
            )
    groups: dict[str, list[Any]] = {}
    for agent, agent_spaces in agents.items():
        key = str(agent)
        if key in net_keys:
            key = str(net_keys[key])
        elif shared_weights:
            alike = (a for a in agents if agents[a] == agent_spaces and str(a) not in net_keys)
            key = str(next(alike))
        group = groups.setdefault(key, [])
        if group and agents[group[0]] != agent_spaces:
            raise UsageError(
                f"--agent_net_keys: '{group[0]}' and '{agent}' have different spaces, "
                f"so they cannot share the network '{key}'."
            )
        group.append(agent)
    return dict(sorted(groups.items()))
