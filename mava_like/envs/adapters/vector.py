"""Gymnasium vector environments, in each auto-reset mode. Plain ones are wrapped in one."""

import collections
import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import tree
from gymnasium.vector import AutoresetMode, VectorEnv

from mava_like.batch import Action
from mava_like.envs import conform
from mava_like.envs.adapters import autoreset
from mava_like.envs.adapters.base import Adapter, Spaces
from mava_like.envs.adapters.global_state import batched_state_space, has_state, state_of
from mava_like.envs.adapters.vector_answers import encode, observe, of_each_agent, read_step, row
from mava_like.envs.conventions import Conventions
from mava_like.envs.curriculum import ScheduledVectorEnv, Uniform
from mava_like.envs.random_play import random_steps
from mava_like.envs.spaces import MASK_KEY
from mava_like.envs.step import Step, TeamObservation, agent_flags
from mava_like.envs.team import SINGLE_AGENT, AgentSpaces
from mava_like.errors import EnvironmentFault, UsageError, listing, users_line
from mava_like.schedules import Schedule

# An entry of `info` that scales the value of all that follows a step, as dm_env's discount does.
DISCOUNT_KEY = "mava_like/discount"
COPIES_KEY = "mava_like/copies"  # Holds each copy's own info, where they are not stacked.
_PROBE_SECONDS, _PROBE_STEPS = 0.5, 200
_TRUSTED = "gymnasium.", "ale_py.", "mava_like."


class VectorAdapter(Adapter):
    """One agent in each copy of a `gymnasium.vector.VectorEnv`."""

    api, scheduled = "Gymnasium, batched", ScheduledVectorEnv

    @staticmethod
    def recognises(env: Any) -> bool:
        return isinstance(env, VectorEnv) or hasattr(env, "single_observation_space")

    @staticmethod
    def describe(env: Any, conventions: Conventions) -> Spaces:
        both = env.single_observation_space, env.single_action_space
        if conventions.ignore_single_agent_state or not has_state(env):
            return {SINGLE_AGENT: AgentSpaces(*both)}, None
        conform.seeded_reset(env, 0)
        return {SINGLE_AGENT: AgentSpaces(*both)}, batched_state_space(env)

    def make_batch(self, num_envs: int, with_state: bool = False) -> "VectorBatch":
        return VectorBatch(self.make(num_envs=num_envs), self, with_state)

    def following(self, schedules: Mapping[str, Schedule | Uniform]) -> Adapter:
        """Tries two numbers of copies, since an array may fit one of them by chance."""
        adapter = super().following(schedules)
        drawn = [name for name, each in schedules.items() if isinstance(each, Uniform)]
        try:
            for copies in (3, 5) if drawn else ():
                collections.deque(random_steps(adapter, copies, _PROBE_SECONDS, _PROBE_STEPS), 0)
        except Exception as error:
            raise UsageError(
                f"--env_schedule: to draw {drawn} for each episode, a batched environment must work "
                f"with a value for each copy.{users_line(error)} {type(error).__name__}: {error}"
            ) from error
        return adapter

    def verify(self, seconds: float) -> list[str]:
        with contextlib.closing(self.make(num_envs=1)) as env:
            if type(getattr(env, "unwrapped", env)).__module__.startswith(_TRUSTED):
                return []
        return autoreset.verify(self.make, self.team, seconds)


class VectorBatch:
    """The `EnvBatch` of a vector environment, with one agent or a team in each copy."""

    def __init__(self, env: Any, adapter: Adapter, with_state: bool = False) -> None:
        team = adapter.team
        self.num_envs, self.infos = env.num_envs, adapter.info_reader()
        self._env, self._team = env, team
        self._state_codec = team.state if with_state else None
        self._declared = autoreset.declared_mode(env)
        self._mode = self._declared or AutoresetMode.NEXT_STEP
        self._alive = np.ones((self.num_envs, len(team.agent_spaces)), bool)

    def reset(self, seed: int) -> TeamObservation:
        self._alive = np.ones_like(self._alive)
        return self._observe(*conform.checked_reset(self._env, seed))

    def step(self, actions: dict[str, Action]) -> Step:
        if self._alive.shape[1] > 1 and np.any(
            self._alive.any(axis=1, keepdims=True) & ~self._alive
        ):
            actions = self._team.with_allowed(actions, self._allowed(), self._alive, np)
        raw, reward, terminated, truncated, info = read_step(self._env, self._team, actions)
        acted, valid = self._alive, self._alive.any(axis=1)
        if self._declared is None and np.any(((reward != 0) | terminated | truncated)[~valid]):
            raise autoreset.undeclared("it paid or ended in the step after an episode's last")
        present, alive = agent_flags(acted, terminated, truncated)
        last, final = valid & ~alive.any(axis=1), None
        first = ~valid if self._mode is AutoresetMode.NEXT_STEP else last
        self._alive, shown = alive | first[:, None], present | first[:, None]
        if self._mode is AutoresetMode.NEXT_STEP or not last.any():
            observed = self._observe(raw, info, shown)
        elif self._mode is AutoresetMode.SAME_STEP:
            observed, final = self._observe(raw, info, shown), self._final(info, last, present)
        else:
            final = self._observe(raw, info, present)
            observed = self._reset_some(last, final, shown)
        factor = present.astype(np.float32)
        if DISCOUNT_KEY in info:
            factor[:, 0] *= [1 if each is None else each for each in info[DISCOUNT_KEY]]
        outcome = np.where(valid[:, None], reward, 0).astype(np.float32, copy=False), factor, acted
        rewards, discount, by_group = map(self._team.by_group, outcome)
        logged = self._logged(info, last) if self.infos else None
        return Step(observed, first, rewards, discount, by_group, valid, last, final, info=logged)

    def raw(self, index: int, agent: Any) -> tuple[Any, Any]:
        agents, own, info = list(self._team.agent_spaces), self._raw, None
        if agent != SINGLE_AGENT:
            own = of_each_agent(own, self.num_envs, len(agents), "observation")[agents.index(agent)]
        elif COPIES_KEY in self._info:
            info = self._info[COPIES_KEY][index]
        if isinstance(own, conform.Rows):
            return own[index], info
        return tree.map_structure(lambda leaf: leaf[index], own), info

    def close(self) -> None:
        self._env.close()

    def _allowed(self) -> dict[str, np.ndarray]:
        encoded = encode(self._team, self.num_envs, self._raw, self._info)
        return self._team.first_allowed({agent: x[1] for agent, x in encoded.items()}, np)

    def _logged(self, info: Any, last: np.ndarray) -> np.ndarray:
        values = self.infos.read(info.get(COPIES_KEY, info), self.num_envs)
        if (final := info.get("final_info")) is None:
            return values
        ended = self.infos.read(
            final if isinstance(final, dict) else conform.Rows(final), len(last)
        )
        return np.where(last[:, None, None] & ~np.isnan(ended), ended, values)

    def _observe(self, raw: Any, info: Any, present: Any = None) -> TeamObservation:
        self._raw, self._info = raw, info
        observed = observe(self._team, self.num_envs, raw, info, present)
        if self._state_codec is None:
            return observed
        state = self._state_codec.encode(state_of(self._env), self.num_envs)
        return observed._replace(state=state.copy())

    def _reset_some(self, last: np.ndarray, before: TeamObservation, shown: Any) -> TeamObservation:
        answer = conform.answer(self._env.reset(options={"reset_mask": last.copy()}), "reset")
        observed = self._observe(answer[0], answer[1], shown)
        for name, old in before.observation.items():
            new = observed.observation[name]
            if not np.array_equal(old.features[~last], new.features[~last], equal_nan=True):
                raise EnvironmentFault(
                    "The vector environment declares that it does not reset by itself, so reset() "
                    "must change only the copies in options['reset_mask']. It changed others."
                )
            new.legal[~last] = old.legal[~last]  # The info speaks only of those that were reset.
        return observed

    def _final(self, info: Any, last: np.ndarray, present: np.ndarray) -> TeamObservation:
        """Nothing bootstraps from a termination, so there the last observation may be missing."""
        team, is_cut_off = self._team, present[last].any()
        key = next((key for key in autoreset.FINAL_KEYS if key in info), None)
        if is_cut_off and (key is None or (self._state_codec and "final_state" not in info)):
            missing = "final_state" if key else "final_obs"
            raise EnvironmentFault(
                "The vector environment resets within an episode's last step, so at a time limit it "
                f"must put what ended in info['{missing}']. Its info has {listing(info) or 'nothing'}."
            )
        final = team.blank(self.num_envs, self._state_codec is not None)
        if self._state_codec and is_cut_off:
            final.state[last] = self._state_codec.encode(info["final_state"], self.num_envs)[last]
        if key is None:
            return final
        raw, final_info, rows = info[key], info.get("final_info"), np.flatnonzero(last)
        masks = final_info.get(MASK_KEY) if isinstance(final_info, dict) else None
        if getattr(raw, "dtype", None) != np.object_ and not isinstance(raw, list):
            stacked = observe(team, self.num_envs, raw, {MASK_KEY: masks}, present)
            return final._replace(observation=stacked.observation)
        # Gymnasium's own form has an entry for each copy, and None for those that go on.
        masks = None if masks is None else conform.Rows(row(masks, env) for env in rows)
        raws = conform.Rows(raw[env] for env in rows)
        ended = observe(team, len(rows), raws, {MASK_KEY: masks}, present[rows]).observation
        for into, values in zip(tree.flatten(final.observation), tree.flatten(ended), strict=True):
            into[rows] = values
        return final
