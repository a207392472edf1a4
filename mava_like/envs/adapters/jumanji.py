"""Jumanji's environments. One with `num_agents` and an action for each is a team."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from mava_like.batch import Array, Nest
from mava_like.envs import conform, time_limits, wrappers
from mava_like.envs.adapters.traceable import TraceableAdapter
from mava_like.envs.conventions import Conventions
from mava_like.envs.functional import KEY, Actions, FunctionalEnv, Outcome, View
from mava_like.envs.painters import Painter
from mava_like.envs.spaces import MASK_KEY
from mava_like.envs.suites import jumanji as suite
from mava_like.envs.team import SINGLE_AGENT
from mava_like.envs.traced_spaces import box
from mava_like.errors import EnvironmentFault

_BY_CONVENTION = MASK_KEY, "agents_view"  # In Jumanji, these fields have a row for each agent.
_WHOLE = "observation"  # What `agent_fields` calls an observation that is one array.
_OWN = "own_"  # Before a field's name, it is an agent's row of a field that all see.


class _FromJumanji(FunctionalEnv):
    """An observation becomes a dict of its fields. In a team, an agent gets its row of some."""

    time_limit_names = (time_limits.JUMANJI,)

    def __init__(self, env: Any, conventions: Conventions) -> None:
        self._env = env
        specs = env.observation_spec, env.action_spec
        self._observation_spec, self._action = (x() if callable(x) else x for x in specs)
        count = getattr(env, "num_agents", None)
        self.is_team = self._action.shape[:1] == (count,)
        if self.is_team:
            self.agents = tuple(f"agent_{index}" for index in range(self._action.shape[0]))
            self._has_rows, self._also_own = self._fields_with_rows(conventions)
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

    def painter(self) -> Painter | None:
        return suite.painter(self._env)

    def reset(self, key: Array) -> tuple[Nest, View]:
        state, timestep = self._env.reset(key)
        return state, self._view(timestep.observation)

    def step(self, key: Array, state: Nest, actions: Actions) -> Any:
        state, timestep = self._env.step(state, self.join_actions(actions))
        discount, last = jnp.asarray(timestep.discount), timestep.last()
        # Within an episode, a discount of 0 for all only cuts the bootstrap.
        done = (discount == 0) & (last | discount.any())
        flags, extras = (done, last, last & discount.any()), getattr(timestep, "extras", None)
        outcome = Outcome(timestep.reward, *flags, extras, jnp.where(done, 1, discount))
        return state, self._view(timestep.observation), outcome

    def explained(
        self, outcome: Outcome, state: Nest, find_time_limit: Callable[[], Outcome]
    ) -> Outcome:
        """Many tasks give a discount of 0 at their time limit too."""
        return find_time_limit()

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
            if not isinstance(fields, dict):  # Such as an export's flags, which have a row each.
                return jax.tree.map(lambda x: x[index] if self._fits_team(x) else x, fields)
            seen = jax.tree.map(lambda x, rows: x[index] if rows else x, fields, self._has_rows)
            if not self._also_own:
                return seen
            return seen | {_OWN + name: fields[name][index] for name in self._also_own}

        return {a: self._with_usable_mask(own(i), a) for i, a in enumerate(self.agents)}

    def join(self, by_agent: Mapping[str, Any]) -> Any:
        if not self.is_team:
            return by_agent[SINGLE_AGENT]
        stacked = jax.tree.map(lambda *each: np.stack(each), *(by_agent[a] for a in self.agents))
        if not isinstance(stacked, dict):
            return stacked
        if "mask" in stacked and "mask" not in self._has_rows:
            stacked[MASK_KEY] = stacked.pop("mask")
        stacked = {name: stacked[name] for name in self._has_rows}
        return jax.tree.map(lambda x, rows: x if rows else x[0], stacked, self._has_rows)

    def named(self, observation: Any) -> Any:
        """A lone array that all agents see becomes a field, so that `split` does not cut it."""
        is_shared = self.is_team and isinstance(self._has_rows, dict)
        return {_WHOLE: observation} if is_shared and hasattr(observation, "shape") else observation

    def _view(self, observation: Any) -> View:
        return View(self.split(self.named(observation)), {})

    def _fits_team(self, array: Any) -> bool:
        return np.shape(array)[:1] == (len(self.agents),)

    def _fields_with_rows(self, conventions: Conventions) -> tuple[Nest, tuple[str, ...]]:
        """Returns a flag for each array of the observation, and the fields to give both ways.

        A first axis that is as long as the team proves nothing: a board may have that many rows.
        """
        shapes = _as_dicts(jax.eval_shape(self._env.reset, KEY)[1].observation)
        fits = jax.tree.map(self._fits_team, shapes)
        if conventions.guess_agent_fields or len(self.agents) == 1:
            return fits, ()
        by_name = fits if isinstance(fits, dict) else {_WHOLE: fits}
        candidates = [name for name, flags in by_name.items() if any(jax.tree.leaves(flags))]
        known = suite.team_fields(self._env)
        if (declared := getattr(self._env, "agent_fields", None)) is not None:
            declared = [declared] if isinstance(declared, str) else list(declared)
            for name in (name for name in declared if name not in candidates):
                raise EnvironmentFault(
                    f"`agent_fields` names '{name}', but the fields with a row for each of the "
                    f"{len(self.agents)} agents can only be among {candidates}."
                )
            known = suite.TeamFields(rows=(*declared, MASK_KEY), shared=tuple(candidates))
        else:
            known = known._replace(rows=(*known.rows, *_BY_CONVENTION))
        if unsure := [name for name in candidates if not any(name in each for each in known)]:
            raise EnvironmentFault(
                f"The observation's {unsure} may have a row for each of the {len(self.agents)} agents, "
                "or be what all of them see. Give the environment an attribute `agent_fields` that "
                f"lists the fields with a row for each agent, as agent_fields = {unsure}, or [] if "
                "all are shared."
            )
        flags = {n: jax.tree.map(lambda x, n=n: x and n in known.rows, by_name[n]) for n in by_name}
        both = tuple(name for name in known.both if name in candidates)
        is_lone = not isinstance(fits, dict) and flags[_WHOLE] == fits
        return fits if is_lone else flags, both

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
        return wrappers.offers(env, "observation_spec") and conform.reset_needs_key(env)

    def split(self, observation: Any) -> dict[Any, Any]:
        return self.make().split(observation)

    def unpack(self, observation: Any, info: Any) -> tuple[dict[Any, Any], dict[Any, Any]]:
        return super().unpack(self.make().named(observation), info)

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
