"""Gymnasium vector environments, in each auto-reset mode. Plain ones are wrapped in one."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from mava_like.batch import Action
from mava_like.envs.spaces import MASK_KEY
from mava_like.envs.team import SINGLE_AGENT, Step, Team
from mava_like.replay.layout import Seen

_ALL = slice(None)


class VectorBatch:
    def __init__(self, env: VectorEnv, team: Team) -> None:
        self.num_envs = env.num_envs
        self._env = env
        self._team = team
        (self._group,) = team.spec.groups
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._resetting = np.zeros(self.num_envs, bool)

    def reset(self, seed: int) -> Seen:
        self._resetting = np.zeros(self.num_envs, bool)
        return self._see(*self._env.reset(seed=seed))

    def step(self, actions: dict[str, Action]) -> Step:
        raw_actions = self._team.pick(self._team.decode(actions), _ALL, SINGLE_AGENT)
        raw, reward, terminated, truncated, info = self._env.step(raw_actions)
        valid = ~self._resetting
        last = np.logical_or(terminated, truncated) & valid
        seen, first, final = self._see(raw, info), last, None
        if self._mode is AutoresetMode.NEXT_STEP:
            first, self._resetting = self._resetting, last
        elif last.any() and self._mode is AutoresetMode.SAME_STEP:
            final = self._final_observations(info, last)
        elif last.any():
            final, seen = seen, self._see(*self._env.reset(options={"reset_mask": last.copy()}))
            # The reset's info speaks only of the environments that were reset.
            seen.observation[self._group].legal[~last] = final.observation[self._group].legal[~last]
        alive = valid & ~np.asarray(terminated, bool)
        (final or seen).observation[self._group].present[last & ~alive] = False
        return Step(
            seen,
            first,
            {self._group: np.where(valid, reward, 0).astype(np.float32)[:, None]},
            {self._group: alive.astype(np.float32)[:, None]},
            {self._group: valid[:, None]},
            valid,
            last,
            final,
        )

    def close(self) -> None:
        self._env.close()

    def _see(self, raw: Any, info: dict[str, Any]) -> Seen:
        seen = self._team.blank(self.num_envs, with_state=False)
        masks = info.get(MASK_KEY)
        given = info.get(f"_{MASK_KEY}", True)
        in_parts = isinstance(masks, dict) or getattr(masks, "dtype", None) == np.object_
        if masks is None or (np.all(given) and not in_parts):
            self._team.write(seen, _ALL, SINGLE_AGENT, raw, info)
            return seen
        # Gymnasium did not stack the masks into one array, or only some environments gave one.
        self._team.write(seen, _ALL, SINGLE_AGENT, raw, None)
        codec, legal = self._team.actions[self._group], seen.observation[self._group].legal
        for env in np.flatnonzero(np.broadcast_to(given, self.num_envs)):
            legal[env] = codec.read_mask(_mask_of(masks, env), 1)
        return seen

    def _final_observations(self, info: dict[str, Any], last: np.ndarray) -> Seen:
        final = self._team.blank(self.num_envs, with_state=False)
        masks = info.get("final_info", {}).get(MASK_KEY)
        for env in np.flatnonzero(last):
            env_info = None if masks is None else {MASK_KEY: _mask_of(masks, env)}
            self._team.write(
                final, slice(env, env + 1), SINGLE_AGENT, info["final_obs"][env], env_info
            )
        return final


def _mask_of(masks: Any, env: int) -> Any:
    """Beside each entry of a dict, Gymnasium puts one that says which environments gave it."""
    if not isinstance(masks, dict):
        return masks[env]
    flags = {f"_{key}" for key in masks}
    return {key: _mask_of(part, env) for key, part in masks.items() if key not in flags}
