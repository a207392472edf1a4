"""An environment in JAX is what its own `reset` and `step` do, whatever wraps or overrides them."""

import dataclasses
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax_toys import Duel, Squad
from support import records, toy_experiment

from mava_like import Action, Experiment, UsageError, build_program, load_policy, train
from mava_like.envs.adapters import open_environment
from mava_like.envs.check import examine
from mava_like.envs.conventions import Conventions

gymnax = pytest.importorskip("gymnax")
from flax import struct  # noqa: E402
from gymnax.environments import environment, spaces  # noqa: E402
from gymnax.wrappers.purerl import GymnaxWrapper, LogWrapper  # noqa: E402

HAS_TWO_FLAGS = hasattr(environment.Environment, "is_truncated")
two_flags_only = pytest.mark.skipif(not HAS_TWO_FLAGS, reason="needs gymnax 1")


def episode(env, action=1, verify=False):
    """Returns one copy's steps up to its episode's end, each with its arrays joined over the agents."""
    environment = open_environment(env, zero_sum=False)
    if verify:
        environment.verify(1)
    envs, steps = environment.make_batch(1), []
    envs.reset(0)
    actions = {
        name: Action(
            np.full((1, group.size, len(group.discrete_sizes)), action, np.int32),
            np.ones((1, group.size, group.continuous_size), np.float32),
        )
        for name, group in environment.team.spec.groups.items()
    }
    while not steps or not steps[-1].last:
        step = envs.step(actions)
        seen = (step.final or step.observed).observation
        fields = {name: getattr(step, name).values() for name in ("reward", "discount", "acted")}
        fields["seen"] = [each.features for each in seen.values()]
        joined = {n: np.concatenate([x.ravel() for x in xs]).tolist() for n, xs in fields.items()}
        steps.append(SimpleNamespace(last=bool(step.last[0]), **joined))
        assert len(steps) < 20
    return steps


class Count(NamedTuple):
    time: Any
    coins: Any = 0.0


class Stairs(environment.Environment):
    """Shows its step and pays 1, until a time limit of 3. It may fall at a step."""

    def __init__(self, falls_at=99, limit=3):
        self.falls_at, self.limit = falls_at, limit

    @property
    def default_params(self):
        return environment.EnvParams(max_steps_in_episode=self.limit)

    def show(self, time):
        return jnp.float32([time])

    def reset_env(self, key, params):
        return self.show(0), Count(0)

    def step_env(self, key, state, action, params):
        state = state._replace(time=state.time + 1)
        done = state.time >= self.falls_at
        if not HAS_TWO_FLAGS:
            done |= state.time >= params.max_steps_in_episode
        return self.show(state.time), state, 1.0, done, {}

    def action_space(self, params):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Box(0, 99, (1,))


class Magnified(GymnaxWrapper):
    """It passes `info` on, with a last observation that is not magnified."""

    def reset(self, key, params=None):
        seen, state = self._env.reset(key, params)
        return 10 * seen + 1, state

    def step(self, key, state, action, params=None):
        seen, *rest = self._env.step(key, state, action, params)
        return 10 * seen + 1, *rest


class Taxed(Stairs):
    def step(self, key, state, action, params=None):
        seen, state, reward, *rest = super().step(key, state, action, params)
        return seen, state, reward - 0.25 * action, *rest


@pytest.mark.parametrize(
    ("env", "seen", "reward"),
    [
        (Stairs, [1, 2, 3], 1),
        (lambda: Magnified(Stairs()), [11, 21, 31], 1),
        (lambda: Magnified(Stairs(limit=1)), [11], 1),
        (lambda: LogWrapper(Magnified(Taxed())), [11, 21, 31], 0.75),
    ],
)
def test_wrappers_and_subclasses_change_every_step_and_the_last_observation(env, seen, reward):
    steps = episode(env, verify=True)
    assert [step.seen[0] for step in steps] == seen
    assert {(*step.reward, *step.discount) for step in steps} == {(reward, 1)}


@two_flags_only
def test_a_wrapper_that_keeps_the_last_observation_is_believed():
    class Summed(GymnaxWrapper):
        """Shows the sum of the episode's observations, and forgets it at the end."""

        def reset(self, key, params=None):
            seen, state = self._env.reset(key, params)
            return seen, (state, seen)

        def step(self, key, state, action, params=None):
            seen, inner, *outcome, info = self._env.step(key, state[0], action, params)
            total = state[1] + info["final_observation"]
            seen = jnp.where(outcome[1] | outcome[2], seen, total)
            return seen, (inner, seen), *outcome, info | {"final_observation": total}

    assert [step.seen[0] for step in episode(lambda: Summed(Stairs()), verify=True)] == [1, 3, 6]


def test_a_reset_that_does_not_end_the_episode_still_happens():
    class Twice(GymnaxWrapper):
        """Two of the inner episodes make one."""

        def reset(self, key, params=None):
            seen, state = self._env.reset(key, params)
            return seen, (state, 0)

        def step(self, key, state, action, params=None):
            seen, inner, reward, *flags, _ = self._env.step(key, state[0], action, params)
            rounds = state[1] + jnp.any(jnp.array(flags))
            return seen, (inner, rounds), reward, rounds == 2, {}

    steps = episode(lambda: Twice(Stairs(falls_at=2)), verify=True)
    assert [step.seen[0] for step in steps[:3]] == [1, 0, 1] and len(steps) == 4


@pytest.mark.parametrize("limit", [1, 3])
def test_a_termination_on_the_step_of_the_time_limit_does_not_bootstrap(limit):
    assert episode(lambda: Stairs(falls_at=limit, limit=limit))[-1].discount == [0]


@two_flags_only
def test_a_clock_under_another_name_ends_the_episode():
    class Ticks(NamedTuple):
        ticks: Any

    class Ticking(Stairs):
        def reset_env(self, key, params):
            return self.show(0), Ticks(0)

        def step_env(self, key, state, action, params):
            return self.show(state.ticks + 1), Ticks(state.ticks + 1), 1.0, False, {}

        def is_truncated(self, state, params):
            return state.ticks >= 4

    assert [(*x.seen, *x.discount) for x in episode(Ticking)] == [(n, 1) for n in (1, 2, 3, 4)]


@two_flags_only
@pytest.mark.parametrize(("method", "discount"), [("is_terminal", 1), ("is_terminated", 0)])
def test_only_an_environment_for_the_older_gymnax_hides_its_limit_in_done(method, discount):
    def step_env(self, key, state, action, params):
        seen, state, reward, _, info = Stairs.step_env(self, key, state, action, params)
        return seen, state, reward, getattr(self, method)(state, params), info

    ends = {method: lambda self, state, params: state.time >= params.max_steps_in_episode}
    assert episode(type("Old", (Stairs,), ends | {"step_env": step_env}))[-1].discount == [discount]


def test_a_field_keeps_its_value_where_reset_and_step_give_it_different_types():
    class Purse(Stairs):
        def reset_env(self, key, params):
            return jnp.float32([0.5]), Count(0, 1.5)

        def step_env(self, key, state, action, params):
            _, after, _, done, info = super().step_env(key, state, action, params)
            return jnp.int32([1]), after._replace(coins=0), state.coins, done, info

    assert [step.reward[0] for step in episode(Purse, verify=True)] == [1.5, 0, 0]
    (first,) = open_environment(Purse).make_batch(1).reset(0).observation.values()
    assert first.features.item() == 0.5


@struct.dataclass
class Sight:
    height: Any
    action_mask: Any


class Seeing(Stairs):
    def show(self, time):
        return Sight(jnp.float32([time]), jnp.array([False, True]))

    def step_env(self, key, state, action, params):
        seen, state, _, done, info = super().step_env(key, state, action, params)
        return seen, state, 1.0 * action, done, info


@pytest.mark.slow
def test_a_dataclass_as_the_observation_trains_and_acts(tmp_path):
    own = {
        "system": "ppo",
        "max_steps": 64,
        "system_config": {"batch_size": 64, "minibatch_size": 64},
    }
    train(toy_experiment(tmp_path, env=f"{__file__}:Seeing", **own))
    policy = load_policy(tmp_path)
    assert policy.evaluate(2).mean_return == 3 and policy.act(Seeing().show(0)) == 1


class _Precise(Stairs):
    def reset_env(self, key, params):
        return self.show(0), Count(0, jnp.float64(1))

    def step_env(self, key, state, action, params):
        seen, state, _, done, info = super().step_env(key, state, action, params)
        state = state._replace(coins=state.coins + 2.0**-40)
        return seen, state, (state.coins - 1) * 2.0**40, done, info


def precise():
    jax.config.update("jax_enable_x64", True)
    return _Precise()


def test_an_environment_may_step_with_64_bits(tmp_path):
    train(toy_experiment(tmp_path, env=f"{__file__}:precise", max_steps=200))
    assert records(tmp_path, "evaluator")[-1]["mean_return"] == 1 + 2 + 3
    assert jnp.zeros(()).dtype == np.float32


def test_products_in_an_environment_have_full_precision():
    class Turning(Stairs):
        def show(self, time):
            return jnp.ones((1, 2)) @ jnp.float32([time, 1])

    envs = open_environment(Turning).traced(1)
    assert "precision = [HIGHEST, HIGHEST]" in jax.jit(envs.reset).lower(0).as_text()


def test_a_schedule_for_an_attribute_that_no_step_reads_is_refused():
    experiment = Experiment("ppo", Stairs, max_steps=99, launcher="inline")
    with pytest.raises(UsageError, match="'limit' would have no effect"):
        build_program(dataclasses.replace(experiment, env_schedule={"limit": "linear:1:9"}))


@struct.dataclass
class Body:
    obs: Any
    reward: Any
    done: Any
    info: Any


class Cart:
    """As Brax. It rolls one further at each step, and is cut off after `episode_length`."""

    action_size = observation_size = 1

    def __init__(self, episode_length=3):
        self.episode_length = episode_length

    def reset(self, key):
        return Body(jax.random.uniform(key, (1,)), 0.0, 0.0, {"steps": 0, "truncation": 0.0})

    def step(self, state, action):
        state.info["steps"] += 1
        state.info["truncation"] = 1.0 * (state.info["steps"] >= self.episode_length)
        return Body(state.obs + 1, 1.0, state.info["truncation"], state.info)


class Restarting:
    """As Brax's wrapper, it shows the first observation again when the episode ends."""

    bonus = 0

    def __init__(self, wrapped):
        self.wrapped = wrapped

    def __getattr__(self, name):
        return getattr(self.wrapped, name)

    def reset(self, key):
        state = self.wrapped.reset(key)
        return state.replace(info=state.info | {"start": state.obs})

    def step(self, state, action):
        state = self.wrapped.step(state, action)
        shown = jnp.where(state.done, state.info["start"], state.obs)
        return state.replace(obs=shown, reward=state.reward + self.bonus)


class MyAutoReset(Restarting):
    pass


class PayingAutoReset(Restarting):
    bonus = 1


def test_a_wrapper_that_only_resets_is_left_out():
    steps = episode(lambda: MyAutoReset(Cart()), verify=True)
    assert [int(step.seen[0]) for step in steps] == [1, 2, 3] and steps[-1].discount == [1]


class Looping(Cart):
    def step(self, state, action):
        state = super().step(state, action)
        steps = jnp.where(state.done, 0, state.info["steps"])
        fresh = jnp.where(state.done, 0, state.obs)
        return state.replace(obs=fresh, info=state.info | {"steps": steps})


class Rematch(Duel):
    def step(self, state, action, key):
        state = super().step(state, action, key)
        fresh = self.init(key)._replace(rewards=state.rewards, truncated=state.truncated)
        return jax.tree.map(lambda new, old: jnp.where(state.truncated, new, old), fresh, state)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (lambda: Restarting(Cart()), "resets by itself"),
        (lambda: Restarting(Cart(episode_length=1)), "resets by itself"),
        (Looping, "resets by itself"),
        (lambda: Rematch(cut=True), "resets by itself"),
        (lambda: PayingAutoReset(Cart()), "At step 1, the reward that a run would get differs"),
    ],
)
def test_a_difference_that_cannot_be_honoured_is_refused(env, message):
    with pytest.raises(UsageError, match=message):
        build_program(Experiment("ppo", env, launcher="inline"))


class BrokenAutoReset(Restarting):
    """Its name has it left out of a run, so only the comparison calls its `step`."""

    error = TypeError

    def step(self, state, action):
        raise self.error("it broke")


@pytest.mark.parametrize("error", [TypeError, KeyError])
def test_an_own_step_that_fails_is_no_match(error):
    wrapper = type("BrokenAutoReset", (BrokenAutoReset,), {"error": error})
    with pytest.raises(
        UsageError, match=rf"not be compared .*own_step.py, line .*{error.__name__}"
    ):
        build_program(Experiment("ppo", lambda: wrapper(Cart()), launcher="inline"))


def test_check_reports_a_difference_too():
    (error,) = examine(open_environment(lambda: Restarting(Cart()))).errors
    assert "resets by itself" in error


class Pair:
    """As JaxMARL, with its `step`. `b` sits out the second step, and may then only take action 2."""

    agents = ("a", "b")

    def __init__(self, wins_at=99, max_steps=4):
        self.max_steps, self.wins_at = max_steps, wins_at

    def action_space(self, agent):
        return SimpleNamespace(n=3)

    def observation_space(self, agent):
        return SimpleNamespace(low=0, high=9, shape=(1,), dtype=np.float32)

    def get_avail_actions(self, state):
        return {"a": jnp.ones(3), "b": (jnp.arange(3) == 2) | (state != 1)}

    def reset(self, key):
        return dict.fromkeys(self.agents, jnp.zeros(1)), 0

    def step_env(self, key, state, actions):
        over = (state + 1 >= self.max_steps) | (state + 1 >= self.wins_at)
        dones = {"a": over, "b": over | (state == 0), "__all__": over}
        seen = dict.fromkeys(self.agents, jnp.float32([state + 1]))
        return seen, state + 1, {agent: 1.0 * x for agent, x in actions.items()}, dones, {}

    def step(self, key, state, actions):
        *stepped, rewards, dones, info = self.step_env(key, state, actions)
        pick = lambda fresh, old: jnp.where(dones["__all__"], fresh, old)  # noqa: E731
        return *jax.tree.map(pick, list(self.reset(key)), stepped), rewards, dones, info


def test_an_absent_agent_sends_an_allowed_action_and_may_return():
    steps = episode(Pair, verify=True)
    assert [step.acted[1] for step in steps] == [True, False, True, True]
    assert [step.reward[1] for step in steps] == [1, 2, 1, 1]
    assert steps[-1].seen == [4, 4] and steps[-1].discount == [1, 1]


@pytest.mark.parametrize("name", ["max_cycles", "episode_length"])
def test_a_teams_time_limit_may_have_the_name_of_any_api(name):
    class Renamed(Pair):
        def __init__(self):
            setattr(self, name, 3)

        def step_env(self, key, state, actions):
            return Pair(max_steps=getattr(self, name)).step_env(key, state, actions)

    assert episode(Renamed)[-1].discount == [1, 1]


def test_a_team_that_wins_on_the_step_of_the_time_limit_does_not_bootstrap():
    assert episode(lambda: Pair(wins_at=4))[-1].discount == [0, 0]


def test_a_teams_own_step_is_not_bypassed():
    class Halved(Pair):
        def step(self, key, state, actions):
            seen, state, rewards, *rest = super().step(key, state, actions)
            return seen, state, {agent: x / 2 for agent, x in rewards.items()}, *rest

    assert episode(Halved)[0].reward == [0.5, 0.5]


def test_a_wrapper_that_has_only_step_env_is_not_bypassed():
    class Doubled:
        def __init__(self):
            self._env = Pair()

        def __getattr__(self, name):
            return getattr(self._env, name)

        def step_env(self, key, state, actions):
            seen, state, rewards, *rest = self._env.step_env(key, state, actions)
            return seen, state, {agent: 2 * x for agent, x in rewards.items()}, *rest

    assert episode(Doubled)[0].reward == [2, 2]


class TimeStep(NamedTuple):
    observation: Any
    reward: Any
    discount: Any
    is_last: Any

    def last(self):
        return self.is_last


class Board(NamedTuple):
    board: Any


class Meeting:
    """As Jumanji. Two agents see a board of 2 by 2, and the discounts follow a script."""

    num_agents, observation_spec = 2, None
    action_spec = SimpleNamespace(shape=(2,), minimum=0, maximum=1, dtype=np.int32)

    def reset(self, key):
        return 0, TimeStep(Board(jnp.float32([[1, 2], [3, 4]])), 0.0, 1.0, False)

    def step(self, state, action):
        discount = jnp.float32([0.5, 0, 1])[state]
        return state + 1, self.reset(None)[1]._replace(discount=discount, is_last=state == 2)


def test_a_field_as_long_as_the_team_must_be_declared():
    with pytest.raises(UsageError, match=r"agent_fields = \['board'\], or \[\]"):
        open_environment(Meeting)
    with pytest.raises(UsageError, match="names 'bored'"):
        open_environment(type("Misspelt", (Meeting,), {"agent_fields": ["bored"]}))
    shared, by_rows = (type("Declared", (Meeting,), {"agent_fields": x}) for x in ([], ["board"]))
    assert episode(by_rows)[0].seen == [1, 2, 3, 4]
    steps = episode(shared)
    assert steps[0].seen == [1, 2, 3, 4] * 2
    assert [step.discount for step in steps] == [[0.5, 0.5], [0, 0], [1, 1]]
    (group,) = open_environment(
        Meeting, conventions=Conventions(guess_agent_fields=True)
    ).team.spec.groups.values()
    assert group.feature_size == 2  # A stored run keeps the rows that it learned from.


def test_a_lone_array_that_all_agents_see_is_not_cut():
    class Lone(Meeting):
        agent_fields = ()

        def reset(self, key):
            return 0, TimeStep(jnp.float32([5, 6]), 0.0, 1.0, False)

    assert episode(Lone)[0].seen == [5, 6, 5, 6]
    by_agent, _ = open_environment(Lone, zero_sum=False).unpack(np.float32([5, 6]), None)
    assert by_agent["agent_1"]["observation"].tolist() == [5, 6]


def test_a_value_outside_a_discrete_space_is_refused():
    class Overflowing(Squad):
        def observation_space(self, agent):
            return SimpleNamespace(n=3)

        def show(self, time, xp):
            return dict.fromkeys(self.agents, xp.int32(time))

    with pytest.raises(UsageError, match="is 3, outside its space"):
        build_program(Experiment("ppo", Overflowing, launcher="inline"))


def test_another_api_or_suite_gets_the_list_of_those_that_are_supported():
    class Foreign:
        observation_space = action_space = SimpleNamespace(n=2)

        def reset(self, key): ...

    for env in Foreign, "navix/Empty-5x5":
        with pytest.raises(UsageError, match=r"jumanji/, pgx/.*Gymnasium, PettingZoo") as error:
            open_environment(env)
        assert "Did you mean" not in str(error.value)
