"""Every built-in system, on experience from a real executor."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from built_in import (
    CASES,
    KEY,
    build,
    case,
    context,
    experience,
    first_step,
    planned,
    quickly,
    random_params,
    spec_of,
    updater,
)
from numpy.testing import assert_allclose
from support import Actor
from toys import Constant, Shifts

from mava_like import Experiment, UsageError
from mava_like.compute.acting import JointPolicy
from mava_like.compute.context import at_step
from mava_like.compute.evaluation import EvaluationLoop
from mava_like.compute.learner import Learner, named_arrays
from mava_like.compute.shapes import equations_of
from mava_like.envs.adapters import open_environment
from mava_like.learning import inputs, teams
from mava_like.learning.networks import at_time
from mava_like.rollout.game import Game
from mava_like.rollout.query import LONE, pack_context
from mava_like.systems import BUILT_IN
from mava_like.systems.dial import regularize


@functools.cache
def update_of(name):
    return updater(case(name)[0])


def updated(name, batch):
    state, metrics, _ = update_of(name)(case(name)[1], batch)
    return state, named_arrays(jax.device_get(state)) | metrics


def test_every_system_has_a_case():
    assert CASES.keys() == BUILT_IN.keys()


@pytest.mark.parametrize("name", CASES)
def test_on_a_changing_team_with_masks(name):
    """`Shifts` itself rejects illegal actions, and actions for the absent."""
    system, state, batch = case(name)
    learned, after = updated(name, batch)
    assert all(np.isfinite(array).all() for array in after.values())
    before, now = (named_arrays(system.policy(each)) for each in (state, learned))
    assert any((before[key] != array).any() for key, array in now.items())

    carry, seen = first_step(batch)
    greedy = quickly(lambda params: system.act(params, carry, seen, KEY, context(evaluation=True)))
    for group, action in greedy(system.policy(learned))[0].items():
        assert np.take_along_axis(seen[group].legal, action.discrete, -1).all()
        assert np.isfinite(action.continuous).all()

    # What stands in the slots of the absent changes nothing.
    def scramble(by_group):
        def where_absent(group, x):
            acted = batch.acted[group].reshape(batch.acted[group].shape + (1,) * (x.ndim - 3))
            return np.where(acted, x, 1 - np.minimum(x, 1))

        return {g: jax.tree.map(functools.partial(where_absent, g), x) for g, x in by_group.items()}

    # What the absent are paid counts for a team, and PPO credits it to the step before they died.
    is_counted = system.data.team_reward or name.endswith("ppo")
    reward = batch.reward if is_counted else scramble(batch.reward)
    _, scrambled = updated(name, batch._replace(action=scramble(batch.action), reward=reward))
    for key, array in after.items():
        assert_allclose(scrambled[key], array, rtol=1e-5, atol=1e-7, err_msg=key)


@pytest.mark.parametrize(
    "name",
    [name if name == "ppo" else pytest.param(name, marks=pytest.mark.slow) for name in CASES],
)
def test_two_devices_give_the_same_update(name):
    system, state, batch = case(name)
    _, after = updated(name, batch)
    two = Learner(system, 0, num_devices=2)
    two.initialize(named_arrays(state))
    staged = two.stage(jax.tree.map(lambda x: x[None], batch))
    assert len(jax.tree.leaves(staged)[0].addressable_shards) == 2
    metrics, _ = two.update(staged, {"executor_steps": 100, "trainer_steps": 0})
    split = named_arrays(jax.device_get(two.state)) | metrics
    # Adam turns a rounding error in a gradient that should be zero into a whole step, so a few
    # weights may differ by the learning rate. Statistics may not.
    close = np.concatenate(
        [np.isclose(split[key], after[key], rtol=1e-3, atol=1e-5).ravel() for key in after]
    )
    assert close.mean() > 0.99
    for key in after:
        if "moments" in key or "statistics" in key or "loss" in key:
            assert_allclose(split[key], after[key], rtol=2e-3, atol=1e-4, err_msg=key)


@pytest.mark.parametrize("name", CASES)
def test_every_float_setting_that_may_change_can_be_traced(name):
    system, state, batch = case(name)
    values = {
        field.name: np.float32(value)
        for field in dataclasses.fields(system.config)
        if isinstance(value := getattr(system.config, field.name), float)
        and not field.metadata["fixed"]
    }
    assert {"learning_rate", "discount", "max_gradient_norm"} <= values.keys()
    values["weight_decay"] = np.float32(0)

    def step(values, state, batch):
        traced = type(system)(dataclasses.replace(system.config, **values), system.spec)
        traced.act(traced.policy(traced.init(KEY)), *first_step(batch), KEY, context())
        return traced.update(state, batch, KEY, context())[0]

    program, shapes = jax.make_jaxpr(step, return_shape=True)(values, state, batch)
    assert jax.tree.structure(shapes) == jax.tree.structure(state)
    # On a GPU, each turn of a loop whose length depends on data would ask the host.
    assert not {"while", "pure_callback", "io_callback"} & {
        x.primitive.name for x in equations_of(program)
    }


@pytest.mark.parametrize("name", ["mappo", "happo", "sable", "r2d2", "dial", "maddpg", "masac"])
def test_the_next_memory_follows_from_the_last(name):
    system, state, batch = case(name)
    carry, seen = first_step(batch)
    act = quickly(lambda carry: system.act(system.policy(state), carry, seen, KEY, context())[1])
    both = jax.tree.leaves(act(carry)), jax.tree.leaves(act(jax.tree.map(lambda x: x + 1, carry)))
    assert not all(map(np.array_equal, *both))


def test_evaluation_scores_each_agent_of_a_changing_team():
    system, state, _ = case("vdn")
    played = EvaluationLoop(JointPolicy({LONE: system}), Game(open_environment(Shifts)), 2).play(
        system.policy(state), {}, 4, 0
    )
    assert played.agent_returns == {"early": 2, "cut": 3, "late": 2, "odd": 6}


def test_recurrent_state_does_not_outlive_its_episode():
    system, state, batch = case("dial")
    actor, carries = Actor(system, 2, evaluation=True), []
    for sequence in (3, 0, 9, 0):
        for step in range(2, 5):
            seen = jax.tree.map(lambda x: x[[sequence] * 2, step], batch.observation)  # noqa: B023
            actor.act(system.policy(state), seen, np.full(2, step == 2))
        carries.append(np.concatenate([x.ravel() for x in jax.tree.leaves(actor.carry)]))
    assert (carries[0] != carries[2]).any()
    np.testing.assert_array_equal(carries[1], carries[3])


def test_ppo_trains_on_the_recurrent_state_that_acted_across_resets():
    system, state, batch = case("mappo")

    @quickly
    def log_prob(state):
        observed = inputs.for_training(system, state, batch)
        policy, _ = system._forward((state.actor, state.critic), observed, batch.carry)["early"][:2]
        return at_time(policy, slice(-1)).log_prob(batch.action["early"])

    acted = batch.acted["early"]
    assert not batch.valid.all()
    assert_allclose(log_prob(state)[acted], batch.extras["early"][acted], atol=1e-6)


@functools.cache
def two_steps():
    config = {"dueling": False, "n_step": 1, "discount": 0.5}
    return config, *experience("madqn", "two_step_game", 2, num_envs=1, system_config=config)


def with_constant_values(name, values, **config):
    """Returns a system on the two-step game whose online and target Q-values are set by hand."""
    common, system, state, batch = two_steps()
    system = build(name, system.spec, **common, **config)

    def network(biases):
        params = jax.tree.map(jnp.zeros_like, state.online)
        params["agents"]["agent_0"]["q"]["b"] = jnp.array(biases)
        return params

    state = state._replace(online=network(values[0]), target=network(values[1]))
    action = batch.action["agent_0"]._replace(discrete=np.zeros((2, 1, 2, 1), np.int32))
    reward = {"agent_0": np.array([[[1.0, 1.0]], [[7.0, 7.0]]], np.float32)}
    batch = batch._replace(action={"agent_0": action}, reward=reward, weight=np.array([1.0, 0.5]))
    return system, state, batch


def h(x):
    return np.sqrt(x + 1) - 1 + 1e-3 * x


@pytest.mark.parametrize(
    ("name", "config", "target_values", "errors"),
    [
        # Online values are 1 and 2, so double Q asks the target about the second action.
        ("madqn", {}, [9.0, 4.0], [1 + 0.5 * 4 - 1, 7 - 1]),
        ("madqn", {"double_q": False}, [9.0, 4.0], [1 + 0.5 * 9 - 1, 7 - 1]),
        ("vdn", {}, [9.0, 4.0], [1 + 0.5 * 8 - 2, 7 - 2]),
        ("madqn", {"rescale_values": True}, [h(9.0), h(4.0)], [h(1 + 0.5 * 4) - 1, h(7) - 1]),
    ],
)
def test_q_losses(name, config, target_values, errors):
    system, state, batch = with_constant_values(name, ([1.0, 2.0], target_values), **config)
    _, metrics, priorities = updater(system)(state, batch)
    assert_allclose(metrics["loss"], (0.5 * errors[0] ** 2 + 0.25 * errors[1] ** 2) / 2, rtol=1e-4)
    assert_allclose(priorities, np.abs(errors), rtol=1e-4, atol=1e-5)


def test_an_illegal_action_is_no_target():
    system, state, batch = with_constant_values("madqn", ([1.0, 2.0], [9.0, 4.0]))
    seen = batch.observation["agent_0"]
    batch = batch._replace(observation={"agent_0": seen._replace(legal=seen.legal & [True, False])})
    assert updater(system)(state, batch)[2][0] == pytest.approx(1 + 0.5 * 9 - 1)


def test_sac_bootstraps_from_the_lower_target_critic():
    """The critics are constants, and the temperature is too small to count."""
    _, state, batch = case("sac")

    def constant(critics, first, second):
        critics = jax.tree.map(np.zeros_like, critics)
        heads = (layer for layer in critics.values() if layer["b"].shape == (1,))
        for head, value in zip(heads, (first, second), strict=True):
            head["b"] = np.float32([value])
        return critics

    state = {
        name: own._replace(
            critics=constant(own.critics, 1, 3),
            target_critics=constant(own.critics, 10, 6),
            log_temperature=np.float32(-99),
        )
        for name, own in state.items()
    }
    ones = functools.partial(jax.tree.map, np.ones_like)
    batch = batch._replace(
        **{f: ones(getattr(batch, f)) for f in ("reward", "discount", "acted", "valid")}
    )
    target = 1 + 0.99 + 0.99**2 * 6
    loss = update_of("sac")(state, batch)[1]["critic_loss"]
    assert loss == pytest.approx(0.5 * (1 - target) ** 2 + 0.5 * (3 - target) ** 2, rel=1e-5)


def test_epsilon_follows_the_global_count_or_the_executor():
    madqn, r2d2 = (build(name, spec_of("CartPole-v1")) for name in ("madqn", "r2d2"))
    assert madqn.epsilon(context(25_000)) == pytest.approx(0.525)
    by_executor = [r2d2.epsilon(context(0, index, 3)) for index in range(3)]
    assert_allclose(by_executor, [0.4, 0.4**4.5, 0.4**8], rtol=1e-5)


@pytest.mark.slow
def test_dial_gradients_cross_agents_only_through_messages():
    system, state, batch = experience("dial", "switch_riddle", 200)
    (seen,) = system._training_inputs(state, batch, batch.carry)[0].values()

    def second_days_value(system, features):
        changed = {"prisoner_0": seen._replace(features=features)}
        (values, _), _ = system.q_values(
            state.online["agents"], KEY, changed, batch.carry["memory"]
        )
        return values["prisoner_0"][:, 1, 0].sum()

    in_room = seen.legal[..., 1]
    passes_on = in_room[:, 0, 1:] & in_room[:, 1, :1] & seen.remember[:, 1, :1]
    assert passes_on.any()
    for messages in (True, False):
        value = functools.partial(second_days_value, build("dial", system.spec, messages=messages))
        from_others = np.abs(quickly(jax.grad(value))(seen.features)[:, 0, 1:]).sum(-1) > 0
        np.testing.assert_array_equal(from_others, passes_on & messages)
    assert regularize(jnp.array([-0.1, 0.1]), None, 2.0).tolist() == [0, 1]


def test_flashsac_holds_its_noise_for_zeta_distributed_times():
    system, state, _ = case("flashsac")
    seen = {name: teams.blank_observation(group) for name, group in system.spec.groups.items()}
    seen = jax.tree.map(lambda x: np.repeat(x, 500, 0), seen)
    carry, noises = jax.tree.map(lambda x: np.stack([x] * 500), system.initial_carry()), []
    act = quickly(
        lambda carry, key: system.act(system.policy(state), carry, seen, key, context())[1]
    )
    for step in range(19):
        carry = act(carry, np.uint32([0, step]))
        noises.append(np.asarray(carry["early"][0])[..., 0])
    held = np.argmax(np.array(noises) != noises[0], axis=0)
    assert held.max() <= 16
    assert (held == 1).mean() == pytest.approx(1 / np.sum(1 / np.arange(1, 17) ** 2), abs=0.04)


@pytest.mark.parametrize(("rate", "share"), [(1.0, 0.5), ("linear:1:1", 1.0)])
def test_flashsacs_rate_halves_unless_it_has_a_schedule(rate, share):
    system = build("flashsac", spec_of("Pendulum-v1"), learning_rate=rate, learning_rate_steps=1)

    @quickly
    def second_step(context):
        traced, _ = at_step(system, context)
        optimizer, one = traced.optimizer(), jnp.ones(1)
        return optimizer.update(one, optimizer.update(one, optimizer.init(one), one)[1], one)[0]

    assert second_step(pack_context({"executor_steps": 1}))[0] == pytest.approx(-share, rel=1e-4)


@pytest.mark.parametrize("name", ["ppo", "pqn", "madqn", "mad4pg"])
def test_a_time_limit_is_not_the_end(name):
    """Episodes of five steps pay 1 a step. With a discount of 0.9, that is worth 10, not 4.1."""
    config = {"discount": 0.9, "hidden_sizes": [8], "learning_rate": 0.01, "batch_size": 64}
    if name in ("ppo", "pqn"):
        config |= {"rollout_length": 8, "num_epochs": 1, "normalize_returns": False}
    else:
        config |= {"target_update_rate": 0.2}
    config |= {"normalize_observations": False}
    system, state, batch = experience(name, Constant, 64, system_config=config)
    update = updater(system)
    for _ in range(1000):
        state, metrics, _ = update(state, batch)
    if name == "ppo":
        observed = inputs.for_training(system, state, batch)
        value = system._forward((state.actor, state.critic), observed, batch.carry)["agent"][
            1
        ].mean()
    assert (value if name == "ppo" else metrics["q_mean"]) == pytest.approx(10, abs=0.5)


@pytest.mark.parametrize(
    ("system", "config", "message"),
    [
        ("sac", {}, "needs continuous actions"),
        ("masac", {}, "masac needs continuous actions"),
        ("qmix", {}, "needs a Discrete action space"),
        ("pqn", {}, "needs a Discrete action space"),
        ("ppo", {"batch_size": 100}, "--batch_size=100 must be a multiple"),
        ("r2d2", {"sequence_stride": 99}, "never be trained on"),
        ("madqn", {"replay_size": 10}, "would never start"),
        ("maddpg", {"critic": "networked"}, "--neighbours"),
        ("mat", {"num_heads": 3}, "multiple of --num_heads=3"),
        ("mat", {"recurrent": True}, "--recurrent cannot be on"),
        ("happo", {"shared_torso": True}, "cannot be on for happo"),
    ],
)
def test_settings_that_cannot_work_are_refused(system, config, message):
    with pytest.raises(UsageError, match=message):
        build(system, spec_of("Pendulum-v1" if "Discrete" in message else "CartPole-v1"), **config)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"system": "madqn", "system_config": {"replay_size": 1e13}}, "GB. Lower --replay_size"),
        ({"trainer_devices": 3}, "does not divide"),
    ],
)
def test_sizes_that_do_not_fit_are_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        planned(Experiment(env="CartPole-v1", **settings))


def test_the_magnet_trails_the_actor_and_its_divergence_is_in_the_loss():
    system, state, batch = case("mappo")
    far = state._replace(magnet=random_params(system, lambda state: state.magnet))
    after, first, _ = update_of("mappo")(far, batch)
    moved = jax.tree.map(lambda old, actor: 0.99 * old + 0.01 * actor, far.magnet, after.actor)
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-6), after.magnet, moved)
    assert first["magnet_kl"] > 100 * update_of("mappo")(state, batch)[1]["magnet_kl"] >= 0
    costs = {"policy_loss": 1, "value_loss": 0.5, "entropy": -0.01, "magnet_kl": 0.1}
    total = sum(cost * first[name] for name, cost in costs.items())
    assert_allclose(first["loss"], total, atol=1e-5)
