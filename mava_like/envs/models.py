"""An environment in JAX as a `Model`, whose steps a search tries out without playing them."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mava_like.batch import Action, Array, Nest
from mava_like.envs.functional import FunctionalEnv, State
from mava_like.envs.spaces import MASK_KEY
from mava_like.envs.team import Team
from mava_like.system import Imagined, Model

_PROBE_STEPS = 12


class Position(NamedTuple):
    """The `Model.state` of B copies."""

    inner: State
    values: dict[str, Array]  # Those that a curriculum set.
    steps: Array  # Of the episode.
    moves: Array  # [B, agents]; who is to move, in the environment's order of agents.


class Imaginer:
    """For one agent, or for agents with equal spaces who take turns."""

    def __init__(self, env: FunctionalEnv, team: Team) -> None:
        self._env, self._given = env, team

    @functools.cached_property
    def _team(self) -> Team:
        return self._given.with_float_features()

    def model(self, position: Position) -> Model:
        # As a `Partial`, the function can pass into a compiled call beside the arrays.
        return Model(position, jax.tree_util.Partial(self._step))

    def _step(self, position: Position, action: Action, key: Array) -> Imagined:
        env, team, count = self._env, self._team, len(position.steps)
        for_all = {
            name: jax.tree.map(lambda x, size=group.size: x[:, None].repeat(size, 1), action)
            for name, group in team.spec.groups.items()
        }
        decoded, steps = team.decode(for_all), position.steps + 1
        actions = {agent: team.pick(decoded, slice(None), agent) for agent in env.agents}

        def step(key: Array, values: Nest, state: State, *rest: Nest) -> Nest:
            state = state._replace(own=_with_new_keys(state.own, key))
            return env.pure_step(key, values, state, *rest)

        keys = jax.random.split(key, count)
        inner, view, outcome = jax.vmap(step)(keys, position.values, position.inner, actions, steps)
        moves = position.moves
        if view.mover is not None:
            moves = view.mover[:, None] == jnp.arange(len(env.agents))
        shown = [
            team.encode(
                agent, view.observations[agent], {MASK_KEY: view.masks.get(agent)}, count, jnp
            )
            for agent in env.agents
        ]
        anything = jnp.ones(
            (count, sum(team.actions[team.slots[env.agents[0]][0]].discrete_sizes)), bool
        )
        shown = [(features, anything if legal is None else legal) for features, legal in shown]
        features, legal = (_of_mover(moves, each) for each in zip(*shown, strict=True))
        paid = outcome.reward, outcome.discount * ~outcome.terminated
        reward, discount = (_of_mover(position.moves, tuple(x.T)) for x in paid)
        following = Position(inner, position.values, steps, moves)
        others = outcome.reward.sum(axis=1) - reward
        keeps_turn = (moves == position.moves).all(axis=1)
        return Imagined(following, features, legal, reward, others, discount, keeps_turn)


class Findings(NamedTuple):
    """What a few steps of a model showed."""

    hides_information: bool
    is_zero_sum: bool


def probe(model: Model, features: Array, legal: Array) -> Findings:
    """Takes first positions, and what their movers see.

    All copies get the same luck and the same choices. If two that have shown the same so far then
    differ, something in their states was hidden.
    """

    @jax.jit
    def step(state: Nest, legal: Array, key: Array) -> Imagined:
        order = jax.random.uniform(key, legal.shape[1:], minval=1, maxval=2)
        chosen = jnp.argmax(legal * order, axis=-1)[:, None]
        action = Action(chosen, jnp.zeros((len(chosen), 0)))
        states, actions = jax.tree.map(lambda x: x[:, None], (state, action))
        return jax.tree.map(
            lambda x: x[:, 0], jax.vmap(model.step, (0, 0, None))(states, actions, key)
        )

    state, shown, goes_on = model.state, np.hstack([features, legal]), np.ones(len(legal), bool)
    is_open = is_zero_sum = True
    for number in range(_PROBE_STEPS):
        state, *fields = step(state, legal, np.array([0, number], np.uint32))
        _, legal, reward, others, discount, _ = fields = jax.device_get(fields)
        _, first, kind = np.unique(shown, return_index=True, return_inverse=True, axis=0)
        following = np.column_stack(fields)
        is_open &= np.allclose(
            following[goes_on], following[first[kind.ravel()]][goes_on], atol=1e-5
        )
        is_zero_sum &= np.allclose(reward[goes_on], -others[goes_on])
        shown, goes_on = np.column_stack([kind.ravel(), following]), goes_on & (discount > 0)
    return Findings(not is_open, is_zero_sum)


def _of_mover(moves: Array, by_agent: tuple[Array, ...]) -> Array:
    chosen = by_agent[0]
    for index, own in enumerate(by_agent[1:], 1):
        chosen = jnp.where(moves[:, index].reshape(-1, *[1] * (own.ndim - 1)), own, chosen)
    return chosen


def _with_new_keys(state: Nest, key: Array) -> Nest:
    """Some environments keep their key in their state, which would tell a search the true future."""
    leaves, structure = jax.tree.flatten(state)
    for index, leaf in enumerate(leaves):
        is_typed = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        data = jax.random.key_data(leaf) if is_typed else leaf
        if is_typed or (data.dtype == np.uint32 and data.shape[-1:] == (2,)):
            bits = jax.random.bits(jax.random.fold_in(key, index), data.shape, np.uint32)
            impl = jax.random.key_impl(leaf) if is_typed else None
            leaves[index] = jax.random.wrap_key_data(bits, impl=impl) if is_typed else bits
    return jax.tree.unflatten(structure, leaves)
