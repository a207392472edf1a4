"""The example methods, and through them a subclass's whole life: flags, resuming and export."""

import ast
import inspect

import jax
import numpy as np
import pytest
from built_in import CASES, KEY, build, case, quickly, spec_of, updater
from numpy.testing import assert_allclose
from papers import Informed
from support import needs, records
from toys import Constant, Shifts

import mava_like
from mava_like.examples import next_features, rnd, spo
from mava_like.policies.export import export_policy
from mava_like.policies.onnx_export import export_onnx
from mava_like.runs.checkpoints import CheckpointFolder
from mava_like.systems import Steps


@pytest.mark.parametrize("module", [rnd, next_features, spo])
def test_an_example_is_short_and_uses_only_public_names(module):
    source = inspect.getsource(module)
    nodes = list(ast.walk(ast.parse(source)))
    ours = {x.module for x in nodes if isinstance(x, ast.ImportFrom) and "mava_like" in x.module}
    assert len(source.splitlines()) <= 60
    assert ours <= {"mava_like", "mava_like.batch", "mava_like.systems"}
    assert not [x.attr for x in nodes if isinstance(x, ast.Attribute) and x.attr.startswith("_")]


def test_spos_loss_is_lowest_at_the_edge_of_the_trust_region():
    system = build(spo.SPO, spec_of("CartPole-v1"))
    ratios = np.linspace(0, 2, 21)
    best = [ratios[np.argmin(system.policy_loss(ratios, advantage))] for advantage in (3.0, -3.0)]
    assert best == pytest.approx([1.2, 0.8])
    assert system.policy_loss(1.4, 2.0) == pytest.approx(2 * 0.16 / 0.4 - 2.8)


def test_the_next_features_are_predicted_from_the_embedding_and_the_action():
    system = build(
        next_features.PredictiveQMIX, spec_of(Constant), hidden_sizes=[1], prediction_cost=2
    )
    action = mava_like.Action(np.ones((2, 1), int), np.zeros((2, 0)))
    ones, ended = np.ones((2, 1)), np.array([False, True])
    steps = {"agent": Steps(ones, 10 * ones, 2 * ones, action, None, ended | True, ~ended)}
    loss, metrics = system.extra_loss({"agent": np.array([[1.0], [100], [4]])}, steps)
    assert (loss, metrics["prediction_error"]) == (18, (1 + 2 + 4 - 10) ** 2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mappo", "qmix"])
def test_the_next_features_are_learned(name):
    own = {"mappo": next_features.PredictiveMAPPO, "qmix": next_features.PredictiveQMIX}[name]
    system = build(own, spec_of(Shifts, continuous=False), **CASES[name][0], learning_rate=0.02)
    state, update, errors = jax.device_get(quickly(system.init)(KEY)), updater(system), []
    for _ in range(40):
        state, metrics, _ = update(state, case(name)[2])
        errors.append(metrics["prediction_error"])
    assert errors[-1] < 0.75 * errors[0]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """RND with a setting of its own and a hidden part, trained and then resumed."""
    run_dir = tmp_path_factory.mktemp("rnd")
    config = {"hidden_sizes": [8], "batch_size": 64, "num_epochs": 2, "rollout_length": 8}
    config |= {"bonus_scale": "linear:0.5:0:512", "critic_keys": "answer", "optimizer": "adamw"}
    config |= {"recurrent": True, "recurrent_size": 8}
    extras = []
    for steps in (256, 512):
        settings = {
            "launcher": "inline",
            "run_dir": run_dir,
            "max_steps": steps,
            "eval_episodes": 1,
        }
        system, env = "mava_like.examples.rnd:RND", f"{inspect.getfile(Informed)}:Informed"
        mava_like.train(mava_like.Experiment(system, env, {}, config, **settings))
        extras.append(CheckpointFolder(run_dir / "checkpoints").latest().read("state"))
    return run_dir, extras


@pytest.mark.slow
def test_a_subclass_trains_and_resumes_with_its_own_weights_settings_and_metrics(run):
    run_dir, (before, after) = run
    trainer = records(run_dir, "trainer")
    assert [record["trainer_steps"] for record in trainer] == list(range(1, len(trainer) + 1))
    assert np.all(np.diff([record["bonus_scale"] for record in trainer]) < 0)
    assert trainer[-1]["novelty"] < trainer[0]["novelty"]
    (count,) = (key for key in after if key.startswith("extra/optimizer") and key.endswith("count"))
    assert after[count] == 2 * len(trainer) > before[count]
    bias = "extra/params/agent/{}/mlp/~/linear_0/b".format
    assert np.any(after[bias("predictor")] != before[bias("predictor")])
    assert not after[bias("target")].any()


@pytest.mark.slow
def test_a_subclass_takes_its_own_flags_under_each_launcher(process_launcher, start, tmp_path):
    flags = ["--system=mava_like.examples.next_features:PredictiveQMIX", "--prediction_cost=0.5"]
    flags += ["--env=two_step_game", f"--run_dir={tmp_path}/run", "--max_steps=4000"]
    start("train", *flags, f"--launcher={process_launcher}").finish()
    last = records(tmp_path / "run", "trainer")[-1]
    assert last["extra_loss"] == pytest.approx(0.5 * last["prediction_error"]) != 0


def test_no_export_takes_a_hidden_part(run):
    policy, (seen, _) = mava_like.load_policy(run[0]), Informed().reset(seed=0)
    del seen["answer"]
    exported = jax.export.deserialize(bytearray(export_policy(policy)))
    zeros = [np.zeros(each.shape, each.dtype) for each in exported.in_avals]
    (observation, state), _ = exported.in_tree.unflatten(zeros)
    assert observation.keys() == {"grid", "goal"}
    assert exported.call(seen, state)[0] == policy.act(seen)
    needs("onnxruntime")
    _, inputs = export_onnx(policy)  # It checks the file against the policy.
    assert "observation/goal" in inputs and "answer" not in inputs


def test_predict_follows_the_memory_and_leaves_it_as_it_is(run):
    policy, (seen, _) = mava_like.load_policy(run[0]), Informed().reset(seed=0)
    first = policy.predict(seen)
    assert first.keys() == {"probabilities", "value"} and first[
        "probabilities"
    ].sum() == pytest.approx(1)
    assert policy.predict(seen)["value"] == first["value"]
    assert policy.act(seen) == first["probabilities"].argmax()
    second = policy.predict(seen)
    assert second["value"] != first["value"]

    twice = jax.tree.map(lambda x: np.stack([x, x]), seen)
    mapped = jax.jit(jax.vmap(policy.function, (None, 0, None)))(
        policy.params, twice, policy.memory
    )
    assert_allclose(mapped["value"], [second["value"]] * 2, rtol=1e-5)
    policy.reset()
    assert policy.predict(seen)["value"] == first["value"]


def test_there_is_no_value_without_the_critic_or_its_hidden_parts(run):
    seen, _ = Informed().reset(seed=0)
    assert mava_like.load_policy(run[0], "best").predict(seen).keys() == {"probabilities"}
    del seen["answer"]
    assert mava_like.load_policy(run[0]).predict(seen).keys() == {"probabilities"}
