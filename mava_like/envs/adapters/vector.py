"""Gymnasium vector environments, in each auto-reset mode. Plain ones are wrapped in one."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from mava_like.batch import Action
from mava_like.envs.adapters.base import Adapter, Spaces
from mava_like.envs.spaces import MASK_KEY
from mava_like.envs.step import Step, TeamObservation
from mava_like.envs.team import SINGLE_AGENT, AgentSpaces, Team

_ALL = slice(None)


class VectorAdapter(Adapter):
    """One agent in each copy of a `gymnasium.vector.VectorEnv`."""

    api = "Gymnasium, batched"

    @staticmethod
    def recognises(env: Any) -> bool:
        return isinstance(env, VectorEnv)

    @staticmethod
    def describe(env: Any) -> Spaces:
        both = env.single_observation_space, env.single_action_space
        return {SINGLE_AGENT: AgentSpaces(*both)}, None

    def make_batch(self, num_envs: int, with_state: bool = False) -> "VectorBatch":
        return VectorBatch(self.make(num_envs=num_envs), self.team)


class VectorBatch:
    """The `EnvBatch` of a vector environment."""

    def __init__(self, env: VectorEnv, team: Team) -> None:
        self.num_envs = env.num_envs
        self._env = env
        self._team = team
        (self._group,) = team.spec.groups
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._resetting = np.zeros(self.num_envs, bool)

    def reset(self, seed: int) -> TeamObservation:
        self._resetting = np.zeros(self.num_envs, bool)
        return self._see(*self._env.reset(seed=seed))

    def step(self, actions: dict[str, Action]) -> Step:
        raw_actions = self._team.pick(self._team.decode(actions), _ALL, SINGLE_AGENT)
        raw, reward, terminated, truncated, info = self._env.step(raw_actions)
        valid = ~self._resetting
        last = np.logical_or(terminated, truncated) & valid
        observed, first, final = self._see(raw, info), last, None
        if self._mode is AutoresetMode.NEXT_STEP:
            first, self._resetting = self._resetting, last
        elif last.any() and self._mode is AutoresetMode.SAME_STEP:
            final = self._final_observations(info, last)
        elif last.any():
            final = observed
            observed = self._see(*self._env.reset(options={"reset_mask": last.copy()}))
            # The reset's info speaks only of the environments that were reset.
            legal = final.observation[self._group].legal
            observed.observation[self._group].legal[~last] = legal[~last]
        alive = valid & ~np.asarray(terminated, bool)
        (final or observed).observation[self._group].present[last & ~alive] = False
        outcome = np.where(valid, reward, 0).astype(np.float32), alive.astype(np.float32), valid
        reward, discount, acted = ({self._group: each[:, None]} for each in outcome)
        return Step(observed, first, reward, discount, acted, valid, last, final)

    def close(self) -> None:
        self._env.close()

    def _see(self, raw: Any, info: dict[str, Any]) -> TeamObservation:
        observed = self._team.blank(self.num_envs, with_state=False)
        masks = info.get(MASK_KEY)
        given = info.get(f"_{MASK_KEY}", True)
        in_parts = isinstance(masks, dict) or getattr(masks, "dtype", None) == np.object_
        if masks is None or (np.all(given) and not in_parts):
            self._team.write(observed, _ALL, SINGLE_AGENT, raw, info)
            return observed
        # Gymnasium did not stack the masks into one array, or only some environments gave one.
        self._team.write(observed, _ALL, SINGLE_AGENT, raw, None)
        codec, legal = self._team.actions[self._group], observed.observation[self._group].legal
        for env in np.flatnonzero(np.broadcast_to(given, self.num_envs)):
            legal[env] = codec.read_mask(_mask_of(masks, env), 1)
        return observed

    def _final_observations(self, info: dict[str, Any], last: np.ndarray) -> TeamObservation:
        final = self._team.blank(self.num_envs, with_state=False)
        masks = info.get("final_info", {}).get(MASK_KEY)
        for env in np.flatnonzero(last):
            env_info = None if masks is None else {MASK_KEY: _mask_of(masks, env)}
            raw = info["final_obs"][env]
            self._team.write(final, slice(env, env + 1), SINGLE_AGENT, raw, env_info)
        return final


def _mask_of(masks: Any, env: int) -> Any:
    """Beside each entry of a dict, Gymnasium puts one that says which environments gave it."""
    if not isinstance(masks, dict):
        return masks[env]
    flags = {f"_{key}" for key in masks}
    return {key: _mask_of(part, env) for key, part in masks.items() if key not in flags}
