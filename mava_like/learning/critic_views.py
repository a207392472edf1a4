"""What each agent's critic sees of the team."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mava_like.batch import Array, TeamSpec
from mava_like.errors import UsageError, suggestion
from mava_like.learning import teams
from mava_like.learning.wide_inputs import Visible, agent_ids


class CriticViews:
    """Builds a group's critic inputs from the arrays of all groups, as parts for `networks.linear`.

    Args:
        kind: `decentralised`, `centralised`, `state` or `networked`.
        neighbours: For `networked`, whom each agent sees besides itself.
    """

    def __init__(self, spec: TeamSpec, kind: str, neighbours: Mapping[str, Sequence[str]]) -> None:
        if bool(neighbours) != (kind == "networked"):
            raise UsageError('--critic=networked and --neighbours=\'{"a": ["b"]}\' go together.')
        self._spec = spec
        self._kind = "decentralised" if len(spec.agents) == 1 and kind != "state" else kind
        self._is_self = np.eye(len(spec.agents), dtype=bool)
        self._sees = self._is_self | (kind != "networked")
        for agent, others in neighbours.items():
            if not isinstance(others, list | tuple):
                raise UsageError(f"--neighbours: '{agent}' needs a list, but got {others!r}.")
            self._sees[self._index(agent), [self._index(other) for other in others]] = True

    def observation_parts(
        self, name: str, features: Mapping[str, Array], state: Array
    ) -> list[Any]:
        """Each agent's view has its own features and id, then what it sees of the team."""
        own = [features[name], agent_ids(features[name].shape[-2])]
        if self._kind == "decentralised":
            return own
        if self._kind == "networked":
            return [*own, self._visible(self._sees, name, features)]
        common = state if self._kind == "state" else teams.flatten_agents(features)
        return [*own, common[..., None, :]]

    def action_parts(
        self, name: str, own: Mapping[str, Array], others: Mapping[str, Array]
    ) -> list[Any]:
        """Each agent's view has its action from `own`, then those it sees from `others`."""
        if self._kind == "decentralised":
            return [own[name]]
        return [own[name], self._visible(self._sees & ~self._is_self, name, others)]

    def _visible(self, relation: np.ndarray, name: str, arrays: Mapping[str, Array]) -> Visible:
        rows = [self._index(agent) for agent in self._spec.groups[name].agents]
        return Visible([arrays[group] for group in self._spec.groups], relation[rows])

    def _index(self, agent: str) -> int:
        agents = self._spec.agents
        if agent not in agents:
            hint = suggestion(str(agent), agents)
            raise UsageError(f"--neighbours: there is no agent '{agent}'.{hint}")
        return agents.index(agent)
