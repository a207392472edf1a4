"""Gymnasium vector environments, in each auto-reset mode. Plain ones are wrapped in one."""

import contextlib
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from mava_like.batch import Action
from mava_like.envs import conform
from mava_like.envs.adapters import autoreset
from mava_like.envs.adapters.base import Adapter, Spaces
from mava_like.envs.adapters.vector_answers import observe, read_step, row
from mava_like.envs.spaces import MASK_KEY
from mava_like.envs.step import Step, TeamObservation
from mava_like.envs.team import SINGLE_AGENT, AgentSpaces, Team
from mava_like.errors import EnvironmentFault

# An entry of `info` that scales the value of all that follows a step, as dm_env's discount does.
DISCOUNT_KEY = "mava_like/discount"
_ALL = slice(None)
_TRUSTED = "gymnasium.", "ale_py.", "mava_like."


class VectorAdapter(Adapter):
    """One agent in each copy of a `gymnasium.vector.VectorEnv`."""

    api = "Gymnasium, batched"

    @staticmethod
    def recognises(env: Any) -> bool:
        return isinstance(env, VectorEnv) or hasattr(env, "single_observation_space")

    @staticmethod
    def describe(env: Any, first_format: int) -> Spaces:
        both = env.single_observation_space, env.single_action_space
        return {SINGLE_AGENT: AgentSpaces(*both)}, None

    def make_batch(self, num_envs: int, with_state: bool = False) -> "VectorBatch":
        return VectorBatch(self.make(num_envs=num_envs), self.team)

    def verify(self, seconds: float) -> list[str]:
        with contextlib.closing(self.make(num_envs=1)) as env:
            if type(getattr(env, "unwrapped", env)).__module__.startswith(_TRUSTED):
                return []
        return autoreset.verify(self.make, self.team, seconds)


class VectorBatch:
    """The `EnvBatch` of a vector environment."""

    def __init__(self, env: Any, team: Team) -> None:
        self.num_envs = env.num_envs
        self._env = env
        self._team = team
        (self._group,) = team.spec.groups
        self._declared = autoreset.declared_mode(env)
        self._mode = self._declared or AutoresetMode.NEXT_STEP
        self._resetting = np.zeros(self.num_envs, bool)

    def reset(self, seed: int) -> TeamObservation:
        self._resetting = np.zeros(self.num_envs, bool)
        return observe(
            self._team,
            self.num_envs,
            *conform.answer(conform.seeded_reset(self._env, seed), "reset"),
        )

    def step(self, actions: dict[str, Action]) -> Step:
        raw_actions = self._team.pick(self._team.decode(actions), _ALL, SINGLE_AGENT)
        raw, reward, terminated, truncated, info = read_step(self._env, raw_actions)
        valid = ~self._resetting
        if self._declared is None and np.any(~valid & ((reward != 0) | terminated | truncated)):
            raise autoreset.undeclared("it paid or ended in the step after an episode's last")
        last = (terminated | truncated) & valid
        observed, first, final = observe(self._team, self.num_envs, raw, info), last, None
        if self._mode is AutoresetMode.NEXT_STEP:
            first, self._resetting = self._resetting, last
        elif last.any() and self._mode is AutoresetMode.SAME_STEP:
            final = self._final_observations(info, last, terminated)
        elif last.any():
            final, observed = observed, self._reset_some(last, observed)
        alive = valid & ~terminated
        (final or observed).observation[self._group].present[last & ~alive] = False
        factor = alive.astype(np.float32)
        if DISCOUNT_KEY in info:
            factor *= [1 if each is None else each for each in info[DISCOUNT_KEY]]
        outcome = np.where(valid, reward, 0).astype(np.float32), factor, valid
        rewards, discount, acted = ({self._group: each[:, None]} for each in outcome)
        return Step(observed, first, rewards, discount, acted, valid, last, final)

    def close(self) -> None:
        self._env.close()

    def _reset_some(self, last: np.ndarray, before: TeamObservation) -> TeamObservation:
        answer = self._env.reset(options={"reset_mask": last.copy()})
        observed = observe(self._team, self.num_envs, *conform.answer(answer, "reset"))
        old, new = before.observation[self._group], observed.observation[self._group]
        if not np.array_equal(old.features[~last], new.features[~last], equal_nan=True):
            raise EnvironmentFault(
                "The vector environment declares that it does not reset by itself, so reset() must "
                "change only the copies in options['reset_mask']. It changed others."
            )
        new.legal[~last] = old.legal[~last]  # The info speaks only of those that were reset.
        return observed

    def _final_observations(self, info: Any, last: np.ndarray, terminated: Any) -> TeamObservation:
        final = self._team.blank(self.num_envs, with_state=False)
        key = next((key for key in autoreset.FINAL_KEYS if key in info), None)
        final_info = info.get("final_info")
        masks = final_info.get(MASK_KEY) if isinstance(final_info, dict) else None
        if key is None and np.any(last & ~terminated):
            raise EnvironmentFault(
                "The vector environment resets within an episode's last step, so at a time limit it "
                f"must put the last observations in info['final_obs']. Its info has {list(info)}."
            )
        # Nothing bootstraps from a termination, so there the observation may be missing.
        for env in np.flatnonzero(last) if key else ():
            env_info = {MASK_KEY: None if masks is None else row(masks, env)}
            self._team.write(
                final, slice(env, env + 1), SINGLE_AGENT, row(info[key], env), env_info
            )
        return final
