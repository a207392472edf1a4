import numpy as np
import pytest
from jax_toys import BatchedSquad, DuelTwin, SquadTwin

from mava_like.envs.episodes import EpisodeTracker, ScoreSums, Scoring
from mava_like.envs.infos import InfoReader, parse_info_keys
from mava_like.envs.random_play import random_steps
from mava_like.envs.step import Step
from mava_like.policies.assembly import PolicySettings

NAN = np.nan


def step(reward, info, valid=True, last=False):
    flags = np.array([valid]), np.array([last])
    return Step(None, None, {"all": np.array([reward])}, None, None, *flags, info=np.array([info]))


def test_worked_numbers():
    scoring = Scoring(("a", "b"), parse_info_keys(["w", "x:sum", "y:mean", "z:max", "never"]))
    tracker = EpisodeTracker(scoring, 1)
    tracker.add(step([1, 2], [[1, 1, 1, -5, NAN], [7, NAN, 9, -9, NAN]]))
    tracker.add(step([3, 0], [[3, 2, 5, -7, NAN], [NAN] * 5], last=True))
    tracker.add(step([0, 0], [[99] * 5] * 2, valid=False))
    tracker.add(step([1, 1], [[0, NAN, NAN, NAN, NAN]] * 2, last=True))
    assert scoring.record(ScoreSums.of(tracker.take(), np.ones(2, bool))) == {
        "episodes": 2,
        "mean_return": 2,
        "episode_length": 1.5,
        "total_return": 4,
        "return/a": 2.5,
        "return/b": 1.5,
        "info/w": 2.5,
        "info/x": 3,
        "info/y": 6,
        "info/z": -7,
    }


@pytest.mark.parametrize(
    ("info", "expected"),
    [
        ({"won": True}, [[1, 1]]),
        ({"won": [0, 1]}, [[0, 1]]),
        ({"won": {"b": 1}}, [[NAN, 1]]),
        ({"a": {"won": np.ones(1)}, "b": {}}, [[1, NAN]]),
        (
            {"won": np.array([1, 0, 0]), "_won": np.array([1, 0, 1], bool)},
            [[1, 1], [NAN, NAN], [0, 0]],
        ),
        ({"won": np.array([None, 1], object)}, [[NAN, NAN], [1, 1]]),
        ({"won": np.array([[1, 2], [3, 4]])}, [[1, 2], [3, 4]]),
    ],
)
def test_each_place_in_which_a_value_can_stand(info, expected):
    values = InfoReader(parse_info_keys(["won"]), ["a", "b"]).read(info, len(expected))
    np.testing.assert_array_equal(values[..., 0], expected)


class Parallel(SquadTwin):
    def step(self, actions):
        *answer, infos = super().step(actions)
        return *answer, {a: infos.get(a, {}) | {"paid": x} for a, x in answer[1].items()}


class Batched(BatchedSquad):
    def step(self, actions):
        *answer, info = super().step(actions)
        return *answer, info | {"paid": answer[1]}


class Turns(DuelTwin):
    def step(self, action):
        super().step(action)
        self.infos = {a: self.infos.get(a, {}) | {"turns": 1} for a in self.agents}


@pytest.mark.parametrize("env", [Parallel, Batched, Turns])
def test_a_teams_values_are_summed_once_for_each_agent(env):
    key = "turns" if env is Turns else "paid"
    settings = PolicySettings("ppo", env, {}, {}, True, {}, 0, log_info=(f"{key}:sum",))
    environment = settings.open_environment()
    tracker = EpisodeTracker(environment.scoring, 2)
    for each, _ in zip(random_steps(environment, 2, 60), range(30), strict=False):
        tracker.add(each)
    scores = dict(zip(environment.scoring.fields, tracker.take().T, strict=True))
    # Each move but the first follows a turn's info, and both players get one more at the end.
    expected = (scores["episode_length"] + 1) / 2 if env is Turns else scores["mean_return"]
    assert len(expected) > 2
    np.testing.assert_allclose(scores[f"info/{key}"], expected, rtol=1e-6)
