"""What defines pqn, happo, mat, sable and masac, on small cases."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from built_in import KEY, experience, quickly
from gymnasium import spaces
from numpy.testing import assert_allclose
from support import records

import mava_like
from mava_like import Experiment
from mava_like.envs.tasks import _TeamGame
from mava_like.learning import inputs
from mava_like.learning.networks import at_time

SMALL = {"hidden_sizes": [8], "rollout_length": 6, "batch_size": 48, "minibatch_size": 48}
SMALL |= {"num_epochs": 1, "normalize_observations": False}


@pytest.mark.parametrize(("mixer", "value"), [("none", 2), ("sum", 4)])
def test_pqn_mixes_the_next_return_with_the_greedy_value(mixer, value):
    config = SMALL | {"mixer": mixer, "discount": 0.5, "q_lambda": 0.25}
    system, state, batch = experience("pqn", "two_step_game", 8, system_config=config)
    online = jax.tree.map(jnp.zeros_like, state.online)
    online["agents"]["agent_0"]["q"]["b"] = jnp.array([1.0, 2.0])

    @quickly
    def lambda_returns(state):
        seen = system._training_inputs(state, batch, batch.carry)
        return system._lambda_returns(state, batch, *seen)[0]

    returns = lambda_returns(state._replace(online=online))
    last = batch.reward["agent_0"][:, 1, 0]
    assert_allclose(returns[:, 1, 0], last, atol=1e-5)
    assert_allclose(returns[:, 0, 0], 0.5 * (0.75 * value + 0.25 * last), atol=1e-5)


def test_happo_moves_one_agent_at_a_time_and_hands_on_its_ratio():
    config = SMALL | {"entropy_cost": 0, "learning_rate": 0.1}
    system, state, batch = experience("happo", "two_step_game", 8, system_config=config)
    name, group = "agent_0", system.spec.groups["agent_0"]

    @quickly
    def turn(log_factor):
        seen, _ = inputs.for_training(system, state, batch)
        learned = (
            state.actor,
            state.optimizer["actor"],
            state.extra,
            jnp.full((8, 6, 1), log_factor),
        )
        (actor, _, _, log_factor), terms = system._update_agent(
            name, seen, batch, {}, jnp.ones((8, 6, 1)), None, learned, 1, KEY
        )
        policy = system._run_actors(actor[name], group, seen[name], batch.carry[name])[0]
        return at_time(policy, slice(-1)), log_factor, terms["policy_loss"]

    policy, log_factor, loss = turn(np.float32(0))
    change = (policy.log_prob(batch.action[name]) - batch.extras[name]) * batch.acted[name]
    assert_allclose(change[..., 0], 0, atol=1e-6)
    assert_allclose(change[..., 1:], log_factor, atol=1e-6)
    assert np.abs(log_factor).max() > 0.01
    assert turn(np.log(np.float32(2)))[2] == pytest.approx(2 * loss)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("system", "recurrent"), [("mat", False), ("sable", True), ("sable", False)]
)
def test_training_sees_the_policy_that_acted_and_only_earlier_actions(system, recurrent):
    config = SMALL | {"hidden_sizes": [8, 8], "num_heads": 2, "recurrent": recurrent}
    system, state, batch = experience(system, "switch_riddle", 8, system_config=config)
    name, acted = "prisoner_0", batch.acted["prisoner_0"]
    seen = at_time(batch.observation, slice(-1)), batch.valid, batch.carry

    @quickly
    def policy_given(seen, action):
        encoded = system._encoded(state.actor, seen)
        return system._policies(state.actor, encoded, seen, {name: action}, batch.acted)[0][name]

    policy = functools.partial(policy_given, seen)
    taken = batch.action[name]
    assert_allclose(policy(taken).log_prob(taken)[acted], batch.extras[name][acted], atol=1e-6)
    other = taken._replace(discrete=taken.discrete ^ np.array([[0], [1], [0]], np.int32))
    changed = policy(other).log_probs[0] != policy(taken).log_probs[0]
    assert changed.any(axis=(0, 1, 3)).tolist() == [recurrent, recurrent, True]


class Opposites(_TeamGame):
    """One step, which pays most if the first agent plays 0.5 and the second its opposite."""

    metadata = {"name": "opposites"}  # noqa: RUF012

    def __init__(self):
        super().__init__(["first", "second"], spaces.Discrete(1))
        self.action_spaces = dict.fromkeys(self.possible_agents, spaces.Box(-1, 1, (1,)))

    def reset(self, seed=None, options=None):
        return self._begin()

    def step(self, actions):
        first, second = (float(actions[agent][0]) for agent in self.possible_agents)
        return self._outcome(-((first - 0.5) ** 2) - (first + second) ** 2, ended=True)

    def _observe(self):
        return dict.fromkeys(self.possible_agents, 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["happo", "mat", "sable", "masac"])
@pytest.mark.usefixtures("optimised")
def test_a_team_learns_to_act_together(name, tmp_path):
    config = {"hidden_sizes": [32], "learning_rate": "linear:3e-3:0"}
    # While its noise is wide, a policy does best at the bounds. It needs many steps to narrow it.
    on_policy = {"batch_size": 256, "minibatch_size": 64, "num_epochs": 8}
    config |= {"samples_per_insert": 16} if name == "masac" else on_policy
    settings = {"launcher": "inline", "run_dir": tmp_path, "max_steps": 8000}
    mava_like.train(Experiment(name, Opposites, {}, config, **settings))
    assert records(tmp_path, "evaluator")[-1]["mean_return"] > -0.03
