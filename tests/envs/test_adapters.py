import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from support import collect
from toys import Clock, Shifts, Ticker

from mava_like import Action, UsageError
from mava_like.envs.adapters import open_environment
from mava_like.envs.tasks import TwoStepGame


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
        open_environment(Old)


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
    return {name: g.agents for name, g in open_environment(env, **options).team.spec.groups.items()}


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


def test_dm_control_is_seeded_and_ends_by_time_limit():
    pytest.importorskip("dm_control")
    source = open_environment("dm_control/cartpole-swingup", {"time_limit": 0.02})
    envs = source.make_batch(2)
    first, again = (envs.reset(3).observation["agent"].features for _ in range(2))
    np.testing.assert_array_equal(first, again)
    assert (first[0] != first[1]).any()
    action = {"agent": Action(np.zeros((2, 1, 0), np.int32), np.zeros((2, 1, 1), np.float32))}
    steps = [envs.step(action) for _ in range(2)]
    assert [step.last[0] for step in steps] == [False, True]
    assert steps[-1].discount["agent"].all()


def test_attributes_that_other_apis_have_too_mislead_nothing():
    class Tuned(Clock):
        default_params, num_players, num_actions, init = None, 1, 2, None

    class Helper(Shifts):
        step_env = None

        def state(self):
            return "between shifts"

    assert open_environment(Tuned).api == "Gymnasium"
    team = open_environment(Helper)
    assert (team.api, team.team.spec.state_size) == ("PettingZoo parallel", 0)
