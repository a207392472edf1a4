"""Reads `--teams`, and shares an environment's agents out among them."""

import dataclasses
import fnmatch
import re
from collections.abc import Mapping
from typing import Any

from mava_like.envs.adapters.base import Adapter
from mava_like.envs.step import EnvBatch
from mava_like.envs.team import Team
from mava_like.errors import UsageError, suggestion
from mava_like.runs.history import TEAM_KEYS

_NAME = re.compile(r"\w[\w-]*", re.ASCII)


def check_teams(teams: Mapping[str, Any]) -> None:
    for name, team in teams.items():
        where = f"--teams: '{name}'"
        if not _NAME.fullmatch(str(name)):
            raise UsageError(f"{where} is no team's name: use letters, digits, _ and -.")
        if not isinstance(team, Mapping) or not isinstance(team.get("config", {}), Mapping):
            raise UsageError(
                f'{where} takes an object such as {{"agents": "red_*", "system": "ppo", "config": {{}}}}.'
            )
        for key in team.keys() - TEAM_KEYS:
            raise UsageError(f"{where} has no setting '{key}'.{suggestion(str(key), TEAM_KEYS)}")
        if not isinstance(team.get("agents"), str | list | tuple) or not team["agents"]:
            raise UsageError(f"{where} needs `agents`, as a pattern such as red_* or as a list.")
        if ("system" in team) == ("policy" in team) or ("policy" in team and len(team) > 2):
            raise UsageError(
                f"{where} needs either a `system` with its settings, or only a `policy`."
            )
    if teams and not any("system" in team for team in teams.values()):
        raise UsageError(
            "--teams: at least one needs a `system`. `mava-like tournament` plays fixed policies."
        )


def with_teams(
    environment: Adapter, teams: Mapping[str, Any], net_keys: Mapping[str, str]
) -> Adapter:
    """Returns the environment with no network shared between two teams."""
    members = members_of(teams, environment.team)
    agents = map(str, environment.team.agent_spaces)
    owners = {agent: [name for name in teams if agent in members[name]] for agent in agents}
    for agent, names in owners.items():
        if len(names) != 1:
            place = f"both '{names[0]}' and '{names[1]}'" if names else "no team"
            raise UsageError(f"--teams: the agent '{agent}' is in {place}. Each must be in one.")
    groups: dict[Any, str] = {}
    for agent, (name, _) in environment.team.slots.items():
        sharing = environment.team.spec.groups[name].agents
        teammates = [other for other in sharing if owners[other] == owners[str(agent)]]
        if len(teammates) < len(sharing) and str(agent) in net_keys:
            raise UsageError(
                f"--agent_net_keys: agents of two teams cannot share the network '{name}'."
            )
        groups[agent] = name if len(teammates) == len(sharing) else teammates[0]
    return dataclasses.replace(environment, team=environment.team.regrouped(groups))


def members_of(teams: Mapping[str, Any], everyone: Team) -> dict[str, tuple[str, ...]]:
    """Returns each team's agents, with the teams sorted by name."""
    agents = list(map(str, everyone.agent_spaces))
    return {name: _members(name, teams[name]["agents"], agents) for name in sorted(teams)}


def _members(team: str, given: Any, agents: list[str]) -> tuple[str, ...]:
    found: list[str] = []
    for pattern in map(str, [given] if isinstance(given, str) else given):
        matches = (
            [pattern]
            if pattern in agents
            else [a for a in agents if fnmatch.fnmatchcase(a, pattern)]
        )
        if not matches:
            hint = suggestion(pattern, agents) or f" The agents are {agents}."
            raise UsageError(f"--teams: '{team}' names '{pattern}', which is no agent.{hint}")
        found += matches
    return tuple(agent for agent in agents if agent in found)


@dataclasses.dataclass(frozen=True)
class OneTeam(Adapter):
    """An environment as one team's saved policy sees it. Its actions are a dict by agent."""

    whole: Any = None

    @staticmethod
    def recognises(env: Any) -> bool:
        return False

    def make_batch(self, num_envs: int, with_state: bool = False) -> EnvBatch:
        raise TypeError("One team cannot play by itself.")

    def split(self, observation: Any) -> dict[Any, Any]:
        return dict(observation)

    def join(self, by_agent: Mapping[Any, Any]) -> Any:
        return dict(by_agent)

    def unpack(self, observation: Any, info: Any) -> tuple[dict[Any, Any], dict[Any, Any]]:
        """The other teams' observations may be given too."""
        if isinstance(observation, Mapping):
            by_agent, infos = observation, self.whole.split_info(info)
        else:
            by_agent, infos = self.whole.unpack(observation, info)
        return {a: x for a, x in by_agent.items() if a in self.team.agent_spaces}, infos
