"""`mava-like check`."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support import TOYS

from mava_like.cli.checking import check


class Faulty(gymnasium.Env):
    observation_space = spaces.Dict({"place": spaces.Box(0, 1, (2,)), "room": spaces.Discrete(3)})
    action_space = spaces.Discrete(2)

    def __init__(self, fault):
        self._fault = fault
        if fault == "no_seed":
            self.reset = lambda: None

    def reset(self, seed=None, options=None):
        place = np.random.default_rng(None if self._fault == "unseeded" else 0).random(2)
        observation = {"place": place, "room": 0}
        return observation if self._fault == "old_reset" else (observation, {})

    def step(self, action):
        observation = {"place": np.zeros(2), "room": 1} | {
            "shape": {"place": np.zeros(3)},
            "row": {"place": np.zeros((1, 2))},
            "type": {"room": 1.0},
            "nan": {"place": np.array([0, np.nan])},
            "bounds": {"place": np.array([0, 7])},
            "room": {"room": 3},
        }.get(self._fault, {})
        if self._fault == "missing":
            del observation["room"]
        if self._fault == "raises":
            raise KeyError("door")
        reward = {"none": None, "inf": np.inf, "huge": 1e9, "zero": 0}.get(self._fault, 1.0)
        info = {"action_mask": [1, 0, 1]} if self._fault == "mask" else {}
        ends = (True,) if self._fault == "old_step" else (self._fault != "endless", False)
        return observation, reward, *ends, info


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        ("", 0, "No problems found."),
        ("old_reset", 1, "reset() must return (observation, info)"),
        ("old_step", 1, "step() must return (observation, reward, terminated, truncated, info)"),
        ("shape", 1, "observation['place'] has the shape (3,), but it must have (2,)"),
        ("row", 0, "No problems found."),
        ("type", 0, "No problems found."),
        ("no_seed", 1, "reset() must take `seed`"),
        ("nan", 1, "observation['place'] of 'agent' holds NaN"),
        ("room", 1, "observation['room'] is 3, outside its space"),
        ("missing", 1, "has no entry 'room'"),
        ("none", 1, "The reward must hold numbers, but it is None"),
        ("inf", 1, "reward holds NaN or infinity"),
        ("mask", 1, "The action mask has 3 entries"),
        ("raises", 1, f"KeyError: 'door' ({__file__}, line"),
        ("bounds", 0, "lies outside its space Box"),
        ("unseeded", 0, "runs will not repeat"),
        ("huge", 0, "Scale it down"),
        ("zero", 0, "Every reward"),
        ("endless", 0, "add a time limit"),
    ],
)
def test_each_fault_is_named(fault, status, message, capsys, monkeypatch):
    monkeypatch.setattr("mava_like.envs.check._SECONDS", 1.0)  # An endless episode takes them all.
    assert check([f"--env={__file__}:Faulty", f'--env_kwargs={{"fault": "{fault}"}}']) == status
    assert message in capsys.readouterr().out


def test_a_team_is_described_with_the_systems_that_fit(capsys):
    assert check([f"--env={TOYS}:Shifts"]) == 0
    text = capsys.readouterr().out
    assert (
        "Agents with one network: early, cut, late\n" in text and "Discrete(3), with a mask" in text
    )
    assert "Return: early 2, cut 3, late 2, odd 6" in text
    assert "qmix" in text and "sac" not in text
