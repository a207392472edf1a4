"""The five suites in JAX, and users' own environments in their APIs."""

import dataclasses
import itertools
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export
from jax_toys import Walk
from support import needs, toy_experiment

from mava_like import UsageError, load_policy, train
from mava_like.envs.adapters import open_environment
from mava_like.envs.check import examine
from mava_like.envs.conventions import Conventions
from mava_like.envs.infos import parse_info_keys
from mava_like.envs.random_play import random_steps
from mava_like.envs.suites import jaxmarl, jumanji
from mava_like.policies.export import export_policy
from mava_like.settings import parse_schedule

KEY = jax.random.PRNGKey(0)


def first_episode(name, **kwargs):
    needs(name.partition("/")[0])
    steps = []
    for step in random_steps(open_environment(name, kwargs, zero_sum=False), 1, 60):
        steps.append(step)
        if step.last[0]:
            return steps


def joined(by_group):
    return np.concatenate(list(by_group.values()), axis=1)[0]


@pytest.mark.parametrize(
    ("name", "kwargs", "lengths", "bootstraps"),
    [
        ("gymnax/CartPole-v1", {"max_steps_in_episode": 3}, [3], True),
        ("gymnax/CartPole-v1", {}, range(8, 200), False),
        ("jaxmarl/MPE_simple_spread_v3", {}, [25, 26], True),
        ("jumanji/Maze-v0", {"time_limit": 2}, [2], True),
        ("jaxmarl/overcooked", {"max_steps": 4}, [4], True),
        ("brax/inverted_pendulum", {"episode_length": 1}, [1], True),
        ("jaxmarl/coin_game", {"num_inner_steps": 2, "num_outer_steps": 2}, [4], True),
        ("jaxmarl/switch_riddle", {}, range(1, 7), False),
    ],
)
def test_only_a_time_limit_bootstraps(name, kwargs, lengths, bootstraps):
    steps = first_episode(name, **kwargs)
    assert len(steps) in lengths
    assert (joined(steps[-1].discount) == bootstraps).all()
    assert all(each.present.all() == bootstraps for each in steps[-1].observed.observation.values())


@pytest.mark.parametrize(
    ("name", "end"),
    [
        ("gymnax/PointRobot-misc", "time limit"),
        ("gymnax/Reacher-misc", "time limit"),
        ("gymnax/Swimmer-misc", "time limit"),
        ("jaxmarl/storm_2p", "time limit"),
        ("jumanji/Snake-v1", "time limit"),
        ("jumanji/Knapsack-v1", "termination"),
        ("pgx/kuhn_poker", "termination"),
        ("pgx/minatar-breakout", "termination"),
        ("brax/fast", "time limit"),
        ("brax/inverted_pendulum", "time limit"),
    ],
)
def test_the_adapter_matches_the_tasks_own_step(name, end):
    needs(name.partition("/")[0])
    environment = open_environment(name, codes=(), zero_sum=False)
    assert environment.make.side_by_side.verify(environment.team, 60) == end


def test_mabrax_bootstraps_from_its_true_last_observation():
    needs("jaxmarl"), needs("brax")
    steps = first_episode("jaxmarl/hopper_3x1", episode_length=3)
    assert len(steps) == 3 and joined(steps[-1].discount).all()
    # The wrapper that resets would show the first observation, in which all is nearly at rest.
    assert (
        max(np.abs(x.features[..., -1]).max() for x in steps[-1].observed.observation.values())
        > 0.1
    )


@pytest.mark.parametrize("name", ["storm", "storm_np"])
def test_storms_arrays_are_split_by_agent(name):
    needs("jaxmarl")
    team = open_environment(f"jaxmarl/{name}", codes=(), zero_sum=False).team
    assert team.spec.agents == ("0", "1") and len(team.spec.groups) == 1
    if name == "storm":
        assert team.agent_spaces[0].observation["inventory"].shape == (5,)


def test_each_agent_of_connector_sees_the_whole_board():
    needs("jumanji")
    team = open_environment("jumanji/Connector-v3", zero_sum=False).team
    assert len(team.spec.agents) == 10
    assert {each.observation["grid"].shape for each in team.agent_spaces.values()} == {(10, 10)}


def test_the_scripted_prey_of_facmac_is_no_teammate():
    steps = first_episode("jaxmarl/MPE_simple_facmac_3a_v1")
    assert joined(steps[-1].acted).tolist() == [True] * 3
    stored = open_environment(
        "jaxmarl/MPE_simple_facmac_3a_v1",
        conventions=Conventions(control_scripted_agents=True),
        zero_sum=False,
    )
    assert len(stored.team.spec.agents) == 4


def test_overcookeds_planes_are_not_divided_by_255():
    (seen,) = first_episode("jaxmarl/overcooked", max_steps=4)[0].observed.observation.values()
    assert set(np.unique(seen.features)) == {0, 1}


def test_a_schedule_for_what_coin_game_binds_when_it_is_made_is_refused():
    needs("jaxmarl")
    environment = open_environment("jaxmarl/coin_game", zero_sum=False)
    with pytest.raises(UsageError, match="'num_inner_steps' would have no effect"):
        environment.following({"num_inner_steps": parse_schedule("linear:2:9:100")})


def test_a_wrapped_smax_without_a_bonus_is_won_only_by_the_side_that_is_left():
    needs("jaxmarl")

    def make():
        from jaxmarl.wrappers.baselines import LogWrapper

        return LogWrapper(jaxmarl.load("smax/3m", won_battle_bonus=0.0))

    environment = open_environment(make, zero_sum=False)
    logging = dataclasses.replace(environment, info_keys=parse_info_keys(["won"]))
    steps = list(itertools.islice(random_steps(logging, 4, 60), 60))
    ends = np.concatenate([step.info[step.last, 0, 0] for step in steps])
    assert len(ends) >= 4 and not ends.any()  # Random play loses.
    assert not all(each.legal.all() for each in steps[0].observed.observation.values())


def test_smax_has_masks_a_global_state_and_agents_that_die():
    steps = first_episode("jaxmarl/smax/3m")
    alive = [int(joined(step.acted).sum()) for step in steps]
    assert alive[0] == 3 and alive == sorted(alive, reverse=True) and alive[-1] < 3
    (observation,) = steps[0].observed.observation.values()
    assert not observation.legal.all() and steps[0].observed.state.any()


@pytest.mark.parametrize("name", ["pgx/tic_tac_toe", "jaxmarl/hanabi"])
def test_players_take_turns_with_legal_moves(name):
    steps = first_episode(name)
    movers = [int(joined(step.acted).argmax()) for step in steps]
    assert all(joined(step.acted).sum() == 1 for step in steps)
    assert all(a != b for a, b in itertools.pairwise(movers))
    if name.startswith("pgx"):  # An illegal move would lose at once.
        assert len(steps) >= 5 and joined(steps[-1].reward)[movers[-1]] >= 0
    else:  # The last choice, to pass, is for those who are not to move.
        (observation,) = steps[0].observed.observation.values()
        assert not observation.legal[observation.present][0, -1]


def own_observation(name):
    """Returns what a user would give a policy, what they would give its export, and their `step`."""
    suite, task = name.split("/")
    library = __import__(suite)
    if suite == "gymnax":
        env, params = library.make(task)
        observation, state = env.reset(KEY, params)
        return observation, observation, lambda action: env.step(KEY, state, action, params)
    env = library.make(task)
    if suite == "jaxmarl":
        observation, state = env.reset(KEY)
        return observation, observation, lambda actions: env.step(KEY, state, actions)
    if suite == "jumanji":
        state, timestep = env.reset(KEY)
        return timestep.observation, timestep.observation._asdict(), lambda a: env.step(state, a)
    state = env.init(KEY)
    return (
        state,
        dict.fromkeys(("player_0", "player_1"), state.observation.astype(np.float32)),
        lambda a: env.step(state, jnp.int32(a)),
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "gymnax/CartPole-v1",
        "jaxmarl/MPE_simple_spread_v3",
        "pgx/tic_tac_toe",
        "jumanji/LevelBasedForaging-v0",
    ],
)
def test_check_train_evaluate_act_and_export(name, tmp_path):
    needs(name.partition("/")[0])
    assert not examine(open_environment(name)).errors
    train(toy_experiment(tmp_path, env=name, max_steps=200, eval_episodes=2))
    policy = load_policy(tmp_path)
    assert policy.evaluate(2, seed=1) == policy.evaluate(2, seed=1)
    observation, plain, step = own_observation(name)
    action = policy.act(observation)
    jax.eval_shape(lambda: step(action))
    exported = export.deserialize(bytearray(export_policy(policy)))
    zeros = [np.zeros(each.shape, each.dtype) for each in exported.in_avals]
    (blank, start), _ = exported.in_tree.unflatten(zeros)
    exported_action, _ = exported.call(
        jax.tree.map(lambda x, b: np.asarray(x, b.dtype), plain, blank), start
    )
    if not name.startswith("pgx"):
        assert jax.tree.map(np.shape, exported_action) == jax.tree.map(np.shape, action)


def test_a_misspelt_task_gets_a_suggestion():
    needs("gymnax")
    with pytest.raises(UsageError, match="Did you mean CartPole-v1"):
        open_environment("gymnax/Cartpole-v0")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "jumanji", None)
    with pytest.raises(UsageError, match=r"pip install 'mava-like\[jumanji\]'"):
        open_environment("jumanji/Maze-v0")


def test_an_environment_that_cannot_be_traced_is_told_why():
    class Branching(Walk):
        def is_terminal(self, state, params):
            return True if state.time > 3 else False  # noqa: SIM210

    with pytest.raises(UsageError, match=r"cannot be traced.*test_jax_suites.py, line \d+"):
        open_environment(Branching)


def test_gymnaxs_pair_of_environment_and_parameters():
    env = Walk(max_steps_in_episode=2)
    findings = examine(open_environment(lambda: (Walk(), env.default_params)))
    assert {float(each[0]) for each in findings.returns} == {2} and not findings.errors


def test_a_dict_builds_a_jumanji_tasks_own_generator():
    needs("jumanji")
    sizes = {"shelf_rows": 1, "shelf_columns": 3, "column_height": 8, "sensor_range": 1}
    generator = sizes | {"num_agents": 2, "request_queue_size": 4}
    env = jumanji.load("RobotWarehouse-v0", generator=generator)
    assert (env.num_agents, env.grid_size) == (2, (11, 10))
