"""What each agent's critic sees of the team."""

from collections.abc import Mapping, Sequence

import jax.numpy as jnp
import numpy as np

from mava_like.batch import Array, TeamSpec
from mava_like.errors import UsageError, suggestion
from mava_like.learning import teams


class CriticViews:
    """Builds `[..., N, D]` critic inputs for one group, from the arrays of all groups.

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

    def observations(self, name: str, features: Mapping[str, Array], state: Array) -> Array:
        own = teams.with_agent_ids(features[name])
        if self._kind == "decentralised":
            return own
        if self._kind == "state":
            return jnp.concatenate([own, teams.for_each_agent(state, own.shape[-2])], axis=-1)
        joint = teams.flatten_agents(features)[..., None, :]
        return jnp.concatenate([own, joint * self._columns(self._sees, name, features)], axis=-1)

    def actions(self, name: str, own: Mapping[str, Array], others: Mapping[str, Array]) -> Array:
        """Each agent's view has its action from `own`, then those it sees from `others`."""
        if self._kind == "decentralised":
            return own[name]
        visible = self._columns(self._sees & ~self._is_self, name, others)
        joint = teams.flatten_agents(others)[..., None, :]
        return jnp.concatenate([own[name], joint * visible], axis=-1)

    def _columns(self, relation: np.ndarray, name: str, arrays: Mapping[str, Array]) -> np.ndarray:
        """Widens an agent-by-agent relation to the group's rows and the joint vector's columns."""
        groups = self._spec.groups
        widths = [arrays[key].shape[-1] for key, group in groups.items() for _ in group.agents]
        rows = [self._index(agent) for agent in groups[name].agents]
        return np.repeat(relation[rows], widths, axis=1)

    def _index(self, agent: str) -> int:
        agents = self._spec.agents
        if agent not in agents:
            hint = suggestion(str(agent), agents)
            raise UsageError(f"--neighbours: there is no agent '{agent}'.{hint}")
        return agents.index(agent)
