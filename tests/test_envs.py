import itertools

import cloudpickle
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from support import TOYS, collect
from toys import Clock, Shifts, Ticker

from mava_like import Action, UsageError
from mava_like.envs.source import open_source
from mava_like.envs.spaces import ActionCodec, ObservationCodec
from mava_like.envs.tasks import SwitchRiddle, TwoStepGame, stateless_cartpole

NESTED = spaces.Dict(
    b=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary([2, 2])]),
    a=spaces.Box(np.array([-1.0, 10.0]), np.array([0.1, 30.0]), dtype=np.float64),
    c=spaces.MultiDiscrete([2, 3], start=[5, 0]),
    d=spaces.Dict(half=spaces.Box(0, np.inf, (1,)), whole=spaces.Box(1, 4, (1,), np.int64)),
)


class Nested(gymnasium.Env):
    observation_space = action_space = NESTED

    def reset(self, seed=None, options=None):
        return NESTED.sample(), {}

    def step(self, action):
        assert NESTED.contains(action), action
        return action, 0.0, False, False, {}


def test_every_action_is_in_its_nested_space():
    _, _, batch = collect(Ticker, Nested, 16)
    action, features = batch.action["agent"], batch.observation["agent"].features[:, 1:]
    # The environment shows each action back, so the two codecs must agree on every part.
    np.testing.assert_allclose(
        features[..., 1], 20 + 10 * np.clip(action.continuous[..., 1], -1, 1), rtol=1e-6
    )
    np.testing.assert_array_equal(features[..., 2:5].argmax(-1), action.discrete[..., 0])
    np.testing.assert_array_equal(features[..., 5:9], action.discrete[..., 1:5])


def test_observations_are_flattened_in_a_fixed_order():
    codec = ObservationCodec(NESTED)
    out = np.zeros((1, codec.size), np.float32)
    raw = {
        "a": [0.0, 20.0],
        "b": (1, [[1, 0], [0, 1]]),
        "c": [6, 0],
        "d": {"half": [7], "whole": [2]},
    }
    codec.encode(raw, out)
    assert out[0].tolist() == [0, 20, 0, 0, 1, 1, 0, 0, 1, 0, 1, 1, 0, 0, 7, 2]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_actions_reach_uneven_bounds_and_never_leave_them(dtype):
    space = spaces.Box(np.array([-0.3, 1e-3], dtype), np.array([0.7, 5e3], dtype), dtype=dtype)
    values = np.array([[-1, -1], [1, 1], [-9, 9]], np.float32)
    low, high, beyond = ActionCodec(space).decode(Action(np.zeros((3, 0), np.int32), values))
    np.testing.assert_allclose([low, high], [space.low, space.high], rtol=1e-6)
    assert all(space.contains(action) for action in (low, high, beyond))


def test_a_mask_that_allows_nothing_gets_one_choice_in_each_part():
    codec = ActionCodec(spaces.MultiDiscrete([2, 3]))
    assert codec.read_mask(([0, 1], [0, 0, 0]), 1).tolist() == [[False, True, True, False, False]]


def test_an_environment_may_put_anything_in_its_info_and_take_no_options():
    class Chatty(Clock):
        def reset(self, seed=None):
            return super().reset(seed=seed)[0], None

        def step(self, action):
            note = [1, "draw", None, {"by": 2}][self.np_random.integers(4)]
            path = np.zeros(self.np_random.integers(9))
            return *super().step(action)[:4], {"path": path, "note": note, "action_mask": None}

    _, _, batch = collect(Ticker, Chatty, 8, num_envs=8)
    assert batch.observation["agent"].features[:, :6, 0, 1].tolist() == [[0, 1, 2, 3, 4, 5]] * 8


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
@pytest.mark.parametrize(
    "mask",
    [
        np.int8([0, 1, 1, 0, 0, 1, 1]),
        [[0, 1], [1, 0], [0, 1, 1]],
        {"a": np.int8([0, 1]), "b": None, "c": (np.int8([1, 0]), np.int8([0, 1, 1]))},
    ],
    ids=["flat", "parts", "nested"],
)
def test_each_form_of_a_mask_in_info(mask, mode):
    class Masked(Clock):
        action_space = spaces.Dict(
            a=spaces.Discrete(2), b=spaces.Box(0, 1, (1,)), c=spaces.MultiDiscrete([2, 3])
        )

        def reset(self, seed=None, options=None):
            return super().reset(seed=seed)[0], {"action_mask": mask}

        def step(self, action):
            return *super().step(action)[:4], {"action_mask": mask}

    def batched(num_envs):
        return SyncVectorEnv([Masked] * num_envs, autoreset_mode=mode)

    _, _, batch = collect(Ticker, batched if mode else Masked, 2)
    assert (batch.observation["agent"].legal == [0, 1, 1, 0, 0, 1, 1]).all()


def test_the_old_form_of_a_parallel_reset_is_named():
    class Old(TwoStepGame):
        def reset(self, seed=None):
            return super().reset(seed)[0]

    with pytest.raises(UsageError, match=r"must return \(observations, infos\)"):
        open_source(Old)


def test_agents_that_leave_and_join_keep_masked_slots():
    plan, _, batch = collect(
        "ppo", Shifts, 2, system_config={"rollout_length": 7, "batch_size": 14}
    )
    assert {name: g.agents for name, g in plan.system.spec.groups.items()} == {
        "early": ("early", "cut", "late"),
        "odd": ("odd",),
    }
    assert batch.acted["early"][0].T.tolist() == [
        [1, 1, 0, 0, 0, 0, 0],
        [1, 1, 1, 0, 0, 0, 0],
        [0, 0, 0, 0, 1, 1, 0],
    ]
    assert batch.discount["early"][0].T.tolist() == [
        [1, 0, 0, 0, 0, 0, 0],
        [1, 1, 1, 0, 0, 0, 0],
        [0, 0, 0, 0, 1, 0, 0],
    ]
    assert batch.observation["early"].features[0, 3, 1, 0] == 3  # The truncated one's last.
    assert batch.valid[0].tolist() == [1, 1, 1, 1, 1, 1, 0]
    assert batch.observation["early"].legal.any(-1).all()


def groups(env, **options):
    return {name: g.agents for name, g in open_source(env, **options).team.spec.groups.items()}


def test_unlike_agents_get_a_network_each_and_keys_override_sharing():
    assert list(groups("mpe2.simple_speaker_listener_v4")) == ["listener_0", "speaker_0"]
    assert len(groups(Shifts, shared_weights=False)) == 4
    assert groups(Shifts, net_keys={"cut": "solo"}) == {
        "early": ("early", "late"),
        "odd": ("odd",),
        "solo": ("cut",),
    }
    with pytest.raises(UsageError, match="different spaces"):
        groups(Shifts, net_keys={"cut": "x", "odd": "x"})


@pytest.mark.parametrize(
    "name",
    [
        "CartPole-v1",
        "gymnasium.envs:CartPole-v1",
        f"{TOYS}:Clock",
        "toys:Clock",
        "stateless_cartpole",
    ],
)
def test_each_way_to_name_an_environment(name):
    assert groups(name) == {"agent": ("agent",)}


def test_a_file_named_like_another_module_still_travels(tmp_path):
    (tmp_path / "random.py").write_text(
        "import gymnasium\ndef make(): return gymnasium.make('Pendulum-v1')"
    )
    source = open_source(f"{tmp_path}/random.py:make")
    assert b"Pendulum-v1" in cloudpickle.dumps(source)


def test_dm_control_is_seeded_and_ends_by_time_limit():
    pytest.importorskip("dm_control")
    source = open_source("dm_control/cartpole-swingup", {"time_limit": 0.02})
    envs = source.make_batch(2)
    first, again = (envs.reset(3).observation["agent"].features for _ in range(2))
    np.testing.assert_array_equal(first, again)
    assert (first[0] != first[1]).any()
    action = {"agent": Action(np.zeros((2, 1, 0), np.int32), np.zeros((2, 1, 1), np.float32))}
    steps = [envs.step(action) for _ in range(2)]
    assert [step.last[0] for step in steps] == [False, True]
    assert steps[-1].discount["agent"].all()


def test_stateless_cartpole_hides_both_velocities():
    full, _ = gymnasium.make("CartPole-v1").reset(seed=1)
    np.testing.assert_array_equal(stateless_cartpole().reset(seed=1)[0], full[[0, 2]])


def test_two_step_payoffs():
    game, payoffs = TwoStepGame(), []
    for branch, first, second in itertools.product((0, 1), repeat=3):
        game.reset()
        game.step({"agent_0": branch, "agent_1": 0})
        payoffs.append(game.step({"agent_0": first, "agent_1": second})[1]["agent_1"])
    assert payoffs == [7, 7, 7, 7, 0, 1, 1, 8]


def test_an_oracle_scores_540_of_729_on_the_riddle():
    riddle, total = SwitchRiddle(), 0
    riddle.reset(seed=0)
    for _ in range(5000):
        seen, visitors, days = riddle.reset()[0], set(), 0
        while riddle.agents:
            visitors |= {agent for agent in seen if seen[agent]["in_room"]}
            seen, rewards, *_ = riddle.step(dict.fromkeys(seen, int(len(visitors) == 3)))
            days += 1
        assert rewards["prisoner_0"] == 1 or days == 6
        total += rewards["prisoner_0"]
    assert total / 5000 == pytest.approx(540 / 729, abs=0.02)
