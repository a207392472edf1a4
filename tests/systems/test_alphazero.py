"""The search: what it is handed, what it finds, and where it is refused."""

import json
from types import SimpleNamespace
from typing import NamedTuple

import games
import jax
import jax.numpy as jnp
import jax_toys
import numpy as np
import pytest
from built_in import KEY, build, quickly
from support import needs, records

import mava_like
from mava_like import Experiment, UsageError
from mava_like.batch import Action
from mava_like.cli.policies import evaluate, export
from mava_like.compute.acting import JointPolicy
from mava_like.compute.evaluation import EvaluationLoop
from mava_like.envs.adapters import open_environment
from mava_like.rollout.game import Game
from mava_like.rollout.query import LONE, Query

SMALL = {"hidden_sizes": [16], "batch_size": 32, "min_replay_size": 64, "num_simulations": 8}


class Nim:
    """As Pgx. Take one or two of the stones, and win with the last. Taking one of 4 earns another move.

    Who faces 3 loses. So does who faces 4, since the usual winning move now leaves 3 to oneself.
    """

    num_players, num_actions = 2, 2

    def __init__(self, stones=5):
        self._stones = stones

    def init(self, key):
        return self._position(self._stones, jax.random.randint(key, (), 0, 2), jnp.zeros(2))

    def step(self, state, action, key):
        left, mover = state.moves - action - 1, state.current_player
        rewards = (left == 0) * jnp.where(jnp.arange(2) == mover, 1.0, -1.0)
        moves_again = (state.moves == 4) & (action == 0)
        return self._position(left, jnp.where(moves_again, mover, 1 - mover), rewards)

    def _position(self, left, mover, rewards):
        shown, mask = jax.nn.one_hot(left, 8), jnp.array([True, left != 1])
        return jax_toys.Position(left, shown, mover, mask, rewards, left <= 0, False)


class Flip(NamedTuple):
    key: jax.Array
    side: int


class Coin(jax_toys.Walk):
    """Guess a coin. It is tossed with a key that the state holds, or at the start if it is `hidden`."""

    def __init__(self, hidden=False, typed=False):
        super().__init__()
        self._hidden, self._typed = hidden, typed

    def action_space(self, params):
        return SimpleNamespace(n=2)

    def reset_env(self, key, params):
        held = jax.random.wrap_key_data(key) if self._typed else key
        return jnp.zeros(2), Flip(held, jax.random.bernoulli(key) * self._hidden)

    def step_env(self, key, state, action, params):
        side = state.side if self._hidden else jax.random.bernoulli(state.key)
        return jnp.zeros(2), state, 1.0 * (action == side), True, {}

    def is_terminal(self, state, params):
        return True


def untrained(env, kwargs=None, **config):
    environment = open_environment(env, kwargs)
    system = build("alphazero", environment.team.spec, hidden_sizes=[8], **config)
    return environment, JointPolicy({LONE: system}), system.policy(quickly(system.init)(KEY))


def test_a_models_step_is_the_environments_own():
    envs = open_environment(jax_toys.Duel).traced(1)
    model, found = envs.model(jax.jit(envs.reset)(0)[0]), []
    state, step = model.state, jax.jit(model.step)
    for _ in range(5):
        state, *fields = step(state, Action(np.zeros((1, 1), int), np.zeros((1, 0))), KEY)
        features, legal, *rest = (x[0].tolist() for x in fields)
        found.append((*features, legal.index(False), *rest))
    assert found == [
        (1, 1, 1, -1, 1, False),
        (2, 2, -2, 2, 1, True),
        (3, 0, -3, 3, 1, False),
        (4, 1, 4, -4, 1, False),
        (5, 2, -5, 5, 0, False),
    ]


def test_the_search_minds_masks_and_a_second_move_in_a_row():
    """With no training. By the usual rules, the best move from 6 would not be to leave 4."""
    environment, policy, params = untrained(Nim, num_simulations=64)
    search, taken = quickly(lambda query: policy.decide(True, params, query)[LONE]), {}
    for stones in 1, 2, 6:
        state, seen = Nim(stones).init(KEY), environment.team.blank(1, with_state=False)
        info = {"action_mask": state.legal_action_mask}
        environment.team.write(
            seen, slice(1), f"player_{state.current_player}", state.observation, info
        )
        asked = policy.blank_carry(1), seen.observation, np.ones(1, bool), KEY, policy.context({})
        (action,) = search(Query(*asked, environment.model_of(state))).actions.values()
        taken[stones] = 1 + action.discrete[0, 0, 0]
    assert taken == {1: 1, 2: 2, 6: 2}


def test_among_even_moves_the_target_is_flatter_than_the_network():
    environment, policy, params = untrained(Nim, {"stones": 7}, num_simulations=1)
    params["network"] = jax.tree.map(jnp.zeros_like, params["network"])
    params["network"]["player_0"]["policy"]["b"] = jnp.log(jnp.array([9.0, 1.0]))
    envs = environment.traced(1)
    state, seen = jax.jit(envs.reset)(0)
    asked = policy.blank_carry(1), seen.observation, np.ones(1, bool), KEY, policy.context({})
    decide = quickly(lambda query: policy.decide(False, params, Query(*query, envs.model(state))))
    assert decide(asked)[LONE].extras["player_0"][0] == pytest.approx([0.75, 0.25])


def test_a_share_of_the_moves_in_training_is_random_and_legal():
    system = untrained(Nim, random_moves=0.5)[1].systems[LONE]
    legal = np.tile([True, False, True], (4000, 1))
    choices = quickly(system._explore)(np.zeros(4000, np.int32), legal, KEY)
    assert np.bincount(choices) / 4000 == pytest.approx([0.75, 0, 0.25], abs=0.02)


@pytest.mark.parametrize("typed", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_key_in_the_state_does_not_tell_the_search_the_future(typed):
    environment, policy, params = untrained(Coin, {"typed": typed}, num_simulations=2)
    result = EvaluationLoop(policy, Game(environment), 500).play(params, {}, 500, 0)
    assert result.mean_return == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {}, "needs an environment in JAX"),
        (
            "pgx/kuhn_poker",
            {},
            "hidden from the players, so a search on the true state would cheat",
        ),
        (Coin, {"env_kwargs": {"hidden": True}}, "hidden from the players"),
        (jax_toys.Squad, {}, "one agent, or two with equal spaces who take turns"),
        (jax_toys.Walk, {"env_kwargs": {"continuous": True}}, "one discrete action"),
        (jax_toys.Walk, {"inference": "central"}, "central cannot search"),
        (jax_toys.Walk, {"system_config": {"num_simulations": 0}}, "at least 1 in training"),
    ],
)
def test_where_it_cannot_search_it_is_refused(env, settings, message):
    if str(env).startswith("pgx"):
        needs("pgx")
    with pytest.raises(UsageError, match=message):
        mava_like.build_program(Experiment("alphazero", env, launcher="inline", **settings))


@pytest.mark.slow
def test_it_learns_a_game_and_plays_with_and_without_its_search(tmp_path, capsys):
    env, run = f"{__file__}:Nim", f"--run_dir={tmp_path}"
    settings = {"envs_per_executor": 16, "eval_interval": 10**6, "launcher": "inline"}
    settings |= {"env_kwargs": {"stones": 7}, "system_config": SMALL | {"samples_per_insert": 16}}
    for steps in 1500, 3000:
        mava_like.train(Experiment("alphazero", env, run_dir=tmp_path, max_steps=steps, **settings))
    policy = mava_like.load_policy(tmp_path)
    values = [policy.predict(Nim(n).init(KEY)).popitem()[1]["value"] for n in range(1, 7)]
    assert list(np.sign(values)) == [1, 1, -1, -1, 1, 1]
    assert policy.act(Nim(6).init(KEY)) == 1  # It leaves 4, or 5 would win for the other.

    evaluate([run, "--num_simulations=0", f"--opponents={games.__file__}:first_legal", "--json"])
    assert json.loads(capsys.readouterr().out)["win_rate"] >= 0.5
    assert mava_like.tournament([tmp_path, "random"], episodes=50).win_rate[0][1] > 0.7
    export([run, f"--out={tmp_path}/a.onnx"])
    assert "the network alone" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"num_executors": 1, "opponents": "latest,past,random", "launcher": "auto"},
        {"opponents": f"{games.__file__}:first_legal"},
    ],
    ids=["scanning", "script"],
)
def test_executors_search_too(settings, tmp_path):
    """The untrained network's policy is even, so a sharper target can only come from the search."""

    class Watched(mava_like.systems.AlphaZero):
        def update(self, state, batch, key, context):
            state, metrics, priorities = super().update(state, batch, key, context)
            ((features, *_),), (target,) = batch.observation.values(), batch.extras.values()
            has_two = features[:, 0, :, 2].any(axis=-1)
            return state, metrics | {"takes_both": target[:, 0, 1].mean(where=has_two)}, priorities

    config = SMALL | {"learning_rate": 1e-9, "batch_size": 128}
    settings = {"launcher": "inline", "envs_per_executor": 8, "log_interval": 4} | settings
    given = {"system_config": config, "max_steps": 1500, "eval_interval": 10**6}
    mava_like.train(Experiment(Watched, f"{__file__}:Nim", run_dir=tmp_path, **given, **settings))
    assert records(tmp_path, "trainer")[-1]["takes_both"] > 0.9
