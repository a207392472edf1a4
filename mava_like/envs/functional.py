"""The one interface that every API of environments in JAX is adapted to: pure functions of one copy.

The environment's own `reset` and `step` are the truth. An API's class only reads their answers. This
module adds what those answers may hide: an episode's last observation, and whether a time limit or a
termination ended the episode.
"""

import abc
import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from mava_like.batch import Array, Nest
from mava_like.envs import conform, dataflow, wrappers
from mava_like.envs.auto_resets import WithoutResets, has_plain_step
from mava_like.envs.conventions import Conventions
from mava_like.envs.painters import Painter, own_painter
from mava_like.envs.spaces import map_space
from mava_like.envs.team import SINGLE_AGENT
from mava_like.envs.traced_spaces import measured
from mava_like.errors import EnvironmentFault, users_line

KEY = jax.ShapeDtypeStruct((2,), np.uint32)
Actions = dict[Any, Nest]  # By agent.


class View(NamedTuple):
    """What the agents see, in the environment's own values."""

    observations: dict[Any, Nest]  # By agent.
    masks: dict[Any, Nest]  # For the agents that have one.
    state: Nest = None  # The global state, if there is one.
    mover: Array = None  # In a turn-based game, the index of the agent whose turn it is.


class Outcome(NamedTuple):
    """What came of a step. `reward`, `done` and `discount` have an entry for each agent, or one for all."""

    reward: Array
    done: Array  # These agents have ended, and do not bootstrap.
    last: Array  # The episode has ended.
    truncated: Array = False  # A time limit ended it, so the agents that are not done bootstrap.
    info: Nest = None
    discount: Array = 1.0  # Scales the value of all that follows.
    final: View | None = None  # The last view, where the environment keeps it beside a reset's.

    @property
    def terminated(self) -> Array:
        return self.done | (self.last & ~self.truncated)[..., None]


class State(NamedTuple):
    """The state of one copy."""

    own: Nest  # The environment's.
    # A wrapper may change the observation and pass `Outcome.final` on unchanged. So that field is
    # trusted only while it has equalled the observation at each step of the episode.
    trusts_final: Array


class FunctionalEnv(abc.ABC):
    """One copy of an environment. Its `pure_step` never resets, so no last observation is lost."""

    agents: tuple[Any, ...] = (SINGLE_AGENT,)
    time_limit_names: ClassVar[tuple[str, ...]] = ()  # The attributes that may hold a time limit.
    # The part of what the API's `step` returns that its `reset` returns too. By default, all of it.
    reset_part: ClassVar[slice | None] = None

    def __init__(self, env: Any, conventions: Conventions) -> None:
        self._env = env

    @abc.abstractmethod
    def reset(self, key: Array) -> tuple[Nest, View]:
        """Calls the environment's own `reset`."""

    @abc.abstractmethod
    def step(self, key: Array, state: Nest, actions: Actions) -> tuple[Nest, View, Outcome]:
        """Calls the environment's own `step`, which may reset by itself."""

    @abc.abstractmethod
    def action_space(self, agent: Any) -> spaces.Space[Any]: ...

    def declared_observation_space(self, agent: Any) -> spaces.Space[Any] | None:
        return None

    def explained(
        self, outcome: Outcome, state: Nest, find_time_limit: Callable[[], Outcome]
    ) -> Outcome:
        """Adds what the API's `step` leaves unsaid. `state` follows the step, with no reset.

        Where one flag stands for both kinds of end, return `find_time_limit()`.
        """
        return outcome

    def last_view(self, state: Nest, view: View) -> View:
        """In a turn-based game, what every agent sees when a time limit has cut the episode off."""
        return view

    def painter(self) -> Painter | None:
        """Returns what draws the environment's own states, if anything can."""
        return own_painter(self._env)

    def close(self) -> None:  # noqa: B027
        """It holds nothing."""

    @property
    def is_wrapped(self) -> bool:
        return sum(wrappers.defines(layer, "step") for layer in wrappers.layers(self._env)) > 1

    @property
    def has_costly_reset(self) -> bool:
        """As the environment declares."""
        return bool(getattr(wrappers.owner_of(self._env, "costly_reset"), "costly_reset", False))

    @property
    def has_plain_step(self) -> bool:
        return has_plain_step(self._env)

    @functools.cached_property
    def action_spaces(self) -> dict[Any, spaces.Space[Any]]:
        with jax.ensure_compile_time_eval():  # Some compute their bounds with JAX.
            return {agent: self.action_space(agent) for agent in self.agents}

    @property
    def action_shapes(self) -> Actions:
        return {agent: map_space(_shape_of, space) for agent, space in self.action_spaces.items()}

    def observation_space(self, agent: Any) -> spaces.Space[Any]:
        return measured(self.shapes[1].observations[agent], self.declared_observation_space(agent))

    def time_limits(self) -> dict[str, Any]:
        owners = {name: wrappers.owner_of(self, name) for name in self.time_limit_names}
        limits = {name: getattr(x, name) for name, x in owners.items() if x is not None}
        return {
            n: x for n, x in limits.items() if isinstance(x, int | float | np.number | jax.Array)
        }

    def with_values(self, values: Mapping[str, Array]) -> "FunctionalEnv":
        """Returns the environment with these attributes, which may be traced."""
        return wrappers.changed_copy(self, values) if values else self

    def pure_reset(self, key: Array, values: Nest) -> tuple[State, View]:
        """This and `pure_step` also take the values of the attributes that a curriculum sets."""
        return _like(self._reset(key, values), self.shapes)

    def pure_step(
        self, key: Array, values: Nest, state: State, actions: Actions, steps: Array
    ) -> tuple[State, View, Outcome]:
        """`steps` counts those of the episode, this one included."""
        state, view, outcome = self._step(key, values, state, actions, steps)
        return _like(state, self.shapes[0]), _like(view, self.shapes[1]), outcome

    def own_step(self, key: Array, state: Nest, actions: Actions) -> tuple[Nest, View, Outcome]:
        """`step`, with each answer in one form."""
        with _in_full_precision():
            # Some environments write into the dicts that they are given.
            state, view, outcome = self.step(key, *jax.tree.map(lambda x: x, (state, actions)))
        reward, done, discount = (
            self._for_each_agent(getattr(outcome, name), name)
            for name in ("reward", "done", "discount")
        )
        outcome = outcome._replace(
            reward=reward.astype(jnp.float32),
            done=done != 0,
            last=jnp.asarray(outcome.last).reshape(()) != 0,
            truncated=jnp.asarray(outcome.truncated).reshape(()) != 0,
            info=_numbers_in(outcome.info),
            discount=discount.astype(jnp.float32),
        )
        return _as_arrays(state), _as_arrays(view), outcome

    @functools.cached_property
    def shapes(self) -> tuple[State, View]:
        """Those of a state and a view. Finding them shows that all can be traced.

        A reset and a step may give one field different types. It then gets a type that holds both.
        """
        actions = self.action_shapes
        with _explaining_failures():
            shapes, before = jax.eval_shape(self._reset, KEY, {}), None
            while jax.tree.leaves(shapes) != jax.tree.leaves(before):
                stepped = jax.eval_shape(self._step, KEY, {}, shapes[0], actions, np.int32(1))
                shapes, before = _holding_both(shapes, stepped[:2]), shapes
        return shapes

    @functools.cached_property
    def _reset(self) -> Any:
        """As a compiled function, it is traced only once however often it is used."""

        def reset(key: Array, values: Nest) -> tuple[State, View]:
            with _in_full_precision():
                state, view = self.with_values(values).reset(key)
            return _as_arrays((State(state, True), view))

        return jax.jit(reset)

    @functools.cached_property
    def _step(self) -> Any:
        return jax.jit(lambda key, values, *rest: self.with_values(values)._whole_step(key, *rest))

    def _whole_step(
        self, key: Array, before: State, actions: Actions, steps: Array
    ) -> tuple[State, View, Outcome]:
        arguments = key, before.own, actions
        unreset, copy = self.without_resets()
        state, view, outcome = unreset.own_step(*arguments)
        if copy.may_differ:  # Then the copy gives only what the environment's own step hides.
            own_state, own_view, outcome = self.own_step(*arguments)
            state, view = _choose(outcome.last, (state, view), (own_state, own_view))
        trusts_final = jnp.bool_(False)
        if outcome.final and not self.has_plain_step and _are_alike(outcome.final, view):
            is_sure = (steps > 1) | (not copy.skipped)
            trusts_final = before.trusts_final & jnp.where(
                outcome.last, is_sure, are_equal(outcome.final, view)
            )
            view = _choose(outcome.last & trusts_final, _as_arrays(outcome.final), view)
        find = functools.partial(self._with_time_limit, outcome, arguments, steps)
        outcome = self.explained(outcome, state, find)
        return State(state, trusts_final), view, outcome._replace(final=None)

    def without_resets(self) -> tuple["FunctionalEnv", WithoutResets]:
        unreset, copy = wrappers.shallow_copy(self), WithoutResets(self._env, self.reset_part)
        unreset._env = copy.env
        return unreset, copy

    def _with_time_limit(self, outcome: Outcome, arguments: Any, steps: Array) -> Outcome:
        """An end is a time limit if the same step would not end the episode under a longer limit."""
        if not (limits := self.time_limits()):
            return outcome

        def ends(limits: Nest, key: Array, state: Nest, actions: Actions) -> tuple[Array, Array]:
            other = self.with_values(limits).without_resets()[0].own_step(key, state, actions)[2]
            return other.terminated, other.last & ~other.truncated

        longer, traced = {name: 2 * limit + 1 for name, limit in limits.items()}, jax.jit(ends)
        try:
            reads_limit, _, reads_state, _ = dataflow.reads(traced, longer, *arguments)
            # Otherwise the limit is written into the code, or was bound when the object was made.
            answer = traced(longer, *arguments) if reads_limit or not reads_state else None
        except Exception:  # The limit cannot be traced. It may even set a shape.
            answer = None
            with contextlib.suppress(Exception):
                answer = ends(longer, *arguments)
        if answer is None:
            return cut_at(outcome, steps >= functools.reduce(jnp.minimum, limits.values()))
        done, ends_anyway = answer
        is_cut = outcome.last & ~ends_anyway
        done = jnp.where(is_cut, outcome.terminated & done, outcome.done)
        return outcome._replace(done=done, truncated=outcome.truncated | is_cut)

    def _for_each_agent(self, value: Any, field: str) -> Array:
        value, count = jnp.asarray(value), len(self.agents)
        if value.size == 1:
            return jnp.broadcast_to(value.reshape(()), (count,))
        return conform.rows(value, 1, (count,), field, jnp)[0]


def cut_at(outcome: Outcome, is_at_limit: Array) -> Outcome:
    """Takes an end for a time limit. Where that marks every agent as done, none has died."""
    is_cut = outcome.last & is_at_limit
    done = outcome.done & ~(is_cut & outcome.done.all())
    return outcome._replace(done=done, truncated=outcome.truncated | is_cut)


def are_equal(first: Nest, second: Nest) -> Array:
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return jnp.array([jnp.array_equal(a, b) for a, b in pairs], bool).all()


def _in_full_precision() -> Any:
    """A GPU would round the inputs of products to 10 bits, and so step other physics than a CPU."""
    return jax.default_matmul_precision("highest")


@contextlib.contextmanager
def _explaining_failures() -> Iterator[None]:
    try:
        yield
    except jax.errors.UnexpectedTracerError as error:
        raise EnvironmentFault(
            "The environment keeps a traced value, or resets by itself in a way that hides an "
            f"episode's last observation. Leave resetting to the run.{users_line(error)}"
        ) from None
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise EnvironmentFault(
            "The environment has a JAX API, but cannot be traced. Its reset and step must be pure "
            "functions of arrays, with jnp.where or jax.lax.cond in place of Python's `if`, and no "
            f"NumPy on what they are given.{users_line(error)} {str(error).splitlines()[0]}"
        ) from None


def _holding_both(first: tuple[State, View], later: tuple[State, View]) -> tuple[State, View]:
    pairs = {"state": (first[0].own, later[0].own), "observation": (first[1], later[1])}
    for name, pair in pairs.items():
        if not _are_alike(*pair):
            before, after = (jax.tree.map(np.shape, each) for each in pair)
            raise EnvironmentFault(
                f"The environment's {name} must keep its structure and its shapes, but "
                f"reset() gave {before} and step() gave {after}."
            )

    def both(before: Any, after: Any) -> jax.ShapeDtypeStruct:
        is_same = before.dtype == after.dtype
        dtype = before.dtype if is_same else jnp.result_type(before.dtype, after.dtype)
        return jax.ShapeDtypeStruct(after.shape, dtype)

    state, view = jax.tree.map(both, first, later)
    # The spaces follow the first observation's shapes.
    return state, jax.tree.map(both, view, first[1])


def _are_alike(first: Nest, second: Nest) -> bool:
    """A reset may give a number where steps give an array of one."""
    sizes = (jax.tree.flatten(jax.tree.map(np.size, each)) for each in (first, second))
    return next(sizes) == next(sizes)


def _like(nest: Nest, models: Nest) -> Nest:
    def convert(array: Array, model: Any) -> Array:
        array = array if array.dtype == model.dtype else array.astype(model.dtype)
        return array if array.shape == model.shape else array.reshape(model.shape)

    return jax.tree.map(convert, nest, models)


def _choose(condition: Array, chosen: Nest, other: Nest) -> Nest:
    return jax.tree.map(lambda a, b: jnp.where(condition, a.reshape(b.shape), b), chosen, other)


def _shape_of(space: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(space.shape, jax.dtypes.canonicalize_dtype(space.dtype))


def _numbers_in(info: Any) -> dict[str, Any]:
    """Nothing else can leave a compiled function."""
    entries = info.items() if isinstance(info, Mapping) else ()
    kinds = Mapping, jax.Array, np.ndarray, np.generic, int, float
    return {
        str(key): _numbers_in(value) if isinstance(value, Mapping) else value
        for key, value in entries
        if isinstance(value, kinds)
    }


def _as_arrays(nest: Nest) -> Nest:
    """Python's numbers would have weak types, which change from one step to the next."""

    def convert(leaf: Any) -> Array:
        array = jnp.asarray(leaf)
        is_weak = getattr(array, "weak_type", False)
        return jax.lax.convert_element_type(array, array.dtype) if is_weak else array

    return jax.tree.map(convert, nest)
