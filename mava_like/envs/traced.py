"""Copies of an environment in JAX, stepped together by the rules of the batch."""

import contextlib
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mava_like.batch import Action, Array, Nest
from mava_like.envs import double_precision
from mava_like.envs.adapters.base import Adapter
from mava_like.envs.functional import FunctionalEnv, Outcome, State, View
from mava_like.envs.models import Imaginer, Position
from mava_like.envs.spaces import MASK_KEY
from mava_like.envs.step import NEXT_KEY, Step, TeamObservation
from mava_like.graph import runtime
from mava_like.system import Model

# Seeds have 30 bits. These keep the keys of steps and resets apart from each other and the policy's.
_FOR_STEPS, _FOR_RESETS = np.array([[2**30, 0], [2**31, 0]], np.uint32)
_FOR_DRAWS = 2**30  # Far from the keys that the environment splits off the same one.
_RESET_GROUPS = 32  # A costly reset takes one in so many of the copies at a time.


class EnvState(NamedTuple):
    """All that `TracedEnvs` needs for the next step."""

    inner: State  # [E, ...]
    alive: Array  # [E, agents]; these act next.
    is_over: Array  # [E]; the next step only resets.
    steps: Array  # [E]; of the episode.
    keys: Array  # [E, 2]; each copy's seed, and a count of its steps.
    values: dict[str, Array]  # [E] each; those that a curriculum set when the episode began.
    allowed: Nest = None  # By group, a legal action for each agent, which is sent if it is absent.
    raw: Nest = None  # For scripts, the agents' observations as the environment gave them.
    filmed: Nest = None  # For a video, the environment's own states before and after any restart.


class TracedEnvs:
    """The counterpart of an `EnvBatch`, as pure functions. `run_steps` is for a curriculum."""

    def __init__(self, adapter: Adapter, num_envs: int, with_state: bool) -> None:
        self.num_envs, self.infos = num_envs, adapter.info_reader()
        self.curriculum, self.keeps_raw, self.is_filmed = adapter.curriculum, False, False
        self._env: FunctionalEnv = adapter.make()
        self._team = adapter.team
        self._with_state = with_state and adapter.team.state is not None
        self._imaginer = Imaginer(self._env, adapter.team)

    def model(self, state: EnvState) -> Model | None:
        return self._imaginer.model(Position(state.inner, state.values, state.steps, state.alive))

    def reset(self, seed: Array, run_steps: Array = 0) -> tuple[EnvState, TeamObservation]:
        seeds = jnp.asarray(seed, jnp.uint32) + jnp.arange(self.num_envs, dtype=jnp.uint32)
        state, view = self._fresh(jnp.stack([seeds, jnp.zeros_like(seeds)], axis=1), run_steps)
        return self._showing(self._filmed(state, state.inner), view, state.alive)

    def step(
        self, state: EnvState, actions: dict[str, Action], run_steps: Array = 0
    ) -> tuple[EnvState, Step]:
        team, keys = self._team, state.keys + NEXT_KEY
        decoded = team.decode(team.with_allowed(actions, state.allowed, state.alive, jnp))
        by_agent = {agent: team.pick(decoded, slice(None), agent) for agent in self._env.agents}
        step_keys, steps = keys + _FOR_STEPS, state.steps + 1
        inner, view, outcome = jax.vmap(self._env.pure_step)(
            step_keys, state.values, state.inner, by_agent, steps
        )
        stepped = EnvState(inner, state.alive, state.is_over, steps, keys, state.values)
        finish = self._turn if team.spec.turn_based else self._together
        state, step = finish(stepped, view, outcome, run_steps)
        if self.infos:
            step = step._replace(info=self.infos.read(outcome.info, self.num_envs, jnp))
        return self._filmed(state, inner), step

    def _filmed(self, state: EnvState, before: State) -> EnvState:
        return state._replace(filmed=(before.own, state.inner.own)) if self.is_filmed else state

    def _together(
        self, state: EnvState, view: View, outcome: Outcome, run_steps: Array
    ) -> tuple[EnvState, Step]:
        """A copy shows its last observation, and spends its next step on the reset."""
        acted, valid = state.alive, ~state.is_over
        last = valid & outcome.last
        # An agent may return to an episode, but not to its last observation.
        present = valid[:, None] & ~outcome.terminated & (acted | ~last[:, None])
        state = state._replace(alive=present & ~last[:, None], is_over=last)
        state, view = self._restart(state, view, ~valid, run_steps)
        by_agent = (
            jnp.where(valid[:, None], outcome.reward, 0),
            (present & acted) * outcome.discount,
        )
        reward, discount, acted = map(self._team.by_group, (*by_agent, acted))
        state, observed = self._showing(state, view, present | ~valid[:, None])
        return state, Step(observed, ~valid, reward, discount, acted, valid, last)

    def _turn(
        self, state: EnvState, view: View, outcome: Outcome, run_steps: Array
    ) -> tuple[EnvState, Step]:
        """A copy whose game has ended shows the next one's first position at once."""
        reward, acted, last = outcome.reward, state.alive, outcome.last
        left: Any = jnp.broadcast_to(last[:, None], acted.shape)
        last_view = jax.vmap(self._env.last_view)(state.inner.own, view)
        final = self._observe(self._encode(last_view), last_view, left & ~outcome.terminated)
        state, view = self._restart(
            state._replace(alive=self._at_start(view, self.num_envs)), view, last, run_steps
        )
        reward, discount, acted, left = map(self._team.by_group, (reward, 0 * reward, acted, left))
        (state, observed), valid = self._showing(state, view, state.alive), last | True
        return state, Step(observed, last, reward, discount, acted, valid, last, final, left)

    def _restart(
        self, state: EnvState, view: View, due: Array, run_steps: Array
    ) -> tuple[EnvState, View]:
        if self._env.has_costly_reset:
            return self._restart_only(state, view, due, run_steps)

        def restarted() -> tuple[EnvState, View]:
            return jax.tree.map(pick, self._fresh(state.keys, run_steps), (state, view))

        def pick(new: Array, old: Array) -> Array:
            return jnp.where(due.reshape(-1, *[1] * (old.ndim - 1)), new, old)

        # Often no copy is due, and a reset can cost as much as a step. A GPU would have to ask the
        # host about a condition at each step, so there the condition is a constant.
        is_needed = jax.lax.platform_dependent(due, cpu=jnp.any, default=lambda _: jnp.bool_(True))
        return jax.lax.cond(is_needed, restarted, lambda: (state, view))

    def _restart_only(
        self, state: EnvState, view: View, due: Array, run_steps: Array
    ) -> tuple[EnvState, View]:
        """Resets the copies that are due, a few at a time, and spends nothing on the others."""
        few = -(-self.num_envs // _RESET_GROUPS)

        def restart_few(before: Nest) -> Nest:
            (places,) = jnp.nonzero(before[1], size=few, fill_value=self.num_envs)
            fresh = self._fresh(state.keys.at[places].get(mode="clip"), run_steps), False
            return jax.tree.map(lambda x, y: x.at[places].set(y, mode="drop"), before, fresh)

        return jax.lax.while_loop(lambda x: x[1].any(), restart_few, ((state, view), due))[0]

    def _showing(
        self, state: EnvState, view: View, present: Array
    ) -> tuple[EnvState, TeamObservation]:
        encoded = self._encode(view)
        allowed = self._team.first_allowed({agent: x[1] for agent, x in encoded.items()}, jnp)
        state = state._replace(allowed=allowed, raw=view.observations if self.keeps_raw else None)
        return state, self._observe(encoded, view, present)

    def _fresh(self, keys: Array, run_steps: Array) -> tuple[EnvState, View]:
        def reset(key: Array) -> tuple[Nest, View, Nest]:
            values = self._values(key, run_steps)
            return *self._env.pure_reset(key, values), values

        inner, view, each = jax.vmap(reset)(keys + _FOR_RESETS)
        is_over, steps = jnp.zeros(len(keys), bool), jnp.zeros(len(keys), jnp.int32)
        return EnvState(inner, self._at_start(view, len(keys)), is_over, steps, keys, each), view

    def _values(self, key: Array, run_steps: Array) -> dict[str, Array]:
        """Those of the attributes that the curriculum sets, for an episode that begins with this key."""
        if not (curriculum := self.curriculum):
            return {}
        key = jax.random.fold_in(key, _FOR_DRAWS)
        uniform = jax.random.uniform(key, (len(curriculum.ranges),), "float32")
        return curriculum.at(jnp.asarray(run_steps, "float32"), jnp) | curriculum.drawn(
            uniform, jnp
        )

    def _at_start(self, view: View, copies: int) -> Array:
        agents = len(self._env.agents)
        if self._team.spec.turn_based:
            return view.mover[:, None] == jnp.arange(agents)
        return jnp.ones((copies, agents), bool)

    def _encode(self, view: View) -> dict[Any, tuple[Array, Array]]:
        masks, count = view.masks, self.num_envs
        return {
            agent: self._team.encode(agent, raw, {MASK_KEY: masks.get(agent)}, count, jnp)
            for agent, raw in view.observations.items()
        }

    def _observe(self, encoded: Nest, view: View, present: Array) -> TeamObservation:
        team, count = self._team, self.num_envs
        state = jnp.zeros((count, 0))
        if self._with_state and team.state:
            state = team.state.encode(view.state, count, jnp)
            state = jnp.where(present.any(axis=1, keepdims=True), state, jnp.zeros((), state.dtype))
        return TeamObservation(team.stack(encoded, present, jnp), state)


class TracedEnvsIn64Bits(TracedEnvs):
    """The same for an environment that has turned on `jax_enable_x64`."""

    def model(self, state: EnvState) -> None:
        """It offers none."""

    def reset(self, seed: Array, run_steps: Array = 0) -> tuple[EnvState, TeamObservation]:
        def reset(*arguments: Array) -> Any:
            state, observed = TracedEnvs.reset(self, *arguments)
            return state._replace(inner=double_precision.packed(state.inner)), observed

        return double_precision.call_with_64_bits(reset, seed, run_steps)

    def step(
        self, state: EnvState, actions: dict[str, Action], run_steps: Array = 0
    ) -> tuple[EnvState, Step]:
        def step(state: EnvState, *arguments: Any) -> Any:
            state = state._replace(inner=double_precision.unpacked(state.inner))
            state, step = TracedEnvs.step(self, state, *arguments)
            return state._replace(inner=double_precision.packed(state.inner)), step

        return double_precision.call_with_64_bits(step, state, actions, run_steps)


class SteppedFromPython:
    """The `EnvBatch` of an environment in JAX, for scripted players, `check` and the probes before a run."""

    def __init__(self, envs: TracedEnvs) -> None:
        self.num_envs, self.infos, self._curriculum = envs.num_envs, envs.infos, envs.curriculum
        envs.keeps_raw = True
        options = {"xla_backend_optimization_level": 1}  # Higher levels only compile for longer.
        self._reset, self._step = (
            jax.jit(function, compiler_options=options) for function in (envs.reset, envs.step)
        )
        self._is_compiled, self._envs = False, envs

    def model(self) -> Model | None:
        return self._envs.model(self._state)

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

    def filmed_states(self) -> tuple[Nest, Nest]:
        """The first copy's own state after the last step, and that after any restart."""
        return jax.tree.map(lambda leaf: leaf[0], self._state.filmed)

    def close(self) -> None:
        """It holds nothing."""

    def _run_steps(self) -> np.float32:
        return np.float32(self._curriculum.steps if self._curriculum else 0)
