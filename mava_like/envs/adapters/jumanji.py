"""Jumanji's environments. One with `num_agents` and an action for each is a team."""

import inspect
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from mava_like.batch import Array, Nest
from mava_like.envs.adapters.traceable import TraceableAdapter, without_auto_reset
from mava_like.envs.functional import FunctionalEnv, Outcome, View, box
from mava_like.envs.spaces import MASK_KEY
from mava_like.envs.team import SINGLE_AGENT


class _FromJumanji(FunctionalEnv):
    """An observation becomes a dict of its fields. An agent gets its row of those that have one each."""

    def __init__(self, env: Any) -> None:
        self._env = env = without_auto_reset(env, "_env")
        specs = env.observation_spec, env.action_spec
        self._observation_spec, self._action = (x() if callable(x) else x for x in specs)
        count = getattr(env, "num_agents", None)
        self.is_team = self._action.shape[:1] == (count,)
        if self.is_team:
            self.agents = tuple(f"agent_{index}" for index in range(self._action.shape[0]))
        # A mask may say which combinations of an action's parts are legal. Then each is one choice.
        mask = getattr(self._observation_spec, MASK_KEY, None)
        sizes = tuple(np.ravel(getattr(self._action, "num_values", ())).tolist())
        is_joint = not self.is_team and len(sizes) > 1 and getattr(mask, "shape", None) == sizes
        self._joint_sizes = sizes if is_joint else None

    def action_space(self, agent: str) -> Any:
        spec, own = self._action, self.agents.index(agent) if self.is_team else ...
        if self._joint_sizes:
            return spaces.Discrete(int(np.prod(self._joint_sizes)))
        bounds = getattr(spec, "minimum", -np.inf), getattr(spec, "maximum", np.inf)
        low, high = (np.broadcast_to(np.asarray(bound), spec.shape)[own] for bound in bounds)
        if np.dtype(spec.dtype).kind == "f":
            return box(low, high, np.shape(low), np.float32)
        if np.ndim(low):
            return spaces.MultiDiscrete(high.astype(int) - low + 1, start=low.astype(int))
        return spaces.Discrete(int(high) - int(low) + 1, start=int(low))

    def reset(self, key: Array) -> tuple[Nest, View]:
        state, timestep = self._env.reset(key)
        return state, self._view(timestep.observation)

    def step(self, key: Array, state: Nest, actions: dict[str, Nest], steps: Array) -> Any:
        state, timestep = self._env.step(state, self.join_actions(actions))
        # Many tasks give a discount of 0 at their time limit too.
        at_limit = timestep.last() & (
            steps >= (getattr(self._env, "time_limit", None) or 2**31 - 1)
        )
        ended = timestep.discount == 0
        terminated = ended & ~(at_limit & jnp.all(ended))
        outcome = Outcome(
            timestep.reward, terminated, timestep.last(), getattr(timestep, "extras", None)
        )
        return state, self._view(timestep.observation), outcome

    def join_actions(self, actions: Mapping[str, Any]) -> Array:
        action = (
            jnp.stack([actions[a] for a in self.agents]) if self.is_team else actions[SINGLE_AGENT]
        )
        if self._joint_sizes:
            action = jnp.stack(jnp.unravel_index(action, self._joint_sizes))
        return jnp.asarray(action, self._action.dtype)

    def split(self, observation: Any) -> dict[str, Any]:
        fields = _as_dicts(observation)
        if not self.is_team:
            return {SINGLE_AGENT: self._with_usable_mask(fields, SINGLE_AGENT)}

        def own(index: int) -> Nest:
            return jax.tree.map(lambda x: x[index] if self._has_rows(x) else x, fields)

        return {a: self._with_usable_mask(own(i), a) for i, a in enumerate(self.agents)}

    def join(self, by_agent: Mapping[str, Any]) -> Any:
        if not self.is_team:
            return by_agent[SINGLE_AGENT]
        stacked = jax.tree.map(lambda *each: np.stack(each), *(by_agent[a] for a in self.agents))
        if not isinstance(stacked, dict):
            return stacked
        whole = _as_dicts(jax.eval_shape(self._observation_spec.generate_value))
        if "mask" in stacked and "mask" not in whole:
            stacked[MASK_KEY] = stacked.pop("mask")
        return jax.tree.map(lambda x, spec: x if self._has_rows(spec) else x[0], stacked, whole)

    def _view(self, observation: Any) -> View:
        return View(self.split(observation), {})

    def _has_rows(self, leaf: Any) -> bool:
        return np.shape(leaf)[:1] == (len(self.agents),)

    def _with_usable_mask(self, fields: Nest, agent: str) -> Nest:
        """A mask that does not have an entry for each choice is only observed."""
        if not isinstance(fields, dict) or MASK_KEY not in fields:
            return fields
        space = self.action_space(agent)
        choices = np.sum(getattr(space, "nvec", getattr(space, "n", 0)))
        if np.size(fields[MASK_KEY]) == choices:
            return fields | {MASK_KEY: fields[MASK_KEY].reshape(-1)}
        return {"mask" if name == MASK_KEY else name: x for name, x in fields.items()}


class JumanjiAdapter(TraceableAdapter):
    """One agent or a team in a `jumanji.Environment`."""

    api, wrapper = "Jumanji", _FromJumanji

    @staticmethod
    def recognises(env: Any) -> bool:
        """Unlike dm_env's, its `reset` needs a key."""
        if "observation_spec" not in dir(env):
            return False
        parameters = inspect.signature(env.reset).parameters.values()
        return any(p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters)

    def split(self, observation: Any) -> dict[Any, Any]:
        return self.make().split(observation)

    def split_info(self, info: Any) -> dict[Any, Any]:
        return {}

    def join(self, by_agent: Mapping[Any, Any]) -> Any:
        return self.make().join(by_agent)

    def join_actions(self, by_agent: Mapping[Any, Any], observation: Any = None) -> Any:
        return self.make().join_actions(by_agent)


def _as_dicts(value: Any) -> Nest:
    """Named tuples and dataclasses can be neither a space nor the input of an export."""
    names = getattr(value, "_fields", None) or getattr(value, "__dataclass_fields__", None)
    if names:
        return {name: _as_dicts(getattr(value, name)) for name in names}
    return (
        {k: _as_dicts(part) for k, part in value.items()} if isinstance(value, Mapping) else value
    )
