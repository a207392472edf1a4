"""Plain Gymnasium environments, as copies in a vector environment."""

from typing import Any

from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space, iterate

from mava_like.envs import conform
from mava_like.envs.adapters.base import Adapter, Spaces
from mava_like.envs.adapters.global_state import has_state, state_of, state_space
from mava_like.envs.adapters.vector import COPIES_KEY, DISCOUNT_KEY, VectorBatch
from mava_like.envs.conform import Rows
from mava_like.envs.conventions import Conventions
from mava_like.envs.spaces import MASK_KEY


class PlainAdapter(Adapter):
    """One agent in a `gymnasium.Env`, or in anything with its spaces and methods."""

    api = "Gymnasium"

    @staticmethod
    def recognises(env: Any) -> bool:
        return hasattr(env, "observation_space") and hasattr(env, "action_space")

    @staticmethod
    def describe(env: Any, conventions: Conventions) -> Spaces:
        agents, _ = Adapter.describe(env, conventions)
        if conventions.ignore_single_agent_state or not has_state(env):
            return agents, None
        conform.seeded_reset(env, 0)
        return agents, state_space(env, conventions)

    def make_batch(self, num_envs: int, with_state: bool = False) -> VectorBatch:
        return VectorBatch(_Copies([self.make() for _ in range(num_envs)]), self, with_state)


class _Copies:
    """A vector environment that leaves its answers unstacked.

    Gymnasium's own would fail on a spare axis, or on an info whose entries differ between copies.
    """

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(self, envs: list[Any]) -> None:
        self.num_envs = len(envs)
        self._envs = envs
        self._actions = batch_space(envs[0].action_space, len(envs))

    def reset(self, seed: int) -> tuple[Rows, dict[str, Rows]]:
        self._ended = [False] * self.num_envs
        answers = [conform.checked_reset(env, seed + index) for index, env in enumerate(self._envs)]
        observations, infos = map(Rows, zip(*answers, strict=True))
        return observations, _entries_in_use(infos)

    def step(self, actions: Any) -> tuple[Any, ...]:
        answers = []
        for index, action in enumerate(iterate(self._actions, actions)):
            if self._ended[index]:
                observation, info = conform.checked_reset(self._envs[index], None)
                reward, terminated, truncated = 0.0, False, False
            else:
                answer = conform.answer(self._envs[index].step(action), "step")
                observation, reward, terminated, truncated, info = answer
                terminated = conform.flag(terminated, "flag `terminated`")
                truncated = conform.flag(truncated, "flag `truncated`")
            self._ended[index] = terminated or truncated
            answers.append((observation, reward, terminated, truncated, info))
        *columns, infos = map(Rows, zip(*answers, strict=True))
        return *columns, _entries_in_use(infos)

    def state(self) -> Rows:
        return Rows(map(state_of, self._envs))

    def close(self) -> None:
        for env in self._envs:
            conform.close(env)


def _entries_in_use(infos: Rows) -> dict[str, Rows]:
    if not any(infos):
        return {}
    dicts = [conform.mapping(info, "info") for info in infos]
    columns = {key: Rows(info.get(key) for info in dicts) for key in (MASK_KEY, DISCOUNT_KEY)}
    given = {key: rows for key, rows in columns.items() if any(x is not None for x in rows)}
    return given | {COPIES_KEY: infos}
