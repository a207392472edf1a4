"""Pgx's games. With more than one player, they are turn-based."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from mava_like.batch import Array, Nest
from mava_like.envs import wrappers
from mava_like.envs.adapters.traceable import ByName, TraceableAdapter
from mava_like.envs.conventions import Conventions
from mava_like.envs.functional import Actions, FunctionalEnv, Outcome, State, View, are_equal
from mava_like.envs.models import Imaginer, Position
from mava_like.envs.painters import Painter
from mava_like.envs.spaces import MASK_KEY
from mava_like.envs.suites import pgx as suite
from mava_like.system import Model


class _FromPgx(FunctionalEnv):
    def __init__(self, env: Any, conventions: Conventions) -> None:
        self._env, self._choices = env, int(env.num_actions)
        if env.num_players > 1:
            self.agents = tuple(f"player_{index}" for index in range(env.num_players))

    def action_space(self, agent: str) -> Any:
        return spaces.Discrete(self._choices)

    def painter(self) -> Painter | None:
        return suite.painter(self._env)

    def reset(self, key: Array) -> tuple[Nest, View]:
        state = self._env.init(key)
        return state, self._view(state)

    def step(self, key: Array, state: Nest, actions: Actions) -> Any:
        mover = self._view(state).mover
        by_player = jnp.stack([actions[agent] for agent in self.agents])
        state = self._env.step(state, by_player[0 if mover is None else mover], key)
        last = state.terminated | state.truncated
        outcome = Outcome(state.rewards, state.terminated, last, state.truncated)
        return state, self._view(state), outcome

    def last_view(self, state: Nest, view: View) -> View:
        """A state holds only the mover's view, and the public `observe` is deprecated for others."""
        if not hasattr(self._env, "_observe"):
            return view
        views = jnp.stack(
            [self._env._observe(state, jnp.int32(i)) for i in range(len(self.agents))]
        )
        shown = view.observations[self.agents[0]]
        if views.shape[1:] != shown.shape:
            return view
        # They would bypass a wrapper that changes the observation.
        views = jnp.where(are_equal(views[view.mover], shown), views, shown)
        return view._replace(observations=dict(zip(self.agents, views, strict=True)))

    def _view(self, state: Nest) -> View:
        observations = dict.fromkeys(self.agents, state.observation)
        masks = dict.fromkeys(self.agents, state.legal_action_mask)
        return View(observations, masks, None, state.current_player if len(masks) > 1 else None)


class PgxAdapter(ByName):
    """A `pgx.Env`. A saved policy also takes the game's whole state, and then returns the bare action."""

    api, wrapper = "Pgx", _FromPgx

    @staticmethod
    def recognises(env: Any) -> bool:
        is_a_game = wrappers.offers(env, "num_players", "num_actions", "init")
        return is_a_game and not hasattr(env, "action_space")

    def split(self, observation: Any) -> dict[Any, Any]:
        return self._form.split(self, observation)

    def split_info(self, info: Any) -> dict[Any, Any]:
        return self._form.split_info(self, info)

    def join(self, by_agent: Mapping[Any, Any]) -> Any:
        return self._form.join(self, by_agent)

    def unpack(self, observation: Any, info: Any) -> tuple[dict[Any, Any], dict[Any, Any]]:
        if not _is_state(observation):
            return super().unpack(observation, info)
        mover = list(self.team.agent_spaces)[int(observation.current_player)]
        return {mover: observation.observation}, {mover: {MASK_KEY: observation.legal_action_mask}}

    def join_actions(self, by_agent: Mapping[Any, Any], observation: Any = None) -> Any:
        return next(iter(by_agent.values())) if _is_state(observation) else self.join(by_agent)

    def model_of(self, observation: Any) -> Model | None:
        if not _is_state(observation):
            return None
        moves = np.arange(len(self.team.agent_spaces)) == int(observation.current_player)
        shapes, inner = self.make().shapes[0], State(observation, True)
        inner = jax.tree.map(lambda x, like: np.asarray(x, like.dtype)[None], inner, shapes)
        return self._imaginer.model(Position(inner, {}, np.zeros(1, np.int32), moves[None]))

    @functools.cached_property
    def _imaginer(self) -> Imaginer:
        return Imaginer(self.make(), self.team)

    @property
    def _form(self) -> Any:
        return ByName if self.team.spec.turn_based else TraceableAdapter


def _is_state(value: Any) -> bool:
    return hasattr(value, "legal_action_mask")
