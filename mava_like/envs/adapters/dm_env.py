"""dm_env environments, as Gymnasium environments."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
import tree
from gymnasium import spaces

from mava_like.envs import conform
from mava_like.envs.adapters.base import Spaces
from mava_like.envs.adapters.plain import PlainAdapter
from mava_like.envs.adapters.vector import DISCOUNT_KEY
from mava_like.envs.conventions import Conventions
from mava_like.envs.team import SINGLE_AGENT, AgentSpaces
from mava_like.errors import EnvironmentFault

# An integer action with more values than this is treated as a continuous one, and rounded.
_MAX_CHOICES = 1024


class _FromDmEnv(gymnasium.Env):
    def __init__(self, env: Any) -> None:
        self.env, self._action_spec = env, env.action_spec()
        self.observation_space = _space(env.observation_spec(), _observation_leaf)
        self.action_space = _space(self._action_spec, _action_leaf)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        # dm_env has no seeding of its own. This is where dm_control keeps its generator.
        generator = getattr(getattr(self.env, "task", None), "random", None)
        if seed is not None and isinstance(generator, np.random.RandomState):
            generator.seed(seed)
        return self.env.reset().observation, {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        timestep = self.env.step(_as_specified(self._action_spec, action))
        reward = 0.0 if timestep.reward is None else timestep.reward
        given = timestep.discount
        discount = 1.0 if given is None else conform.number(given, "discount")
        if not 0 <= discount <= 1:
            raise EnvironmentFault(f"The discount is {discount}, but it must lie from 0 to 1.")
        is_last, info = bool(timestep.last()), {} if discount == 1 else {DISCOUNT_KEY: discount}
        terminated, truncated = is_last and not discount, is_last and discount > 0
        return timestep.observation, reward, terminated, truncated, info

    def render(self) -> Any:
        physics = getattr(self.env, "physics", None)
        return physics.render(camera_id=0) if physics else None

    def close(self) -> None:
        self.env.close()


class DmEnvAdapter(PlainAdapter):
    """One agent in a `dm_env.Environment`."""

    api, wrapper = "dm_env", _FromDmEnv

    @staticmethod
    def recognises(env: Any) -> bool:
        return hasattr(env, "observation_spec")

    @staticmethod
    def describe(env: Any, conventions: Conventions) -> Spaces:
        if not conventions.literal_dm_env_specs:
            return PlainAdapter.describe(env, conventions)
        specs = env.env.observation_spec(), env.env.action_spec()
        return {SINGLE_AGENT: AgentSpaces(*(_space(spec, _leaf) for spec in specs))}, None


def _space(spec: Any, leaf: Callable[[Any], spaces.Space[Any]]) -> spaces.Space[Any]:
    if isinstance(spec, Mapping):
        return spaces.Dict({key: _space(part, leaf) for key, part in spec.items()})
    if isinstance(spec, tuple | list):
        return spaces.Tuple([_space(part, leaf) for part in spec])
    return leaf(spec)


def _leaf(spec: Any) -> spaces.Space[Any]:
    if hasattr(spec, "num_values"):
        return spaces.Discrete(spec.num_values)
    if hasattr(spec, "minimum"):
        low, high = (np.broadcast_to(bound, spec.shape) for bound in (spec.minimum, spec.maximum))
        return spaces.Box(low, high, spec.shape, spec.dtype)
    return spaces.Box(-np.inf, np.inf, spec.shape, np.float64)


def _observation_leaf(spec: Any) -> spaces.Space[Any]:
    is_pixels = spec.dtype == np.uint8 and len(spec.shape) > 1 and not hasattr(spec, "minimum")
    return spaces.Box(0, 255, spec.shape, np.uint8) if is_pixels else _leaf(spec)


def _action_leaf(spec: Any) -> spaces.Space[Any]:
    space = _leaf(spec)
    if isinstance(space, spaces.Box) and spec.dtype.kind in "biu" and hasattr(spec, "minimum"):
        sizes, low = space.high.astype(float) - space.low + 1, space.low.astype(int)
        if sizes.max() <= _MAX_CHOICES:
            if spec.shape:
                return spaces.MultiDiscrete(sizes.astype(int), start=low)
            return spaces.Discrete(int(sizes), start=int(low))
    return space


def _as_specified(spec: Any, action: Any) -> Any:
    """An environment may validate an action against its spec, types included."""
    pairs = zip(tree.flatten(spec), tree.flatten(action), strict=True)
    return tree.unflatten_as(spec, [np.asarray(x, leaf.dtype)[()] for leaf, x in pairs])
