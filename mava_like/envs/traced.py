"""Copies of an environment in JAX, stepped together by the rules of the batch."""

import contextlib
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mava_like.batch import Action, Array, Nest
from mava_like.envs.adapters.base import Adapter
from mava_like.envs.functional import FunctionalEnv, Outcome, View
from mava_like.envs.spaces import MASK_KEY
from mava_like.envs.step import Step, TeamObservation, agent_flags
from mava_like.graph import runtime

# Seeds have 30 bits. These keep the keys of steps and resets apart from each other and the policy's.
_FOR_STEPS, _FOR_RESETS = np.array([[2**30, 0], [2**31, 0]], np.uint32)
NEXT_KEY = np.array([0, 1], np.uint32)


class EnvState(NamedTuple):
    """All that `TracedEnvs` needs for the next step."""

    inner: Nest  # [E, ...]; the environment's own.
    alive: Array  # [E, agents]; these act next. Where there are none, the next step resets.
    steps: Array  # [E]; of the episode.
    keys: Array  # [E, 2]; each copy's seed, and a count of its steps.
    values: dict[str, Array]  # [E] each; those that a curriculum set when the episode began.
    raw: Nest = None  # In a contest, the agents' observations as the environment gave them.


class TracedEnvs:
    """The counterpart of an `EnvBatch`, as pure functions. `run_steps` is for a curriculum."""

    def __init__(self, adapter: Adapter, num_envs: int, with_state: bool) -> None:
        self.num_envs, self.infos, self.scoring = num_envs, adapter.info_reader(), adapter.scoring
        self.curriculum, self._keeps_raw = adapter.curriculum, adapter.contest is not None
        self._env: FunctionalEnv = adapter.make()
        self._team = adapter.team
        self._with_state = with_state and adapter.team.state is not None

    def reset(self, seed: Array, run_steps: Array = 0) -> tuple[EnvState, TeamObservation]:
        seeds = jnp.asarray(seed, jnp.uint32) + jnp.arange(self.num_envs, dtype=jnp.uint32)
        state, view = self._fresh(jnp.stack([seeds, jnp.zeros_like(seeds)], axis=1), run_steps)
        return self._showing(state, view), self._observe(view, state.alive)

    def step(
        self, state: EnvState, actions: dict[str, Action], run_steps: Array = 0
    ) -> tuple[EnvState, Step]:
        team, keys = self._team, state.keys + NEXT_KEY
        decoded = team.decode(actions)
        by_agent = {agent: team.pick(decoded, slice(None), agent) for agent in self._env.agents}
        if team.spec.turn_based:  # Whichever action the environment reads, it is the mover's.
            mover = jnp.argmax(state.alive, axis=1)
            action = jax.tree.map(
                lambda *x: jnp.stack(x)[mover, jnp.arange(len(mover))], *by_agent.values()
            )
            by_agent = dict.fromkeys(by_agent, action)
        step_keys, steps = keys + _FOR_STEPS, state.steps + 1
        inner, view, outcome = jax.vmap(self._env.pure_step)(
            step_keys, state.values, state.inner, by_agent, steps
        )
        stepped = state._replace(inner=inner, steps=steps, keys=keys, raw=None)
        finish = self._turn if team.spec.turn_based else self._together
        state, step = finish(stepped, view, outcome, run_steps)
        if self.infos:
            step = step._replace(info=self.infos.read(outcome.info, self.num_envs, jnp))
        return state, step

    def _together(
        self, state: EnvState, view: View, outcome: Outcome, run_steps: Array
    ) -> tuple[EnvState, Step]:
        """A copy shows its last observation, and spends its next step on the reset."""
        acted, valid = state.alive, state.alive.any(axis=1)
        present, alive = agent_flags(acted, outcome.terminated, outcome.truncated)
        state, view = self._restart(state._replace(alive=alive), view, ~valid, run_steps)
        by_agent = jnp.where(valid[:, None], outcome.reward, 0), present.astype(jnp.float32), acted
        reward, discount, acted = map(self._team.by_group, by_agent)
        observed = self._observe(view, present | ~valid[:, None])
        return state, Step(
            observed, ~valid, reward, discount, acted, valid, valid & ~alive.any(axis=1)
        )

    def _turn(
        self, state: EnvState, view: View, outcome: Outcome, run_steps: Array
    ) -> tuple[EnvState, Step]:
        """A copy whose game has ended shows the next one's first position at once."""
        reward, terminated, truncated, _ = outcome
        acted, last = state.alive, (terminated | truncated).all(axis=1)
        left: Any = jnp.broadcast_to(last[:, None], acted.shape)
        final = self._observe(jax.vmap(self._env.last_view)(state.inner, view), left & ~terminated)
        state, view = self._restart(
            state._replace(alive=self._at_start(view)), view, last, run_steps
        )
        reward, discount, acted, left = map(self._team.by_group, (reward, 0 * reward, acted, left))
        observed, valid = self._observe(view, state.alive), last | True
        return state, Step(observed, last, reward, discount, acted, valid, last, final, left)

    def _restart(
        self, state: EnvState, view: View, due: Array, run_steps: Array
    ) -> tuple[EnvState, View]:
        def restarted() -> tuple[EnvState, View]:
            return jax.tree.map(pick, self._fresh(state.keys, run_steps), (state, view))

        def pick(new: Array, old: Array) -> Array:
            return jnp.where(due.reshape(-1, *[1] * (old.ndim - 1)), _like(new, old), old)

        # Often no copy is due, and a reset can cost as much as a step.
        state, view = jax.lax.cond(due.any(), restarted, lambda: (state, view))
        return self._showing(state, view), view

    def _showing(self, state: EnvState, view: View) -> EnvState:
        return state._replace(raw=view.observations) if self._keeps_raw else state

    def _fresh(self, keys: Array, run_steps: Array) -> tuple[EnvState, View]:
        def reset(key: Array) -> tuple[Nest, View, Nest]:
            inner, view = self._env.pure_reset(key, values)
            return jax.tree.map(_like, inner, self._env.shapes[0]), view, values

        values = (
            self.curriculum.at(jnp.asarray(run_steps, "float32"), jnp) if self.curriculum else {}
        )
        inner, view, each = jax.vmap(reset)(keys + _FOR_RESETS)
        steps = jnp.zeros(self.num_envs, jnp.int32)
        return EnvState(inner, self._at_start(view), steps, keys, each), view

    def _at_start(self, view: View) -> Array:
        agents = len(self._env.agents)
        if self._team.spec.turn_based:
            return view.mover[:, None] == jnp.arange(agents)
        return jnp.ones((self.num_envs, agents), bool)

    def _observe(self, view: View, present: Array) -> TeamObservation:
        team, count = self._team, self.num_envs
        encoded = {
            agent: team.encode(agent, raw, {MASK_KEY: view.masks.get(agent)}, count, jnp)
            for agent, raw in view.observations.items()
        }
        state = jnp.zeros((count, 0))
        if self._with_state and team.state:
            state = team.state.encode(view.state, count, jnp)
            state = jnp.where(present.any(axis=1, keepdims=True), state, jnp.zeros((), state.dtype))
        return TeamObservation(team.stack(encoded, present, jnp), state)


class SteppedFromPython:
    """The `EnvBatch` of an environment in JAX, for contests, `check` and the probes before a run."""

    def __init__(self, envs: TracedEnvs) -> None:
        self.num_envs, self.infos, self._curriculum = envs.num_envs, envs.infos, envs.curriculum
        self._reset, self._step = jax.jit(envs.reset), jax.jit(envs.step)
        self._is_compiled = False

    def reset(self, seed: int) -> TeamObservation:
        with runtime.compiling():
            self._state, observed = self._reset(np.uint32(seed), self._run_steps())
        return jax.device_get(observed)

    def step(self, actions: dict[str, Action]) -> Step:
        with contextlib.nullcontext() if self._is_compiled else runtime.compiling():
            self._state, step = self._step(self._state, actions, self._run_steps())
        self._is_compiled = True
        return jax.tree.map(np.asarray, step)

    def raw(self, index: int, agent: Any) -> tuple[Any, Any]:
        return jax.tree.map(lambda leaf: np.asarray(leaf)[index], self._state.raw[agent]), None

    def close(self) -> None:
        """It holds nothing."""

    def _run_steps(self) -> np.float32:
        return np.float32(self._curriculum.steps if self._curriculum else 0)


def _like(array: Array, model: Any) -> Array:
    """A reset may give a 0 where steps give a float, or a number where they give an array of one."""
    if array.dtype != model.dtype:
        array = array.astype(model.dtype)
    return array.reshape(model.shape) if array.shape != model.shape else array
