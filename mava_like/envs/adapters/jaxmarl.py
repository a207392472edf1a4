"""JaxMARL's environments."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from mava_like.batch import Array, Nest
from mava_like.envs import conform, time_limits, wrappers
from mava_like.envs.adapters.traceable import ByName, own_method
from mava_like.envs.conventions import Conventions
from mava_like.envs.functional import KEY, Actions, FunctionalEnv, Outcome, View, cut_at
from mava_like.envs.painters import Painter
from mava_like.envs.states import part_with
from mava_like.envs.suites import jaxmarl as suite
from mava_like.envs.traced_spaces import action_space_of, from_gymnax_space
from mava_like.errors import EnvironmentFault

_ALL = "__all__"


class _FromJaxMarl(FunctionalEnv):
    """Values are dicts by agent, or else tuples or arrays in the order of the agents."""

    time_limit_names = time_limits.ALL_NAMES  # Its tasks follow no one convention.
    reset_part = slice(2)

    def __init__(self, env: Any, conventions: Conventions) -> None:
        self._env, self._all_agents = env, tuple(env.agents)
        scripted = () if conventions.control_scripted_agents else suite.scripted_agents(env)
        self.agents = tuple(agent for agent in self._all_agents if agent not in scripted)
        self._idle = {agent: jnp.zeros(env.action_space(agent).shape) for agent in scripted}
        first = jax.eval_shape(env.reset, KEY)[0]
        self.takes_dicts = isinstance(first, Mapping) and self.agents[0] in first

    def action_space(self, agent: Any) -> Any:
        return action_space_of(self._env.action_space(agent))

    def declared_observation_space(self, agent: Any) -> Any:
        with contextlib.suppress(TypeError):  # In early versions, some take no agent.
            return from_gymnax_space(self._env.observation_space(agent))
        return None

    def reset(self, key: Array) -> tuple[Nest, View]:
        observation, state = self._env.reset(key)
        return state, self._view(observation, state)

    def step(self, key: Array, state: Nest, actions: Actions) -> Any:
        answer = own_method(self._env, "step")(key, state, self.join_actions(actions))
        observation, state, rewards, dones, info = answer
        reward = jnp.stack([_number(x, "reward") for x in self.split(rewards, "rewards").values()])
        dones = conform.mapping(dones, "dones")
        for_all = dones.get(_ALL) if not dones.keys() & self.agents else None
        each = (
            conform.entry(dones, a, "dones") if for_all is None else for_all for a in self.agents
        )
        done = jnp.stack([_number(flag, "dones") != 0 for flag in each])
        last = _number(dones[_ALL], "dones") != 0 if _ALL in dones else done.all()
        outcome = Outcome(reward, done, last, jnp.bool_(False), info)
        if "truncation" in (info or {}):  # As Brax and MABrax declare a time limit.
            outcome = cut_at(outcome, jnp.any(jnp.array(jax.tree.leaves(info["truncation"]))))
        return state, self._view(observation, state), outcome

    def explained(
        self, outcome: Outcome, state: Nest, find_time_limit: Callable[[], Outcome]
    ) -> Outcome:
        """The API has no flag for a time limit."""
        known = suite.explained(self._env, state, outcome)
        return known or (outcome if "truncation" in outcome.info else find_time_limit())

    def painter(self) -> Painter | None:
        return suite.painter(self._env)

    def join_actions(self, actions: Mapping[Any, Any]) -> Any:
        actions = {**self._idle, **actions}
        return actions if self.takes_dicts else jnp.stack([actions[a] for a in self._all_agents])

    def split(self, value: Any, field: str = "observation") -> dict[Any, Any]:
        """Returns a dict by agent."""
        places = {agent: self._all_agents.index(agent) for agent in self.agents}
        if isinstance(value, Mapping) and (self.takes_dicts or self.agents[0] in value):
            return {agent: conform.entry(value, agent, field) for agent in self.agents}
        count, value = len(self._all_agents), suite.with_agents_first(self._env, value)
        if isinstance(value, tuple | list) and len(value) == count:
            return {agent: value[index] for agent, index in places.items()}
        if any(jnp.shape(leaf)[:1] != (count,) for leaf in jax.tree.leaves(value)):
            raise EnvironmentFault(
                f"The {field} must be a dict by agent, or have a row for each of the {count} agents."
            )
        return {a: jax.tree.map(lambda x, i=i: x[i], value) for a, i in places.items()}

    def _view(self, observation: Any, state: Nest) -> View:
        mover = None
        if (game := part_with(state, "cur_player_idx")) is not None:
            mover = jnp.argmax(game.cur_player_idx)
            mover = game.seat_order[mover] if hasattr(game, "seat_order") else mover
        world_state = observation.get("world_state") if self.takes_dicts else None
        return View(self.split(observation), self._masks(state), world_state, mover)

    def _masks(self, state: Nest) -> dict[Any, Any]:
        name = "get_legal_moves" if hasattr(self._env, "get_legal_moves") else "get_avail_actions"
        if (owner := wrappers.owner_of(self._env, name)) is None:
            return {}
        if owner is not self._env and hasattr(owner, "reset"):  # A wrapper may nest its state.
            state = _part_like(state, jax.eval_shape(owner.reset, KEY)[1])
        try:
            masks = getattr(owner, name)(state)
        except NotImplementedError:
            return {}
        masks = masks if isinstance(masks, Mapping) else self.split(masks, "action mask")
        # Some give a mask for continuous actions too.
        discrete = (a for a, space in self.action_spaces.items() if not hasattr(space, "low"))
        return {agent: masks[agent] for agent in discrete if agent in masks}


class JaxMarlAdapter(ByName):
    """A team in a `MultiAgentEnv`."""

    api, wrapper = "JaxMARL", _FromJaxMarl

    @staticmethod
    def recognises(env: Any) -> bool:
        has_step = hasattr(env, "step_env") or conform.reset_needs_key(env)
        return has_step and hasattr(env, "agents") and callable(getattr(env, "action_space", None))

    def split(self, observation: Any) -> dict[Any, Any]:
        by_name = isinstance(observation, Mapping) and observation.keys() & self.team.agent_spaces
        if by_name or self.make().takes_dicts:
            return super().split(observation)
        return self.make().split(observation)

    def join_actions(self, by_agent: Mapping[Any, Any], observation: Any = None) -> Any:
        return self.make().join_actions(by_agent)


def _number(value: Any, field: str) -> Array:
    return conform.rows(value, 1, (), field, jnp)[0]


def _part_like(state: Nest, model: Nest) -> Nest:
    wanted: Any = jax.tree.structure(model)
    parts = jax.tree.leaves(state, is_leaf=lambda part: jax.tree.structure(part) == wanted)
    return next((part for part in parts if jax.tree.structure(part) == wanted), state)
