"""The one interface that every API of environments in JAX is adapted to: pure functions of one copy."""

import abc
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from mava_like.batch import Array, Nest
from mava_like.envs import conform
from mava_like.envs.curriculum import changed_copy
from mava_like.envs.team import SINGLE_AGENT
from mava_like.errors import EnvironmentFault, users_line

KEY = jax.ShapeDtypeStruct((2,), np.uint32)


class View(NamedTuple):
    """What the agents see, in the environment's own values."""

    observations: dict[str, Nest]  # By agent.
    masks: dict[str, Nest]  # For the agents that have one.
    state: Nest = None  # The global state, if there is one.
    mover: Array = None  # In a turn-based game, the index of the agent whose turn it is.


class Outcome(NamedTuple):
    """What came of a step. Each array has an entry for each agent, or one for all."""

    reward: Array
    terminated: Array
    truncated: Array
    info: Nest = None


class FunctionalEnv(abc.ABC):
    """One copy of an environment. It never resets by itself, so no last observation is lost."""

    agents: tuple[str, ...] = (SINGLE_AGENT,)

    @abc.abstractmethod
    def reset(self, key: Array) -> tuple[Nest, View]: ...

    @abc.abstractmethod
    def step(
        self, key: Array, state: Nest, actions: dict[str, Nest], steps: Array
    ) -> tuple[Nest, View, Outcome]:
        """`steps` counts those of the episode, this one included."""

    @abc.abstractmethod
    def action_space(self, agent: str) -> spaces.Space[Any]: ...

    def declared_observation_space(self, agent: str) -> spaces.Space[Any] | None:
        return None

    def last_view(self, state: Nest, view: View) -> View:
        """In a turn-based game, what every agent sees when a time limit has cut the episode off."""
        return view

    def close(self) -> None:  # noqa: B027
        """It holds nothing."""

    @functools.cached_property
    def pure_reset(self) -> Any:
        """As a compiled function, it is traced only once however often it is used.

        This and `pure_step` also take the values of the attributes that a curriculum sets.
        """
        return jax.jit(lambda key, values: _as_arrays(self._with(values).reset(key)))

    @functools.cached_property
    def pure_step(self) -> Any:
        def step(key: Array, values: Nest, *arguments: Any) -> Any:
            state, view, outcome = self._with(values).step(key, *arguments)
            reward, *ends = map(self._for_each_agent, outcome[:3], Outcome._fields)
            flags = (end != 0 for end in ends)
            outcome = Outcome(reward.astype(jnp.float32), *flags, _numbers_in(outcome.info))  # type: ignore[call-arg]
            return *_as_arrays((state, view)), outcome

        return jax.jit(step)

    @functools.cached_property
    def shapes(self) -> tuple[Nest, View]:
        """Those of the state after a step, and of a view. Finding them shows that all can be traced."""

        def first_step(key: Array) -> tuple[Nest, View]:
            state, view = self.pure_reset(key, {})
            actions = {agent: _blank_action(self.action_space(agent)) for agent in self.agents}
            later = self.pure_step(key, {}, state, actions, jnp.int32(1))[0]
            before: Any = jax.tree.structure(state)
            if before != (after := jax.tree.structure(later)):
                raise EnvironmentFault(
                    f"The environment's state must keep its structure, but reset() gave {before} "
                    f"and step() gave {after}."
                )
            return later, view

        try:
            return jax.eval_shape(first_step, KEY)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise EnvironmentFault(
                "The environment has a JAX API, but cannot be traced. Its reset and step must be pure "
                "functions of arrays, with jnp.where or jax.lax.cond in place of Python's `if`, and no "
                f"NumPy on what they are given.{users_line(error)} {str(error).splitlines()[0]}"
            ) from None

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return measured(self.shapes[1].observations[agent], self.declared_observation_space(agent))

    def _with(self, values: Mapping[str, Array]) -> "FunctionalEnv":
        return changed_copy(self, values) if values else self

    def _for_each_agent(self, value: Any, field: str) -> Array:
        value, count = jnp.asarray(value), len(self.agents)
        if value.size == 1:
            return jnp.broadcast_to(value.reshape(()), (count,))
        return conform.rows(value, 1, (count,), field, jnp)[0]


def measured(shapes: Nest, declared: Any = None) -> spaces.Space[Any]:
    """Returns the space of traced arrays. Declared shapes are often wrong, so these decide."""
    if isinstance(shapes, Mapping):
        known = declared.spaces if isinstance(declared, spaces.Dict) else {}
        return spaces.Dict({key: measured(part, known.get(key)) for key, part in shapes.items()})
    if isinstance(shapes, tuple | list):
        fits = isinstance(declared, spaces.Tuple) and len(declared) == len(shapes)
        return spaces.Tuple(map(measured, shapes, declared if fits else [None] * len(shapes)))
    if not hasattr(shapes, "shape"):
        raise EnvironmentFault(
            f"An observation must be arrays, alone or in dicts and tuples, not a {type(shapes).__name__}."
        )
    if declared is not None and declared.shape == shapes.shape:
        return declared
    if shapes.dtype == np.uint8 and len(shapes.shape) > 1:
        return spaces.Box(0, 255, shapes.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, shapes.shape)


def from_gymnax_space(space: Any) -> spaces.Space[Any]:
    """JaxMARL's spaces are gymnax's, with one more."""
    if isinstance(space, spaces.Space):
        return space
    if isinstance(parts := getattr(space, "spaces", None), Mapping):
        return spaces.Dict({key: from_gymnax_space(part) for key, part in parts.items()})
    if parts is not None:
        return spaces.Tuple(map(from_gymnax_space, parts))
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    if hasattr(space, "num_categories"):
        return spaces.MultiDiscrete(np.asarray(space.num_categories))
    return box(space.low, space.high, space.shape, space.dtype)


def box(low: Any, high: Any, shape: Any, dtype: Any) -> spaces.Box:
    shape = tuple(map(int, np.ravel(shape)))
    dtype = np.uint8 if np.dtype(dtype) == np.uint8 else np.float32
    low, high = (np.broadcast_to(np.asarray(bound, dtype), shape) for bound in (low, high))
    return spaces.Box(low, high, shape, dtype)


def _blank_action(space: Any) -> Nest:
    if isinstance(space, spaces.Dict):
        return {key: _blank_action(part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_blank_action, space))
    return jnp.zeros(space.shape, jax.dtypes.canonicalize_dtype(space.dtype))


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
        return (
            jax.lax.convert_element_type(array, array.dtype)
            if getattr(array, "weak_type", False)
            else array
        )

    return jax.tree.map(convert, nest)
