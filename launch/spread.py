"""simple_spread (Lowe et al. 2017) as a batched team: NumPy steps all environments at once.

Three agents must cover three landmarks without colliding. The observations, rewards and physics are
those of `mpe2.simple_spread_v3`, which steps one environment at a time. `make run` trains on this.
"""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

_AGENTS, _EPISODE_STEPS = 3, 25
_SECONDS, _DAMPING, _DIAMETER = 0.1, 0.25, 0.3
_CONTACT_FORCE, _CONTACT_MARGIN = 100.0, 1e-3
_PUSHES = 5.0 * np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])
_OTHERS = np.array([[1, 2], [0, 2], [0, 1]])


class Spread(VectorEnv):
    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def __init__(self, num_envs: int = 1) -> None:
        self.num_envs = num_envs
        self.single_observation_space = spaces.Tuple([spaces.Box(-np.inf, np.inf, (18,))] * _AGENTS)
        self.single_action_space = spaces.Tuple([spaces.Discrete(len(_PUSHES))] * _AGENTS)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.positions, self.landmarks = self.np_random.uniform(
            -1, 1, (2, self.num_envs, _AGENTS, 2)
        )
        self._velocities, self._steps = np.zeros_like(self.positions), 0
        return self._observe(), {}

    def step(self, actions: Any) -> Any:
        offsets = self._to_others()
        distances = np.linalg.norm(offsets, axis=-1, keepdims=True)
        overlaps = _CONTACT_MARGIN * np.logaddexp(0, (_DIAMETER - distances) / _CONTACT_MARGIN)
        forces = _PUSHES[np.stack(actions, axis=1)]
        forces -= np.sum(_CONTACT_FORCE * overlaps * offsets / distances, axis=2)
        self.positions = self.positions + _SECONDS * self._velocities
        self._velocities = (1 - _DAMPING) * self._velocities + _SECONDS * forces
        self._steps += 1

        gaps = np.linalg.norm(self._to_landmarks(), axis=-1).min(axis=1).sum(axis=1, keepdims=True)
        collisions = np.sum(np.linalg.norm(self._to_others(), axis=-1) < _DIAMETER, axis=2)
        observation, info = self._observe(), {}
        is_over = np.full(self.num_envs, self._steps == _EPISODE_STEPS)
        if is_over.all():
            final = np.fromiter(zip(*observation, strict=True), object)
            info = {"final_obs": final, "_final_obs": is_over}
            observation, _ = self.reset()
        return observation, -(gaps + collisions) / 2, np.zeros_like(is_over), is_over, info

    def _to_others(self) -> np.ndarray:
        return self.positions[:, _OTHERS] - self.positions[:, :, None]

    def _to_landmarks(self) -> np.ndarray:
        return self.landmarks[:, None] - self.positions[:, :, None]

    def _observe(self) -> tuple[np.ndarray, ...]:
        silence = np.zeros((self.num_envs, _AGENTS, 4))  # These agents send no messages.
        parts = self._velocities, self.positions, self._to_landmarks(), self._to_others(), silence
        flat = [part.reshape(self.num_envs, _AGENTS, -1) for part in parts]
        return tuple(np.concatenate(flat, axis=-1, dtype=np.float32).swapaxes(0, 1))
