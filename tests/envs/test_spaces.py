import gymnasium
import numpy as np
import pytest
from cases import Knob
from gymnasium import spaces
from support import collect
from toys import Ticker

from mava_like import Action
from mava_like.envs.adapters import open_environment
from mava_like.envs.check import examine
from mava_like.envs.spaces import ActionCodec, ObservationCodec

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
    raw = {
        "a": [0.0, 20.0],
        "b": (1, [[1, 0], [0, 1]]),
        "c": [6, 0],
        "d": {"half": [7], "whole": [2]},
    }
    out = codec.encode(raw, 1)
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


@pytest.mark.parametrize(
    ("low", "high"), [(-3.4e38, 3.4e38), (-1e10, 1e10), (0, 1e10), (-np.inf, np.inf)]
)
def test_a_bound_that_stands_for_none_scales_nothing(low, high):
    codec = ActionCodec(Knob(low, high).action_space)
    assert codec.decode(Action(np.zeros(0, np.int32), np.float32([0.5]))) == 0.5
    findings = examine(open_environment(Knob, {"low": low, "high": high}))
    assert not findings.errors and any(
        "taken for none" in text for text in findings.warnings.values()
    ) == np.isfinite(high)


@pytest.mark.parametrize(
    ("shape", "high", "dtype", "image"),
    [
        ((4, 32, 32, 3), 255, np.uint8, (32, 32, 12)),
        ((4, 32, 32, 1), 255, np.uint8, (32, 32, 4)),
        ((4, 3, 32, 32), 255, np.uint8, (12, 32, 32)),
        ((4, 32, 32), 255, np.uint8, (4, 32, 32)),
        ((32, 32, 3), 1, np.float32, (32, 32, 3)),
        ((2, 32, 32, 3), 255, np.float64, (32, 32, 6)),
        ((32, 32), 1, np.float32, None),
        ((4, 8, 8, 3), 255, np.uint8, None),
    ],
)
def test_what_counts_as_an_image(shape, high, dtype, image):
    space = spaces.Box(0, high, shape, dtype, seed=0)
    codec, raw = ObservationCodec(space), space.sample()
    assert [each.shape for each in codec.images] == ([image] if image else [])
    if image and image[-1] < 32 and len(shape) == 4:
        pixels = codec.encode(raw, 1).reshape(image) * (1 if dtype == np.uint8 else high)
        np.testing.assert_allclose(pixels, np.concatenate(list(raw), axis=-1), rtol=1e-5)


def test_a_large_range_far_from_zero_is_scaled_to():
    codec = ActionCodec(spaces.Box(1e6, 2e6, (1,)))
    assert codec.decode(Action(np.zeros(0, np.int32), np.float32([0]))) == 1.5e6


def test_a_dark_frame_is_no_picture_that_was_scaled_down():
    codec = ObservationCodec(spaces.Box(0, 255, (16, 16), np.uint8))
    for level in [0.5] * 5 + [200.5] + [0.5] * 50:
        assert codec.encode(np.full((16, 16), level), 1).max() == int(level)
