"""A deployed policy needs none of the parts that `--critic_keys` names."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mava_like.batch import Nest
from mava_like.envs.spaces import map_space
from mava_like.envs.team import Team
from mava_like.system import System


class HiddenParts:
    """Takes those parts out of raw observations, and puts placeholders in. No actor reads these."""

    def __init__(self, team: Team, systems: Iterable[System]) -> None:
        keys = {a: getattr(x.config, "critic_keys", ()) for x in systems for a in x.spec.agents}
        self._placeholders: dict[Any, dict[Any, Nest]] = {}
        for agent, each in team.agent_spaces.items():
            parts = each.observation.items() if isinstance(each.observation, Mapping) else ()
            self._placeholders[agent] = {
                key: map_space(_member, part)
                for key, part in parts
                if str(key) in keys.get(str(agent), ())
            }

    def removed(self, by_agent: Mapping[Any, Any]) -> dict[Any, Any]:
        shown = dict(by_agent)
        for agent, raw in by_agent.items():
            if hidden := self._placeholders[agent]:
                shown[agent] = {key: part for key, part in raw.items() if key not in hidden}
        return shown

    def filled(self, by_agent: Mapping[Any, Any]) -> dict[Any, Any]:
        whole = dict(by_agent)
        for agent, raw in by_agent.items():
            if lacking := self._lacking(agent, raw):
                whole[agent] = {**raw, **lacking}
        return whole

    def are_given(self, by_agent: Mapping[Any, Any]) -> bool:
        return not any(self._lacking(agent, raw) for agent, raw in by_agent.items())

    def _lacking(self, agent: Any, raw: Any) -> dict[Any, Nest]:
        hidden = self._placeholders.get(agent, {}) if isinstance(raw, Mapping) else {}
        return {key: placeholder for key, placeholder in hidden.items() if key not in raw}


def _member(space: Any) -> np.ndarray:
    return np.full(space.shape, getattr(space, "start", 0), space.dtype)
