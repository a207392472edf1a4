"""Every built-in system, on experience from a real executor."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import Actor, LonePlan, collect, records
from toys import Constant, Shifts

import mava_like
from mava_like import Experiment, UsageError
from mava_like.compute.context import unpack_context
from mava_like.compute.learner import Learner, named_arrays
from mava_like.learning import teams
from mava_like.learning.networks import at_time, remembered
from mava_like.rollout.query import pack_context
from mava_like.runs.checkpoints import CheckpointFolder
from mava_like.system import Context
from mava_like.systems import BUILT_IN
from mava_like.systems.dial import regularize
from mava_like.systems.ppo import Inputs

ON_POLICY = {
    "hidden_sizes": [8],
    "rollout_length": 8,
    "batch_size": 256,
    "minibatch_size": 128,
    "num_epochs": 1,
}
REPLAY = {"hidden_sizes": [8], "batch_size": 32, "updates_per_call": 2}
MEMORY = {"recurrent": True, "recurrent_size": 8}
SEQUENCES = REPLAY | MEMORY | {"sequence_length": 4, "sequence_stride": 2, "burn_in": 2}
# The settings and whether actions are continuous. Together these use every option's code.
CASES = {
    "ppo": (ON_POLICY | {"shared_torso": True}, True),
    "mappo": (ON_POLICY | MEMORY, False),
    "appo": (ON_POLICY | MEMORY | {"vtrace": True}, False),
    "happo": (ON_POLICY | MEMORY, True),
    "mat": (ON_POLICY | {"num_heads": 2}, False),
    "pqn": (ON_POLICY | MEMORY | {"mixer": "monotonic"}, False),
    "masac": (REPLAY, True),
    "madqn": (REPLAY | {"fingerprints": True, "dueling": False, "prioritized": True}, False),
    "vdn": (REPLAY | {"double_q": False}, False),
    "qmix": (SEQUENCES | {"stored_state": False}, False),
    "r2d2": (SEQUENCES, False),
    "dial": (SEQUENCES, False),
    "maddpg": (SEQUENCES | {"critic": "state"}, False),
    "mad4pg": (REPLAY | {"critic": "networked", "neighbours": {"cut": ["odd"]}}, True),
    "sac": (REPLAY, True),
    "flashsac": (REPLAY | {"actor_width": 8}, True),
    "dmpo": (REPLAY | {"critic_sizes": [8]}, True),
}
COUNTS = {"executor_steps": 100, "trainer_steps": 0}
CONTEXT = unpack_context(pack_context(COUNTS), evaluation=False)


@functools.cache
def experience(name):
    config, continuous = CASES[name]
    return collect(name, Shifts, 32, env_kwargs={"continuous": continuous}, system_config=config)


@functools.cache
def one_device(name):
    return Learner(experience(name)[0].system, 0)


def updated(learner, state, batch):
    learner.initialize(named_arrays(state))
    calls = learner._system.data.updates_per_call
    metrics, _ = learner.update(
        learner.stage(jax.tree.map(lambda x: np.stack([x] * calls), batch)), COUNTS
    )
    return named_arrays(jax.device_get(learner.state)) | metrics


def test_every_system_has_a_case():
    assert CASES.keys() == BUILT_IN.keys()


@pytest.mark.parametrize("name", CASES)
def test_on_a_changing_team_with_masks(name):
    """`Shifts` itself rejects illegal actions, and actions for the absent."""
    plan, state, batch = experience(name)
    system = plan.system
    played = plan.evaluate(system.policy(state), 4, COUNTS)
    assert played.agent_returns == {"early": 2, "cut": 3, "late": 2, "odd": 6}

    learner = one_device(name)
    after = updated(learner, state, batch)
    assert all(np.isfinite(array).all() for array in after.values())
    before = named_arrays(system.policy(state))
    assert any(
        (before[key] != array).any() for key, array in named_arrays(learner.policy()).items()
    )

    # What stands in the slots of the absent changes nothing.
    def scramble(by_group):
        def where_absent(group, x):
            acted = batch.acted[group].reshape(batch.acted[group].shape + (1,) * (x.ndim - 3))
            return np.where(acted, x, 1 - np.minimum(x, 1))

        return {g: jax.tree.map(functools.partial(where_absent, g), x) for g, x in by_group.items()}

    # What the absent are paid counts for a team, and PPO credits it to the step before they died.
    is_counted = system.data.team_reward or name.endswith("ppo")
    reward = batch.reward if is_counted else scramble(batch.reward)
    scrambled = updated(
        learner, state, batch._replace(action=scramble(batch.action), reward=reward)
    )
    for key, array in after.items():
        assert_allclose(scrambled[key], array, rtol=1e-5, atol=1e-7, err_msg=key)


@pytest.mark.parametrize(
    "name",
    [
        name if name in ("ppo", "flashsac") else pytest.param(name, marks=pytest.mark.slow)
        for name in CASES
    ],
)
def test_two_devices_give_the_same_update(name):
    plan, state, batch = experience(name)
    system = plan.system
    after = updated(one_device(name), state, batch)
    # Adam turns a rounding error in a gradient that should be
    # zero into a whole step, so a few weights may differ by the learning rate; statistics may not.
    two = Learner(system, 0, num_devices=2)
    split = updated(two, state, batch)
    assert (
        len(
            jax.tree.leaves(two.stage(jax.tree.map(lambda x: x[None], batch)))[0].addressable_shards
        )
        == 2
    )
    close = np.concatenate(
        [np.isclose(split[key], after[key], rtol=1e-3, atol=1e-5).ravel() for key in after]
    )
    assert close.mean() > 0.99
    for key in after:
        if "moments" in key or "statistics" in key or "loss" in key:
            assert_allclose(split[key], after[key], rtol=2e-3, atol=1e-4, err_msg=key)


@pytest.mark.parametrize("name", ["mappo", "happo", "r2d2", "dial", "maddpg"])
def test_recurrent_state_does_not_outlive_its_episode(name):
    plan, state, batch = experience(name)
    system, carries = plan.system, []
    actor = Actor(system, 2, evaluation=True)
    for earlier in (3, 9):
        for sequence in (earlier, 0):
            for step in range(2, 5):
                seen = jax.tree.map(lambda x: x[[sequence] * 2, step], batch.observation)  # noqa: B023
                actor.act(system.policy(state), seen, np.full(2, step == 2))
            carries.append(np.concatenate([x.ravel() for x in jax.tree.leaves(actor.carry)]))
    assert (carries[0] != carries[2]).any()
    np.testing.assert_array_equal(carries[1], carries[3])


def test_ppo_trains_on_the_recurrent_state_that_acted_across_resets():
    config = CASES["mappo"][0] | {"normalize_observations": False}
    plan, state, batch = collect("mappo", Shifts, 32, system_config=config)
    system = plan.system
    seen = batch.observation["early"]
    inputs = Inputs(seen.features, seen.legal, remembered(batch, "early"), None)
    made, _, _ = system._actor.apply(
        state.actor["early"], system.spec.groups["early"], inputs, batch.carry["early"]
    )
    acted = batch.acted["early"]
    assert not batch.valid.all()
    assert_allclose(
        at_time(made, slice(-1)).log_prob(batch.action["early"])[acted],
        batch.extras["early"][acted],
        atol=1e-6,
    )


def with_constant_values(name, values, **config):
    """Returns a system on the two-step game whose online and target Q-values are set by hand."""
    config = {"dueling": False, "n_step": 1, "discount": 0.5, "recurrent": False} | config
    plan, state, batch = collect(name, "two_step_game", 2, num_envs=1, system_config=config)

    def network(biases):
        params = jax.tree.map(jnp.zeros_like, state.online)
        params["agents"]["agent_0"]["q"]["b"] = jnp.array(biases)
        return params

    state = state._replace(online=network(values[0]), target=network(values[1]))
    action = batch.action["agent_0"]._replace(discrete=np.zeros((2, 1, 2, 1), np.int32))
    reward = {"agent_0": np.array([[[1.0, 1.0]], [[7.0, 7.0]]], np.float32)}
    batch = batch._replace(action={"agent_0": action}, reward=reward, weight=np.array([1.0, 0.5]))
    return plan.system, state, batch


def h(x):
    return np.sqrt(x + 1) - 1 + 1e-3 * x


@pytest.mark.parametrize(
    ("name", "config", "target_values", "errors"),
    [
        # Online values are 1 and 2, so double Q asks the target about the second action.
        ("madqn", {}, [9.0, 4.0], [1 + 0.5 * 4 - 1, 7 - 1]),
        ("madqn", {"double_q": False}, [9.0, 4.0], [1 + 0.5 * 9 - 1, 7 - 1]),
        ("vdn", {}, [9.0, 4.0], [1 + 0.5 * 8 - 2, 7 - 2]),
        ("r2d2", {"rescale_values": True}, [h(9.0), h(4.0)], [h(1 + 0.5 * 4) - 1, h(7) - 1]),
    ],
)
def test_q_losses(name, config, target_values, errors):
    system, state, batch = with_constant_values(name, ([1.0, 2.0], target_values), **config)
    _, metrics, priorities = jax.jit(system.update)(state, batch, jax.random.key(0), CONTEXT)
    assert_allclose(metrics["loss"], (0.5 * errors[0] ** 2 + 0.25 * errors[1] ** 2) / 2, rtol=1e-4)
    assert_allclose(priorities, np.abs(errors), rtol=1e-4, atol=1e-5)


def test_an_illegal_action_is_no_target():
    system, state, batch = with_constant_values("madqn", ([1.0, 2.0], [9.0, 4.0]))
    batch.observation["agent_0"].legal[:, 1, :, 1] = False
    assert jax.jit(system.update)(state, batch, jax.random.key(0), CONTEXT)[2][0] == 1 + 0.5 * 9 - 1


def test_epsilon_follows_the_global_count_or_the_executor():
    def epsilon(name, *numbers):
        system = LonePlan(Experiment(system=name, env="CartPole-v1")).system
        return system.epsilon(Context(*np.float32(numbers), evaluation=False))

    assert epsilon("madqn", 25_000, 0, 0, 1) == pytest.approx(0.525)
    assert_allclose(
        [epsilon("r2d2", 0, 0, index, 3) for index in range(3)], [0.4, 0.4**4.5, 0.4**8], rtol=1e-5
    )


@pytest.mark.parametrize("messages", [True, False])
def test_dial_gradients_cross_agents_only_through_messages(messages):
    plan, state, batch = collect("dial", "switch_riddle", 200, system_config={"messages": messages})
    system = plan.system
    (inputs,) = system._training_inputs(state.observation_moments, batch, batch.carry).values()

    def second_days_value(features):
        seen = {"prisoner_0": inputs._replace(features=features)}
        values, _ = system.q_values(
            state.online["agents"], jax.random.key(0), seen, batch.carry["memory"]
        )
        return values["prisoner_0"][:, 1, 0].sum()

    from_others = (
        np.abs(jax.jit(jax.grad(second_days_value))(inputs.features)[:, 0, 1:]).sum(-1) > 0
    )
    in_room = inputs.legal[..., 1]
    passes_on = in_room[:, 0, 1:] & in_room[:, 1, :1] & inputs.remember[:, 1, :1]
    assert passes_on.any()
    np.testing.assert_array_equal(from_others, passes_on & messages)
    assert regularize(jnp.array([-0.1, 0.1]), None, 2.0).tolist() == [0, 1]


def test_flashsac_holds_its_noise_for_zeta_distributed_times():
    plan, state, _ = experience("flashsac")
    system = plan.system
    actor, noises = Actor(system, 500, evaluation=False), []
    seen = {
        name: jax.tree.map(lambda x: np.repeat(x, 500, 0), teams.blank_observation(g))
        for name, g in system.spec.groups.items()
    }
    for step in range(19):
        actor.act(system.policy(state), seen, np.full(500, step == 0))
        noises.append(actor.carry["early"][0][..., 0])
    held = np.argmax(np.array(noises) != noises[0], axis=0)
    assert held.max() <= 16
    assert (held == 1).mean() == pytest.approx(1 / np.sum(1 / np.arange(1, 17) ** 2), abs=0.04)


@pytest.mark.parametrize("name", ["ppo", "madqn", "mad4pg"])
def test_a_time_limit_is_not_the_end(name, tmp_path):
    config = {"discount": 0.9, "hidden_sizes": [8], "learning_rate": 0.01}
    config |= (
        {"batch_size": 256, "normalize_returns": False, "activation": "tanh"}
        if name == "ppo"
        else {"target_update_rate": 0.2, "normalize_observations": False, "min_replay_size": 100}
    )
    mava_like.train(
        Experiment(
            name,
            Constant,
            system_config=config,
            launcher="inline",
            run_dir=tmp_path,
            max_steps=12_000,
        )
    )
    if name == "ppo":
        # The only input is normalised to zero, so the value follows from the biases.
        state = CheckpointFolder(tmp_path / "checkpoints").latest().read("state")
        hidden = np.tanh(state["critic/agent/torso_0/b"])
        value = hidden @ state["critic/agent/value/w"][:, 0] + state["critic/agent/value/b"][0]
    else:
        value = records(tmp_path, "trainer")[-1]["q_mean"]
    assert value == pytest.approx(10, abs=0.5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"system": "sac"}, "needs continuous actions"),
        ({"system": "qmix", "env": "Pendulum-v1"}, "needs a Discrete action space"),
        ({"system_config": {"batch_size": 100}}, "--batch_size=100 must be a multiple"),
        ({"system": "r2d2", "system_config": {"sequence_stride": 99}}, "never be trained on"),
        ({"system": "madqn", "system_config": {"replay_size": 10}}, "would never start"),
        ({"system": "madqn", "system_config": {"replay_size": 1e13}}, "GB. Lower --replay_size"),
        ({"system": "maddpg", "system_config": {"critic": "networked"}}, "--neighbours"),
        ({"system": "masac"}, "masac needs continuous actions"),
        ({"system": "pqn", "env": "Pendulum-v1"}, "needs a Discrete action space"),
        ({"system": "mat", "system_config": {"num_heads": 3}}, "multiple of --num_heads=3"),
        ({"system": "mat", "system_config": {"recurrent": True}}, "--recurrent cannot be on"),
        ({"system": "happo", "system_config": {"shared_torso": True}}, "cannot be on for happo"),
        ({"trainer_devices": 3}, "does not divide"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        LonePlan(Experiment(**{"env": "CartPole-v1"} | settings))
