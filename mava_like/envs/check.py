"""Plays an environment at random, and notes what is wrong with it."""

import contextlib
import dataclasses
import inspect
import time
import traceback
from typing import Any

import gymnasium
import numpy as np
import tree
from gymnasium.vector.utils import batch_space

from mava_like.batch import Action, Observation
from mava_like.envs.adapters.base import Adapter
from mava_like.envs.adapters.parallel import ParallelAdapter
from mava_like.envs.adapters.plain import PlainAdapter
from mava_like.envs.spaces import MASK_KEY
from mava_like.envs.step import EnvBatch, ReturnTracker, TeamObservation, check_finite
from mava_like.envs.team import SINGLE_AGENT, Team
from mava_like.errors import FatalError

_EPISODES, _SECONDS = 20, 5.0
_LARGE = 1e6


@dataclasses.dataclass
class Findings:
    """What random play showed."""

    errors: list[str] = dataclasses.field(default_factory=list)  # These would end a run.
    warnings: dict[str, str] = dataclasses.field(default_factory=dict)  # One of each kind.
    masked_agents: set[str] = dataclasses.field(default_factory=set)
    returns: list[np.ndarray] = dataclasses.field(default_factory=list)  # Of each agent.
    steps: int = 0
    seconds: float = 0.0


class _Fault(Exception):
    """Says what the environment did wrong."""


def examine(environment: Adapter) -> Findings:
    findings = Findings()
    team = _WatchingTeam(environment, findings)
    watched = dataclasses.replace(environment, team=team)
    if isinstance(environment, PlainAdapter):
        watched = dataclasses.replace(watched, make=lambda: _Strict(environment.make(), team))
    try:
        _check_seeding(watched, findings)
        with contextlib.closing(watched.make_batch(1, with_state=True)) as envs:
            _play(envs, team, findings)
    except (_Fault, FatalError) as error:
        findings.errors.append(f"After {findings.steps:,} steps: {error}")
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        findings.errors.append(
            f"After {findings.steps:,} steps: {type(error).__name__}: {error} "
            f"({place.filename}, line {place.lineno})"
        )
    return findings


def _check_seeding(environment: Adapter, findings: Findings) -> None:
    def first_observation() -> list[np.ndarray]:
        with contextlib.closing(environment.make_batch(1)) as envs:
            return tree.flatten(envs.reset(1))

    first, again = first_observation(), first_observation()
    if not all(np.array_equal(a, b, equal_nan=True) for a, b in zip(first, again, strict=True)):
        findings.warnings["seed"] = (
            "Two copies with one seed gave different observations, so runs will not repeat."
        )


def _play(envs: EnvBatch, team: Team, findings: Findings) -> None:
    random, began = np.random.default_rng(0), time.monotonic()
    tracker, observed = ReturnTracker(envs.num_envs, len(team.spec.agents)), envs.reset(0)
    largest_reward = 0.0
    while len(findings.returns) < _EPISODES and findings.seconds < _SECONDS:
        actions = {
            n: _random_action(team, n, each, random) for n, each in observed.observation.items()
        }
        step = envs.step(actions)
        check_finite(step, team.spec)
        observed, findings.seconds = step.observed, time.monotonic() - began
        findings.steps += int(step.valid.sum())
        findings.returns += list(tracker.add(step))
        largest_reward = max(largest_reward, *(np.abs(r).max() for r in step.reward.values()))
    if not findings.returns:
        findings.warnings["endless"] = (
            f"No episode ended in {findings.steps:,} steps. If none ever does, add a time limit."
        )
    if not 0 < largest_reward < _LARGE:
        findings.warnings["reward"] = (
            f"A reward of {largest_reward:.3g} is large enough to harm learning. Scale it down."
            if largest_reward
            else f"Every reward in {findings.steps:,} random steps was 0, so learning may be slow."
        )


def _random_action(
    team: Team, name: str, observed: Observation, random: np.random.Generator
) -> Action:
    group, leading = team.spec.groups[name], observed.present.shape
    scores = np.where(observed.legal, random.random(observed.legal.shape), -1)
    parts = np.split(scores, np.cumsum(group.discrete_sizes, dtype=int), axis=-1)[:-1]
    discrete = np.array([part.argmax(axis=-1) for part in parts], np.int32).reshape(-1, *leading)
    return Action(
        np.moveaxis(discrete, 0, -1), random.uniform(-1, 1, (*leading, group.continuous_size))
    )


class _WatchingTeam(Team):
    """Sees each raw observation on its way in."""

    def __init__(self, environment: Adapter, findings: Findings) -> None:
        vars(self).update(vars(environment.team))
        self._findings = findings
        self._is_batched = not isinstance(environment, ParallelAdapter)

    def write(self, into: TeamObservation, envs: slice, agent: Any, raw: Any, info: Any) -> None:
        space = self.agent_spaces[agent].observation
        if not self._is_batched:
            self.check(agent, space, raw)
        elif envs == slice(None):
            self.check(agent, batch_space(space, len(into.state)), raw)
        if MASK_KEY in (info or {}) or self.observations[self.slots[agent][0]].has_mask:
            self._findings.masked_agents.add(str(agent))
        super().write(into, envs, agent, raw, info)

    def check(
        self, agent: Any, space: Any, value: Any, path: str = "", exact: bool = False
    ) -> None:
        """With `exact`, the value must also fit an array of its space's shape and type."""
        what = f"the observation{path} of '{agent}'"
        if isinstance(space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple):
            entries: Any = space.spaces
            for key in entries if isinstance(entries, dict) else range(len(entries)):
                try:
                    part = value[key]
                except (LookupError, TypeError):
                    raise _Fault(f"{what} has no entry {key!r}, but its space has.") from None
                self.check(agent, entries[key], part, f"{path}[{key!r}]", exact)
            return
        value = np.asarray(value)
        if value.shape != space.shape if exact else value.size != np.prod(space.shape):
            raise _Fault(f"{what} has the shape {value.shape}, but its space has {space.shape}.")
        if exact and not np.can_cast(value.dtype, space.dtype, "same_kind"):
            raise _Fault(f"{what} is {value.dtype}, but its space has {space.dtype}.")
        if not np.isfinite(value).all():
            raise _Fault(f"{what} holds NaN or infinity.")
        if not space.contains(value.reshape(space.shape).astype(space.dtype)):
            text = f"{what} lies outside its space {space}: from {value.min()} to {value.max()}."
            if isinstance(space, gymnasium.spaces.Discrete | gymnasium.spaces.MultiDiscrete):
                raise _Fault(text)
            self._findings.warnings.setdefault("bounds", f"Once or more, {text}")


class _Strict:
    """Looks at a plain environment's answers before Gymnasium stacks them, which blurs any fault."""

    def __init__(self, env: Any, team: _WatchingTeam) -> None:
        self._env = env
        self._team = team

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def reset(self, seed: int | None) -> Any:
        try:
            inspect.signature(self._env.reset).bind(seed=seed)
        except TypeError:
            raise _Fault("reset() must take `seed`, as in Gymnasium.") from None
        return self._checked("reset()", self._env.reset(seed=seed), ("observation", "info"))

    def step(self, action: Any) -> Any:
        fields = "observation", "reward", "terminated", "truncated", "info"
        answer = self._checked("step()", self._env.step(action), fields)
        if answer[1] is None or np.size(answer[1]) != 1:
            raise _Fault(f"the reward must be one number, but it is {answer[1]!r}.")
        return answer

    def _checked(self, method: str, answer: Any, fields: tuple[str, ...]) -> Any:
        if not isinstance(answer, tuple) or len(answer) != len(fields):
            raise _Fault(f"{method} must return ({', '.join(fields)}), as in Gymnasium.")
        self._team.check(SINGLE_AGENT, self.observation_space, answer[0], exact=True)
        return answer
