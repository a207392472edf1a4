"""An environment's agents, sorted into the groups that systems see."""

import copy
import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import tree

from mava_like.batch import Action, GroupSpec, Observation, Observations, TeamSpec
from mava_like.envs import conform
from mava_like.envs.conventions import Conventions
from mava_like.envs.spaces import MASK_KEY, ActionCodec, ObservationCodec, highest
from mava_like.envs.step import TeamObservation
from mava_like.errors import EnvironmentFault, UsageError, listing, suggestion

SINGLE_AGENT = "agent"


@dataclasses.dataclass(frozen=True)
class AgentSpaces:
    """The Gymnasium spaces of one agent."""

    observation: Any
    action: Any


class Traits(NamedTuple):
    """What no API declares, and only playing the environment shows. A run keeps its own."""

    zero_sum: bool = False
    codes: tuple[str, ...] = ()  # As `ObservationCodec` takes them.


class Team:
    """Sorts agents into groups, and converts between their raw values and the groups' arrays."""

    def __init__(
        self,
        agents: Mapping[Any, AgentSpaces],
        state_space: Any = None,
        net_keys: Mapping[str, str] | None = None,
        shared_weights: bool = True,
        turn_based: bool = False,
        conventions: Conventions = Conventions(),
        time_limit: int | None = None,
        traits: Traits = Traits(),
    ) -> None:
        members = _group(agents, net_keys or {}, shared_weights)
        self.agent_spaces, self.traits = dict(agents), traits
        self._state_space, self._conventions = state_space, conventions
        self.slots = {a: (g, i) for g, group in members.items() for i, a in enumerate(group)}
        places = {agent: index for index, agent in enumerate(agents)}
        columns = {name: [places[agent] for agent in group] for name, group in members.items()}
        self._columns = {name: _as_index(each) for name, each in columns.items()}
        self._members, self.state = members, None
        if state_space is not None:
            self.state = ObservationCodec(state_space, "global state", conventions, traits.codes)
        self.observations, self.actions, groups = {}, {}, {}
        for name, group in members.items():
            shared = agents[group[0]]
            inputs = ObservationCodec(shared.observation, "observation", conventions, traits.codes)
            outputs = ActionCodec(shared.action, conventions)
            self.observations[name], self.actions[name] = inputs, outputs
            sizes = inputs.size, outputs.discrete_sizes, outputs.continuous_size
            layout = inputs.images, inputs.parts
            unbounded = not (outputs.is_bounded or conventions.squash_unbounded_actions)
            groups[name] = GroupSpec(
                tuple(map(str, group)), *sizes, *layout, has_unbounded_actions=unbounded
            )
        self.spec = TeamSpec(groups, 0, turn_based, time_limit=time_limit, zero_sum=traits.zero_sum)
        if state := self.state:
            self.spec = dataclasses.replace(
                self.spec, state_size=state.size, state_images=state.images, state_parts=state.parts
            )

    def regrouped(self, groups: Mapping[Any, str], traits: Traits | None = None) -> "Team":
        """Returns a team of only these agents, each in the group that is named for it."""
        agents = {agent: self.agent_spaces[agent] for agent in self.agent_spaces if agent in groups}
        keys = {str(agent): name for agent, name in groups.items()}
        rules = self.spec.turn_based, self._conventions, self.spec.time_limit
        return Team(agents, self._state_space, keys, True, *rules, traits or self.traits)

    def with_traits(self, traits: Traits) -> "Team":
        return self.regrouped({agent: name for agent, (name, _) in self.slots.items()}, traits)

    def only(self, agents: Collection[str]) -> "Team":
        return self.regrouped({a: name for a, (name, _) in self.slots.items() if str(a) in agents})

    def with_float_features(self) -> "Team":
        """Returns a copy that never packs observations as bytes."""
        team = copy.deepcopy(self)
        for codec in team.observations.values():
            codec.as_bytes = False
        return team

    def slot(self, agent: Any) -> tuple[str, int]:
        """Returns an agent's group, and its place in that."""
        try:
            return self.slots[agent]
        except KeyError:
            raise EnvironmentFault(
                f"The environment names the agent {agent!r}, but its possible_agents are "
                f"{listing(self.agent_spaces)}."
            ) from None

    def per_agent(self, count: int, dtype: Any) -> dict[str, np.ndarray]:
        """Returns `[count, N]` zeros for each group."""
        return {name: np.zeros((count, g.size), dtype) for name, g in self.spec.groups.items()}

    def blank(self, count: int, with_state: bool) -> TeamObservation:
        """Returns observations for `count` environments in which no agent is present."""
        observation, present = {}, self.per_agent(count, bool)
        for name, group in self.spec.groups.items():
            features = self.observations[name].zeros(count, group.size)
            legal = np.ones((count, group.size, sum(group.discrete_sizes)), bool)
            observation[name] = Observation(features, legal, present[name])
        state = (
            self.state.zeros(count)
            if self.state and with_state
            else np.zeros((count, 0), np.float32)
        )
        return TeamObservation(observation, state)

    def encode(self, agent: Any, raw: Any, info: Any, count: int, xp: Any = np) -> tuple[Any, Any]:
        """Returns the features of `count` raw observations, and their mask or None."""
        name, _ = self.slot(agent)
        codec, mask = self.observations[name], info.get(MASK_KEY) if info else None
        try:
            mask = conform.entry(raw, MASK_KEY, "observation") if codec.has_mask else mask
            legal = None if mask is None else self.actions[name].read_mask(mask, count, xp)
            return codec.encode(raw, count, xp), legal
        except EnvironmentFault as fault:
            if len(self.slots) == 1:
                raise
            raise EnvironmentFault(f"For '{agent}': {fault}") from None

    def write(self, into: TeamObservation, envs: Any, agent: Any, raw: Any, info: Any) -> None:
        """Puts an agent's raw observation, batched over `envs` or single, into a `blank`."""
        name, index = self.slot(agent)
        target = into.observation[name]
        count, target.present[envs, index] = len(target.present[envs, index]), True
        target.features[envs, index], legal = self.encode(agent, raw, info, count)
        if legal is not None:
            target.legal[envs, index] = legal

    def by_group(self, values: Any) -> dict[str, Any]:
        """Splits `[E, agents]` values, in the environment's own order of agents, into the groups."""
        return {name: values[:, columns] for name, columns in self._columns.items()}

    def stack(self, encoded: Mapping[Any, tuple[Any, Any]], present: Any, xp: Any) -> Observations:
        """Makes the groups' observations of what `encode` gave for each agent. The absent are blank."""
        observation = {}
        for name, shown in self.by_group(present).items():
            members = [encoded[agent] for agent in self._members[name]]
            anything = xp.ones((len(shown), sum(self.actions[name].discrete_sizes)), bool)
            features = _side_by_side([features for features, _ in members], xp)
            legal = _side_by_side([anything if mask is None else mask for _, mask in members], xp)
            if len(self.slots) > 1:
                features = xp.where(shown[..., None], features, xp.zeros((), features.dtype))
                legal = legal | ~shown[..., None]
            observation[name] = Observation(features, legal, shown)
        return observation

    def first_allowed(self, masks: Mapping[Any, Any], xp: Any) -> dict[str, Any]:
        """From each agent's `[E, choices]` mask or None: `[E, N, parts]` legal actions, by group."""
        allowed = {}
        for name, members in self._members.items() if len(self.slots) > 1 else ():
            given = [masks[agent] for agent in members]
            if (known := next((mask for mask in given if mask is not None), None)) is not None:
                legal = [xp.ones_like(known) if mask is None else mask for mask in given]
                allowed[name] = highest(xp.stack(legal, 1), self.actions[name].discrete_sizes, xp)
        return allowed

    def with_allowed(
        self, actions: dict[str, Action], allowed: Mapping[str, Any], acting: Any, xp: Any
    ) -> dict[str, Action]:
        """A policy sees no mask for an absent agent, so that agent gets an `allowed` action."""
        acts = self.by_group(acting)
        return actions | {
            name: actions[name]._replace(
                discrete=xp.where(acts[name][..., None], actions[name].discrete, legal)
            )
            for name, legal in allowed.items()
        }

    def decode(self, actions: dict[str, Action]) -> dict[str, Any]:
        return {name: codec.decode(actions[name]) for name, codec in self.actions.items()}

    def pick(self, decoded: dict[str, Any], envs: int | slice, agent: Any) -> Any:
        """Returns one agent's action out of what `decode` gave."""
        name, index = self.slots[agent]
        values = decoded[name]
        if hasattr(values, "shape"):
            return values[envs, index]
        return tree.map_structure(lambda leaf: leaf[envs, index], values)


def _side_by_side(arrays: list[Any], xp: Any) -> Any:
    """Always a copy, since an environment may reuse its arrays. `stack` costs far more for one."""
    return arrays[0][:, None].copy() if len(arrays) == 1 else xp.stack(arrays, axis=1)


def _as_index(columns: list[int]) -> Any:
    """A slice copies nothing."""
    is_a_run = columns == list(range(columns[0], columns[-1] + 1))
    return slice(columns[0], columns[-1] + 1) if is_a_run else np.array(columns)


def _group(
    agents: Mapping[Any, AgentSpaces], net_keys: Mapping[str, str], shared_weights: bool
) -> dict[str, list[Any]]:
    names = [str(agent) for agent in agents]
    for name in net_keys:
        if name not in names:
            hint = suggestion(name, names)
            raise UsageError(f"--agent_net_keys: there is no agent '{name}'.{hint}")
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
