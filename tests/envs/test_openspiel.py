"""OpenSpiel's games as environments, and the exact exploitability of policies in them."""

import json
import time
from pathlib import Path

import jax
import jax.export
import numpy as np
import onnxruntime
import pytest
from built_in import build, random_params
from support import needs, records

import mava_like
from mava_like import Experiment, UsageError
from mava_like.cli.policies import evaluate, export
from mava_like.compute.acting import JointPolicy
from mava_like.compute.exploitability import Exploitability
from mava_like.envs.adapters import open_environment
from mava_like.envs.suites import openspiel
from mava_like.experiment.planning import make_plan
from mava_like.rollout.query import LONE
from mava_like.runs.checkpoints import CheckpointFolder

pyspiel = pytest.importorskip("pyspiel")


@pytest.mark.parametrize("name", ["kuhn_poker(players=3)", "leduc_poker", "tic_tac_toe", "pig"])
def test_a_turn_based_game_shows_and_pays_what_openspiel_does(name):
    env, random = openspiel.load(name), np.random.default_rng(0)
    env.reset(seed=1)
    paid, is_poker = dict.fromkeys(env.possible_agents, 0.0), "poker" in name
    for agent in env.agent_iter():
        observation, reward, is_over, _, info = env.last()
        paid[agent] += reward
        if not is_over:
            state, legal = env.table.state, np.flatnonzero(info["action_mask"])
            shown = state.information_state_tensor() if is_poker else state.observation_tensor()
            assert (observation.ravel().tolist(), legal.tolist()) == (shown, state.legal_actions())
            assert agent == f"player_{state.current_player()}"
        env.step(None if is_over else random.choice(legal))
    assert list(paid.values()) == env.table.state.returns()


def test_chance_has_its_probabilities_and_follows_the_seed():
    env, deals = openspiel.load("kuhn_poker"), []
    for seed in [*range(600), 0]:
        env.reset(seed=seed)
        deals.append(tuple(env.table.state.history()))
    counts = np.unique(deals, axis=0, return_counts=True)[1]
    assert deals[0] == deals[-1] and len(counts) == 6 and counts.min() > 70


@pytest.mark.parametrize(
    ("name", "kwargs", "agents", "is_turn_based", "is_hidden"),
    [
        ("kuhn_poker", {"players": 3}, 3, True, True),
        ("connect_four", {}, 2, True, False),
        ("goofspiel", {"num_cards": 3}, 2, False, True),
        ("matrix_rps", {}, 2, False, True),
        ("tiny_hanabi", {}, 2, True, False),  # Its players have one aim, so none needs to bluff.
        ("catch", {}, 1, False, False),
    ],
)
def test_each_kind_of_game_is_planned(name, kwargs, agents, is_turn_based, is_hidden):
    plan = make_plan(Experiment("ppo", f"openspiel/{name}", kwargs, launcher="inline"))
    spec = plan.spec.game.environment.team.spec
    assert (len(spec.agents), spec.turn_based) == (agents, is_turn_based)
    assert plan.experiment.eval_mode == ("sample" if is_hidden else "greedy")


def test_pgxs_poker_samples_too_but_a_q_learner_stays_greedy():
    needs("pgx")
    experiments = Experiment("ppo", "pgx/kuhn_poker"), Experiment("madqn", "openspiel/kuhn_poker")
    assert [make_plan(each).experiment.eval_mode for each in experiments] == ["sample", "greedy"]


def measured(name, system="ppo", **config):
    environment = open_environment(f"openspiel/{name}")
    system = build(system, environment.team.spec, hidden_sizes=[8], **config)
    measure = Exploitability(environment, JointPolicy({LONE: system}))
    return environment, system, measure, random_params(system, system.policy)


@pytest.mark.parametrize(
    ("name", "nash_conv"), [("kuhn_poker", 0.9167), ("leduc_poker", 4.7472), ("matrix_rps", 0)]
)
def test_the_uniform_policy_has_openspiels_known_values(name, nash_conv):
    _, _, measure, params = measured(name)
    params["actor"] = jax.tree.map(np.zeros_like, params["actor"])
    assert 2 * measure.of(params, {}) == pytest.approx(nash_conv, abs=1e-4)


def test_a_policy_without_probabilities_is_taken_to_be_greedy():
    _, _, measure, params = measured("matrix_rps", "madqn")
    assert measure.of(params, {}) == 1


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("openspiel/connect_four", r"has about 10\^\d+. The limit is 1,000,000"),
        ("openspiel/chess", r"has about 10\^\d+"),
        ("CartPole-v1", "needs a game of OpenSpiel"),
    ],
)
def test_a_game_that_cannot_be_solved_is_refused_within_seconds(env, message):
    environment = open_environment(env, zero_sum=True)
    policy = JointPolicy({LONE: build("ppo", environment.team.spec, hidden_sizes=[])})
    began = time.process_time()
    with pytest.raises(UsageError, match=message):
        Exploitability(environment, policy)
    assert time.process_time() - began < 3


@pytest.fixture(scope="module")
def kuhn(tmp_path_factory):
    """A short run with memory and a magnet, stopped and resumed."""
    config = {"hidden_sizes": [16], "batch_size": 512, "rollout_length": 8, "num_epochs": 2}
    config |= {"recurrent": True, "recurrent_size": 8, "magnet_cost": 0.5, "learning_rate": 0.01}
    settings = {"launcher": "inline", "exploitability": True, "eval_interval": 2000}
    settings |= {"run_dir": (run_dir := tmp_path_factory.mktemp("kuhn")), "system_config": config}
    for steps in 4000, 8000:
        mava_like.train(Experiment("ppo", "openspiel/kuhn_poker", max_steps=steps, **settings))
    return run_dir


@pytest.mark.slow
def test_a_run_logs_it_and_evaluate_agrees_with_openspiels_python(kuhn, capsys):
    from open_spiel.python import policy as policies
    from open_spiel.python.algorithms import exploitability

    logged = [record["exploitability"] for record in records(kuhn, "evaluator")]
    assert (
        CheckpointFolder(kuhn / "checkpoints").best().info["score"] == min(logged) < logged[0] / 1.5
    )
    evaluate([f"--run_dir={kuhn}", "--exploitability", "--json"])
    shown = json.loads(capsys.readouterr().out.splitlines()[-1])["exploitability"]

    ours, game = mava_like.load_policy(kuhn), pyspiel.load_game("kuhn_poker")
    table = policies.TabularPolicy(game)
    for state, row in zip(table.states, table.action_probability_array, strict=True):
        agent, replayed = f"player_{state.current_player()}", game.new_initial_state()
        ours.reset()
        for action in state.history():
            if replayed.current_player() == state.current_player():
                ours.act({agent: replayed.information_state_tensor()})
            replayed.apply_action(action)
        row[:] = ours.predict({agent: state.information_state_tensor()})[agent]["probabilities"]
    assert shown == pytest.approx(exploitability.exploitability(game, table), abs=1e-5)
    assert shown == pytest.approx(logged[-1], abs=1e-5)

    # With hidden information, `act` and both exports sample.
    seen = {"player_0": np.float32(table.states[0].information_state_tensor())}
    seen["player_1"], wanted = 0 * seen["player_0"], table.action_probability_array[0, 1]
    export([f"--run_dir={kuhn}", f"--out={kuhn}/a.onnx"])
    export([f"--run_dir={kuhn}", f"--out={kuhn}/a.jax"])
    session = onnxruntime.InferenceSession(kuhn / "a.onnx")
    rows = {f"observation/{agent}": x for agent, x in seen.items()}
    rows |= {"present/player_0": True, "present/player_1": False}
    (memory,) = (x.shape[1] for x in session.get_inputs() if x.name == "memory")
    rows["memory"] = np.zeros(memory, "f")
    rows |= {x.name: np.ones(2, bool) for x in session.get_inputs() if "mask" in x.name}
    (drawn,) = session.run(["action/player_0"], {n: np.stack([x] * 4000) for n, x in rows.items()})
    exported = jax.export.deserialize(bytearray(Path(kuhn, "a.jax").read_bytes()))
    (_, start, _), _ = exported.in_tree.unflatten(
        [np.zeros(a.shape, a.dtype) for a in exported.in_avals]
    )
    start["absent"]["player_1"] = np.True_
    noises = (np.full(2, x - wanted, "f") for x in (0.999, 1.001))
    ends = [exported.call(seen, start, noise)[0]["player_0"] for noise in noises]
    acted = [
        ours.reset() or ours.act({"player_0": seen["player_0"]})["player_0"] for _ in range(300)
    ]
    assert 0.05 < wanted < 0.95 and ends == [0, 1]
    assert (drawn.mean(), np.mean(acted)) == pytest.approx((wanted, wanted), abs=0.09)
