"""What each system predicts, and what its actors and critics see under `--critic_keys`."""

import functools

import jax
import numpy as np
import pytest
from built_in import CASES, CONTINUOUS, KEY, build, context, quickly, random_params, spec_of
from gymnasium import spaces
from numpy.testing import assert_allclose
from papers import Informed, blind

from mava_like import UsageError
from mava_like.batch import Observation
from mava_like.compute.learner import named_arrays
from mava_like.envs.team import AgentSpaces, Team
from mava_like.learning import inputs
from mava_like.learning.critic_keys import actors_view
from mava_like.learning.hook_checks import blank_batch

PPO_FAMILY = "ppo", "mappo", "happo", "mat", "sable"
Q_LEARNERS = "qmix", "pqn", "dial"
ENVS = 500


def team_spec(continuous, secret_size=2):
    """Two agents, whose secret lies between their other parts, and a global state without it."""
    parts = {"a": (1,), "secret": (secret_size,), "z": (2,)}
    observation = spaces.Dict({key: spaces.Box(-9, 9, shape) for key, shape in parts.items()})
    action = spaces.Box(-1, 1, (2,)) if continuous else spaces.Discrete(3)
    return Team(dict.fromkeys("xy", AgentSpaces(observation, action)), spaces.Box(0, 1, (4,))).spec


def with_secret(name, secret_size=2):
    config, continuous = CASES[name]
    config = config | ({"neighbours": {"x": ["y"]}} if "neighbours" in config else {})
    keys = [] if name in ("dial", "alphazero") else ["secret"]
    return build(name, team_spec(continuous, secret_size), **config, critic_keys=keys)


@functools.cache
def played(name):
    """Returns predictions, greedy actions and sampled ones, for each of two secrets."""
    system = with_secret(name)
    params, (group,) = random_params(system, system.predictor), system.spec.groups.values()
    carry = jax.tree.map(lambda x: np.stack([x] * ENVS), jax.device_get(system.initial_carry()))
    legal = np.tile(np.array([True, False, True])[: sum(group.discrete_sizes)], (ENVS, 2, 1))

    @quickly
    def play(params, features):
        seen = {"x": Observation(features, legal, np.ones((ENVS, 2), bool))}
        trained = context()._replace(trainer_steps=np.float32(1))
        greedy = trained._replace(evaluation=True)
        actions = [system.act(params, carry, seen, KEY, each)[0]["x"] for each in (greedy, trained)]
        return system.predict(params, carry, seen, greedy, np.ones((ENVS, 4), "f"))["x"], *actions

    rows = ([[0.3, secret, secret, -0.2, 0.5], [0.1, secret, 0, 0.4, 0]] for secret in (1, -1))
    return [jax.device_get(play(params, np.tile(np.float32(row), (ENVS, 1, 1)))) for row in rows]


@pytest.mark.parametrize(
    "name", [*PPO_FAMILY, *Q_LEARNERS, "maddpg", "mad4pg", *CONTINUOUS, "bc", "implicit_q"]
)
def test_predictions_describe_the_actions_that_the_system_takes(name):
    found, greedy, sampled = played(name)[0]
    if name in Q_LEARNERS:
        assert found.keys() == {"q_values", "value"}
        np.testing.assert_array_equal(found["q_values"].argmax(-1), greedy.discrete[..., 0])
        assert (found["q_values"][..., 1] == -np.inf).all()
        np.testing.assert_array_equal(found["value"], found["q_values"].max(-1))
        return
    assert ("value" in found) == (name in PPO_FAMILY)
    if CASES[name][1]:
        assert_allclose(found["mean"], greedy.continuous, atol=1e-5)
        assert ("std" in found) == (name != "mad4pg")
        if "std" in found and name != "implicit_q":  # Its samples are clipped to the bounds.
            assert_allclose(found["std"][0], sampled.continuous.std(0), rtol=0.2)
    else:
        np.testing.assert_array_equal(found["probabilities"].argmax(-1), greedy.discrete[..., 0])
        shares = np.eye(3)[sampled.discrete[:, 0, 0]].mean(0)
        assert_allclose(found["probabilities"][0, 0], shares, atol=0.08)
        assert not found["probabilities"][..., 1].any()


@pytest.mark.parametrize("name", [*PPO_FAMILY, "qmix", "pqn", "maddpg", *CONTINUOUS])
def test_critics_and_mixers_see_the_critic_keys_and_no_actor_does(name):
    (found, *actions), (other, *other_actions) = played(name)
    jax.tree.map(np.testing.assert_array_equal, actions, other_actions)
    for key in found:
        is_critic = key == "value" and name in PPO_FAMILY
        assert np.array_equal(found[key], other[key]) != is_critic

    def rows_of_weights(system):
        def update():
            state = system.init(KEY)
            return system.update(state, blank_batch(system, state, KEY, context()), KEY, context())[
                0
            ]

        # The update must take the wider critic too. One size is enough to show that.
        arrays = named_arrays(
            jax.eval_shape(update if system is wide else lambda: system.init(KEY))
        )
        return {key: x.shape for key, x in arrays.items() if key.endswith("/w")}

    wide = with_secret(name, 3)
    before, after = map(rows_of_weights, (with_secret(name), wide))
    grown = [key for key in before if before[key] != after[key] and "optimizer" not in key]
    assert grown and all("critic" in key or "mixer" in key for key in grown)


def test_a_teams_critic_gets_the_state_and_then_each_agents_hidden_parts():
    features = np.float32([[[0, 1, 2, 0, 0], [0, 3, 4, 0, 0]]])
    seen = {"x": Observation(features, None, None)}
    shared = inputs.global_state(with_secret("qmix"), seen, np.full((1, 4), 9.0))
    assert shared.tolist() == [[9, 9, 9, 9, 1, 2, 3, 4]]


def test_an_actors_view_keeps_its_images_and_the_agents_id():
    picture = spaces.Box(0, 255, (16, 16, 3), np.uint8)
    space = spaces.Dict(above=picture, ahead=picture, speed=spaces.Box(0, 1, (2,)))
    (group,) = Team({"x": AgentSpaces(space, spaces.Discrete(2))}).spec.groups.values()
    features, view = actors_view(np.arange(2 * 768 + 3.0), group, ["above"])
    assert features.tolist() == list(range(768, 2 * 768 + 3))
    assert [image.begin for image in view.images] == [0] and view.feature_size == 770
    assert {key: part.begin for key, part in view.parts.items()} == {"ahead": 0, "speed": 768}


@pytest.mark.parametrize(
    ("system", "env", "key", "message"),
    [
        ("ppo", Informed, "anwser", "no part 'anwser'. Its keys are .*'answer'"),
        ("ppo", "CartPole-v1", "answer", "no part 'answer'. It is no Dict"),
        ("vdn", Informed, "answer", "no network would see"),
    ],
)
def test_critic_keys_that_cannot_work_are_refused(system, env, key, message):
    with pytest.raises(UsageError, match=message):
        build(system, spec_of(env), critic_keys=key)


def test_an_actors_encoder_does_not_get_the_hidden_parts():
    system = build("ppo", spec_of(Informed), encoder=blind, critic_keys="grid")
    with pytest.raises(UsageError, match="reads the part 'grid', which --critic_keys hides"):
        jax.eval_shape(system.init, KEY)
