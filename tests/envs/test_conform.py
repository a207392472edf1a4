"""Whatever form an environment's answers take, every adapter gives the same steps."""

import contextlib
import importlib.util

import dm_env
import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
import tree
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st
from pettingzoo import AECEnv, ParallelEnv

from mava_like import UsageError
from mava_like.envs.adapters import open_environment
from mava_like.envs.random_play import random_actions
from mava_like.errors import EnvironmentFault

CONTAINERS = {"numpy": lambda x: x, "python": lambda x: x.tolist(), "jax": jnp.asarray}
CONTAINERS["objects"] = lambda x: x.astype(object)
if importlib.util.find_spec("torch"):
    import torch

    CONTAINERS["torch"] = lambda x: torch.tensor(x, requires_grad=x.dtype.kind == "f")
AXES = {"none": lambda x: x, "first": lambda x: x[None], "last": lambda x: x[..., None]}
TYPES = None, np.float64, np.float16, np.int64, np.uint8
FORMS = st.tuples(*(st.sampled_from(list(each)) for each in (CONTAINERS, AXES, TYPES)))
PLAIN = "numpy", "none", None
FIELDS = "observation", "reward", "flag", "mask"
SPACE = spaces.Dict(
    grid=spaces.Box(0, 9, (2, 3)),
    room=spaces.Discrete(5),
    picture=spaces.Box(0, 255, (16, 16), np.uint8),
)
AGENTS = ["a", "b"]


class Script:
    """Three steps of small whole numbers, which every type holds exactly."""

    def __init__(self, forms, spoil=None):
        self._forms, self._spoil, self.t = forms, spoil or {}, 0

    def give(self, field, value, count=None):
        if field in self._spoil:
            return self._spoil[field]
        container, axis, dtype = self._forms.get(field, self._forms["observation"])
        array = np.array(value if count is None else [value] * count)
        return CONTAINERS[container](np.array(AXES[axis](array), dtype))

    def show(self, count=None):
        values = np.arange(6).reshape(2, 3) + self.t, self.t, np.arange(256).reshape(16, 16) // 2
        names = "grid", "room", "picture"
        return {name: self.give(name, x, count) for name, x in zip(names, values, strict=True)}

    def outcome(self, count=None):
        flags = (self.give("flag", flag, count) for flag in (False, self.t == 3))
        return self.give("reward", self.t + 1, count), *flags

    def info(self, count=None):
        return {"action_mask": self.give("mask", [self.t % 2, 1, 0], count)}


class Plain(Script, gymnasium.Env):
    observation_space, action_space = SPACE, spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.t = 0
        return self.show(), self.info()

    def step(self, action):
        self.t += 1
        return self.show(), *self.outcome(), self.info()


class Vector(Script, VectorEnv):
    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012
    single_observation_space, single_action_space = SPACE, spaces.Discrete(3)

    def __init__(self, forms, spoil=None, num_envs=1):
        super().__init__(forms, spoil)
        self.num_envs = num_envs

    def reset(self, seed=None, options=None):
        self.t = 0
        return self.show(self.num_envs), self.info(self.num_envs)

    def step(self, actions):
        self.t = (self.t + 1) % 4
        return self.show(self.num_envs), *self.outcome(self.num_envs), self.info(self.num_envs)


class Tuples(Plain):
    observation_space = spaces.Tuple([SPACE] * 2)
    action_space = spaces.Tuple([spaces.Discrete(3)] * 2)

    def show(self):
        return [Script.show(self)] * 2

    def outcome(self):
        return Script.outcome(self, 2)

    def info(self):
        return {"action_mask": [Script.info(self)["action_mask"]] * 2}


class _Team(Script):
    possible_agents = AGENTS

    def observation_space(self, agent):
        return SPACE

    def action_space(self, agent):
        return spaces.Discrete(3)


class Parallel(_Team, ParallelEnv):
    def reset(self, seed=None, options=None):
        self.t, self.agents = 0, AGENTS
        return [dict.fromkeys(AGENTS, each) for each in (self.show(), self.info())]

    def step(self, actions):
        self.t += 1
        self.agents = AGENTS if self.t < 3 else []
        return [dict.fromkeys(AGENTS, x) for x in (self.show(), *self.outcome(), self.info())]


class Turns(_Team, AECEnv):
    def reset(self, seed=None, options=None):
        self.t, self.agents = -1, AGENTS
        self.step(0)

    def observe(self, agent):
        return self.show()

    def step(self, action):
        if action is None:
            self.agents = self.agents[1:]
        else:
            self.t += 1
            by_agent = (dict.fromkeys(AGENTS, x) for x in (*self.outcome(), self.info()))
            self.rewards, self.terminations, self.truncations, self.infos = by_agent
        self.agent_selection = self.agents[self.t % 2 if self.t < 3 else 0] if self.agents else None


class DmEnv(Script, dm_env.Environment):
    def observation_spec(self):
        return {name: dm_env.specs.Array(x.shape, x.dtype) for name, x in SPACE.items()}

    def action_spec(self):
        return dm_env.specs.DiscreteArray(3)

    def reset(self):
        self.t = 0
        return dm_env.restart(self.show())

    def step(self, action):
        self.t += 1
        make = dm_env.truncation if self.t == 3 else dm_env.transition
        return make(self.outcome()[0], self.show(), self.give("flag", 1))


ENVS = [Plain, Vector, Tuples, Parallel, Turns, DmEnv]


def steps_of(env, forms, spoil=None):
    environment, random = (
        open_environment(env, {"forms": forms, "spoil": spoil}),
        np.random.default_rng(0),
    )
    with contextlib.closing(environment.make_batch(3)) as envs:
        observed, steps = envs.reset(0), []
        for _ in range(5):
            steps.append(
                envs.step(random_actions(environment.team.spec, observed.observation, random))
            )
            observed = steps[-1].observed
    return steps


@pytest.mark.parametrize("env", ENVS)
@settings(max_examples=25)
@given(forms=st.fixed_dictionaries(dict.fromkeys(FIELDS, FORMS)))
def test_every_form_gives_the_same_steps(env, forms):
    expected, steps = steps_of(env, dict.fromkeys(FIELDS, PLAIN)), steps_of(env, forms)
    assert [float(next(iter(step.reward.values()))[0, 0]) for step in steps[:3]] == [2, 3, 4]
    assert [bool(step.last[0]) for step in steps[:3]] == [False, False, True]
    for got, wanted in zip(tree.flatten(steps), tree.flatten(expected), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("env", ENVS)
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            {"grid": np.zeros((3, 2))},
            r"observation\['grid'\] has the shape \(3, 2\), but it must have",
        ),
        ({"grid": "text"}, r"observation\['grid'\] must hold numbers, but it is 'text'"),
        ({"grid": [[1, 2, 3], [4]]}, r"observation\['grid'\] must hold numbers"),
        ({"reward": [1, 2, 3, 4, 5]}, r"reward has the shape \(5,\)"),
        ({"reward": {"a": 1}}, "reward must hold numbers"),
        ({"flag": "yes"}, "(flag `terminated`|discount) must hold numbers, but it is 'yes'"),
    ],
    ids=lambda each: str(each)[:24],
)
def test_what_cannot_fit_is_named(env, spoil, message):
    with pytest.raises((EnvironmentFault, UsageError), match=message):
        steps_of(env, dict.fromkeys(FIELDS, PLAIN), spoil)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        ({"room": 5}, r"observation\['room'\] is 5, outside its space Discrete\(5\)"),
        ({"room": -1}, "is -1, outside"),
        ({"room": 0.5}, "is 0.5, outside"),
        ({"picture": np.full((16, 16), 0.5)}, "fractions from 0 to 0.5, but its space has uint8"),
        ({"picture": np.full((16, 16), 300)}, "from 300 to 300"),
    ],
)
def test_values_that_would_become_others_are_refused(spoil, message):
    with pytest.raises((EnvironmentFault, UsageError), match=message):
        steps_of(Parallel, dict.fromkeys(FIELDS, PLAIN), spoil)


def test_a_team_must_list_its_agents():
    class Unlisted:
        observation_space, action_space = _Team.observation_space, _Team.action_space

        def reset(self, seed=None):
            return {}, {}

    with pytest.raises(UsageError, match="must list in `possible_agents`"):
        open_environment(Unlisted)
