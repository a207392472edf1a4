"""PettingZoo parallel environments, whose agents may leave and join."""

import abc
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from mava_like.batch import Action
from mava_like.envs import conform
from mava_like.envs.adapters.base import Adapter, Spaces
from mava_like.envs.adapters.global_state import state_of, state_space
from mava_like.envs.conventions import Conventions
from mava_like.envs.step import EnvBatch, Step, TeamObservation
from mava_like.envs.team import AgentSpaces
from mava_like.errors import EnvironmentFault, UsageError, listing


class ParallelAdapter(Adapter):
    """A team in a `pettingzoo.ParallelEnv`."""

    api = "PettingZoo parallel"

    @staticmethod
    def recognises(env: Any) -> bool:
        spaces_by_agent = callable(getattr(env, "observation_space", None))
        return hasattr(env, "possible_agents") or (spaces_by_agent and not hasattr(env, "num_envs"))

    @staticmethod
    def describe(env: Any, conventions: Conventions) -> Spaces:
        answer = conform.seeded_reset(env, 0)
        if isinstance(answer, Mapping) and not hasattr(env, "agent_iter"):
            raise EnvironmentFault("reset() must return (observations, infos), as in PettingZoo.")
        if not getattr(env, "possible_agents", None):
            raise EnvironmentFault(
                "A PettingZoo environment must list in `possible_agents` every agent that can appear, "
                "since each needs its place in the networks."
            )
        agents = {
            agent: AgentSpaces(env.observation_space(agent), env.action_space(agent))
            for agent in env.possible_agents
        }
        return agents, state_space(env, conventions)

    def make_batch(self, num_envs: int, with_state: bool = False) -> EnvBatch:
        return ParallelBatch(self, num_envs, with_state)

    def split(self, observation: Any) -> dict[Any, Any]:
        agents = list(self.team.agent_spaces)
        if isinstance(observation, Mapping) and {*map(str, observation)} <= {*map(str, agents)}:
            return dict(observation)
        raise UsageError(f"Observations must come as a dict by agent, of {listing(agents)}.")

    def split_info(self, info: Any) -> dict[Any, Any]:
        return dict(conform.mapping(info, "info"))

    def join(self, by_agent: Mapping[Any, Any]) -> Any:
        return dict(by_agent)


def without_checks(env: Any) -> Any:
    """Removes PettingZoo's checks of call order and action bounds, which cannot fail here.

    They forward every attribute through Python, which can be a third of a step's time.
    """
    from pettingzoo.utils import conversions, wrappers

    checks = wrappers.OrderEnforcingWrapper, wrappers.AssertOutOfBoundsWrapper
    if type(env) is conversions.aec_to_parallel_wrapper:
        env.aec_env = _WithoutLast(without_checks(env.aec_env))
    while type(env) in checks:
        env = env.env
    return env


class _WithoutLast:
    """The conversion to a parallel environment calls `last` before each move, and drops the answer."""

    # Several times faster than `__getattr__`, for what the conversion reads in its loop.
    agents, agent_selection, rewards, terminations, truncations, step, observe = (
        property(operator.attrgetter(f"_env.{name}"))
        for name in "agents agent_selection rewards terminations truncations step observe".split()  # noqa: SIM905
    )

    def __init__(self, env: Any) -> None:
        self._env = env

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def last(self) -> tuple[None, ...]:
        return (None,) * 5


class PettingZooBatch(abc.ABC):
    """What parallel and turn-based environments share."""

    def __init__(self, adapter: Adapter, num_envs: int, with_state: bool) -> None:
        self.num_envs, self.infos = num_envs, adapter.info_reader()
        self._envs = [without_checks(adapter.make()) for _ in range(num_envs)]
        self._team = adapter.team
        self._raw: list[Any] = [None] * num_envs
        self._with_state = with_state and adapter.team.state is not None

    def reset(self, seed: int) -> TeamObservation:
        observed = self._team.blank(self.num_envs, self._with_state)
        for index in range(self.num_envs):
            self._reset(index, observed, seed + index)
        return observed

    @abc.abstractmethod
    def step(self, actions: dict[str, Action]) -> Step: ...

    def raw(self, index: int, agent: Any) -> tuple[Any, Any]:
        observations, infos = self._raw[index]
        return observations[agent], (infos or {}).get(agent) or {}

    def close(self) -> None:
        for env in self._envs:
            conform.close(env)

    @abc.abstractmethod
    def _reset(self, index: int, observed: TeamObservation, seed: int | None) -> None: ...

    def _blank_step(self, valid: np.ndarray) -> Step:
        team, count = self._team, self.num_envs
        observed, last = team.blank(count, self._with_state), np.zeros(count, bool)
        reward, discount, acted = (team.per_agent(count, t) for t in (np.float32, np.float32, bool))
        info = self.infos.read({}, count) if self.infos else None
        return Step(observed, ~valid, reward, discount, acted, valid, last, info=info)

    def _set(self, by_group: dict[str, np.ndarray], index: int, agent: Any, value: Any) -> None:
        group, slot = self._team.slot(agent)
        by_group[group][index, slot] = value

    def _pay(self, step: Step, index: int, rewards: Mapping[Any, Any]) -> None:
        for agent, reward in rewards.items():
            self._set(step.reward, index, agent, conform.number(reward, "reward"))

    def _log(self, step: Step, index: int, infos: Mapping[Any, Any]) -> None:
        if self.infos:
            step.info[index] = np.fmax(step.info[index], self.infos.read(infos, 1)[0])

    def _see(self, index: int, into: TeamObservation, raw: dict[Any, Any], infos: Any) -> None:
        row, self._raw[index] = slice(index, index + 1), (raw, infos)
        for agent, each in raw.items():
            info = conform.mapping(infos.get(agent), "info") if infos else None
            self._team.write(into, row, agent, each, info)
        if self._with_state and self._team.state and raw:
            into.state[row] = self._team.state.encode(state_of(self._envs[index]), 1)


class ParallelBatch(PettingZooBatch):
    """An environment spends one step, which is not valid, on each reset."""

    def __init__(self, adapter: Adapter, num_envs: int, with_state: bool) -> None:
        super().__init__(adapter, num_envs, with_state)
        self._live: list[list[Any]] = [[] for _ in range(num_envs)]

    def step(self, actions: dict[str, Action]) -> Step:
        step = self._blank_step(valid=np.array([bool(live) for live in self._live]))
        decoded = self._team.decode(actions)
        for index, live in enumerate(self._live):
            if live:
                self._step(index, decoded, step)
            else:
                self._reset(index, step.observed, None)
        return step

    def _reset(self, index: int, observed: TeamObservation, seed: int | None) -> None:
        env = self._envs[index]
        raw, infos = _by_agent(conform.seeded_reset(env, seed), "reset")
        self._live[index] = [agent for agent in env.agents if agent in raw]
        if not self._live[index]:
            raise EnvironmentFault("After reset(), no agent in `agents` has an observation.")
        self._see(index, observed, {agent: raw[agent] for agent in self._live[index]}, infos)

    def _step(self, index: int, decoded: dict[str, Any], step: Step) -> None:
        env, movers = self._envs[index], self._live[index]
        answer = env.step({agent: self._team.pick(decoded, index, agent) for agent in movers})
        raw, rewards, terminated, truncated, infos = _by_agent(answer, "step")
        live, cut_off = [], []
        for agent in raw:
            if conform.flag(terminated.get(agent), "flag `terminated`"):
                continue
            if conform.flag(truncated.get(agent), "flag `truncated`"):
                cut_off += [agent] if agent in movers else []
            elif agent in env.agents:
                live.append(agent)
        present = live + cut_off
        self._pay(step, index, rewards)
        self._log(step, index, infos)
        for agent in movers:
            self._set(step.acted, index, agent, True)
            self._set(step.discount, index, agent, agent in present)
        self._see(index, step.observed, {agent: raw[agent] for agent in present}, infos)
        self._live[index] = live
        step.last[index] = not live


def _by_agent(answer: Any, method: str) -> list[Mapping[Any, Any]]:
    parts = zip(conform.answer(answer, method), conform.ANSWERS[method], strict=True)
    return [
        part if type(part) is dict else conform.mapping(part, f"{n}, by agent,")
        for part, n in parts
    ]
