"""Plays an environment at random, and notes what is wrong with it."""

import collections
import contextlib
import dataclasses
import time
import traceback
from typing import Any

import numpy as np
import tree
from gymnasium import spaces

from mava_like.envs import conform
from mava_like.envs.adapters.base import Adapter
from mava_like.envs.episodes import EpisodeTracker
from mava_like.envs.random_play import opposed_agents, random_steps
from mava_like.envs.spaces import bound_warnings, field_name, leaves
from mava_like.envs.team import Team
from mava_like.errors import EnvironmentFault, FatalError

# With several copies, a fault in the axis that counts them shows too.
_COPIES, _EPISODES, _STEPS, _SECONDS = 3, 20, 1500, 5.0
_PATIENCE = 6  # Times as long, for a slow environment whose first episode is still to end.
_LARGE_REWARD = 1e6


@dataclasses.dataclass
class Findings:
    """What random play showed."""

    errors: list[str] = dataclasses.field(default_factory=list)  # These would end or spoil a run.
    warnings: dict[str, str] = dataclasses.field(default_factory=dict)  # One of each kind.
    masked_agents: set[str] = dataclasses.field(default_factory=set)
    returns: list[np.ndarray] = dataclasses.field(default_factory=list)  # Of each agent.
    steps: int = 0
    seconds: float = 0.0


def examine(environment: Adapter) -> Findings:
    findings = Findings()
    watched = dataclasses.replace(environment, team=_WatchingTeam(environment.team, findings))
    try:
        findings.warnings |= {text: text for text in environment_warnings(environment, _SECONDS)}
        _check_seeding(watched, findings)
        _play(watched, findings)
    except FatalError as error:
        findings.errors.append(f"After {findings.steps:,} steps: {error}")
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        findings.errors.append(
            f"After {findings.steps:,} steps: {type(error).__name__}: {error} "
            f"({place.filename}, line {place.lineno})"
        )
    return findings


def agents_with_masks(environment: Adapter) -> set[str]:
    """Plays for a moment, since a mask in `info` is declared nowhere."""
    findings = Findings()
    watched = dataclasses.replace(environment, team=_WatchingTeam(environment.team, findings))
    collections.deque(random_steps(watched, 1, _SECONDS / 5, _STEPS), 0)
    return findings.masked_agents


def environment_warnings(environment: Adapter, seconds: float) -> list[str]:
    """What both `check` and `train` say before anything is played in earnest."""
    team = environment.team
    bounds = [text for each in team.agent_spaces.values() for text in bound_warnings(each.action)]
    return list(dict.fromkeys(bounds)) + environment.verify(seconds)


def _check_seeding(environment: Adapter, findings: Findings) -> None:
    def first_observation() -> list[np.ndarray]:
        with contextlib.closing(environment.make_batch(1)) as envs:
            return tree.flatten(envs.reset(1))

    first, again = first_observation(), first_observation()
    if not all(np.array_equal(a, b, equal_nan=True) for a, b in zip(first, again, strict=True)):
        findings.warnings["seed"] = (
            "Two copies with one seed gave different observations, so runs will not repeat."
        )


def _play(environment: Adapter, findings: Findings) -> None:
    spec, rewards, began = environment.team.spec, list[np.ndarray](), time.monotonic()
    enough_steps = _STEPS if len(spec.agents) > 1 else _STEPS // 10  # Opposed rewards can be rare.
    for step in random_steps(environment, _COPIES, _PATIENCE * _SECONDS):
        if not rewards:
            tracker = EpisodeTracker(environment.scoring, len(step.valid))
        rewards.append(np.concatenate(list(step.reward.values()), axis=1))
        findings.steps += int(step.valid.sum())
        findings.seconds = time.monotonic() - began
        tracker.add(step)
        if step.last.any():
            findings.returns += list(environment.scoring.agent_returns(tracker.take()))
        if len(findings.returns) >= _EPISODES and findings.steps >= enough_steps:
            break
        if findings.seconds > _SECONDS and (findings.returns or len(rewards) > _STEPS):
            break
    if not findings.returns:
        findings.warnings["endless"] = (
            f"No episode ended in {findings.steps:,} steps. If none ever does, add a time limit."
        )
    if not 0 < (largest := np.abs(rewards).max()) < _LARGE_REWARD:
        findings.warnings["reward"] = (
            f"A reward of {largest:.3g} is large enough to harm learning. Scale it down."
            if largest
            else f"Every reward in {findings.steps:,} random steps was 0, so learning may be slow."
        )
    if pair := opposed_agents(spec, rewards):
        findings.warnings["opposed"] = (
            f"The rewards of '{pair[0]}' and '{pair[1]}' are opposed. vdn and qmix would train on "
            "their mean, and the mean return says little."
        )


class _WatchingTeam(Team):
    """Sees each raw observation on its way in."""

    def __init__(self, team: Team, findings: Findings) -> None:
        vars(self).update(vars(team))
        self._findings = findings

    def encode(self, agent: Any, raw: Any, info: Any, count: int, xp: Any = np) -> tuple[Any, Any]:
        features, legal = super().encode(agent, raw, info, count, xp)
        if legal is not None:
            self._findings.masked_agents.add(str(agent))
        for path, space in leaves(self.agent_spaces[agent].observation) if xp is np else ():
            if isinstance(space, spaces.Box):
                field = field_name("observation", path)
                value = conform.rows(conform.at_path(raw, path, field), count, space.shape, field)
                self._check_range(value, space, f"{field} of '{agent}'")
        return features, legal

    def _check_range(self, value: np.ndarray, space: spaces.Box, field: str) -> None:
        if not np.isfinite(value).all():
            raise EnvironmentFault(f"The {field} holds NaN or infinity.")
        cast = value.astype(space.dtype) if space.low.dtype.kind == "f" else value
        if np.any((cast < space.low) | (cast > space.high)):
            text = (
                f"the {field} lies outside its space {space}: from {value.min()} to {value.max()}."
            )
            self._findings.warnings.setdefault("bounds", f"Once or more, {text}")
