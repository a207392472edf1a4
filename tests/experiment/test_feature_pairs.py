"""Every pair of features works, or is refused before the run starts."""

import itertools
import random

import games
import jax_toys
import onnx
import papers
import pytest
from support import records, status

import mava_like
from mava_like import Experiment, UsageError
from mava_like.cli.policies import export
from mava_like.launchers import is_installed

ENV = f"{jax_toys.__file__}:Duel"
FEATURES = {
    "launcher": ("inline", "process", "launchpad", "ray"),
    "placement": ("compiled", "executors", "central", "dataset"),
    "replay": ("queue", "uniform", "prioritized", "search"),
    "demonstrations": (False, True),
    "teams": (None, "learning", "fixed", "script"),
    "opponents": (None, "random", "latest,past,random"),
    "memory": (False, True),
    "schedule": (False, True),
    "encoder": (False, True),
    "devices": (1, 2),
    "precision": ("float32", "bfloat16"),
    "resume": (False, True),
    "export": (False, True),
}
REFUSED = {
    (("placement", "compiled"), ("teams", "script")): "a script in Python",
    (("teams", "fixed"), ("opponents", "latest,past,random")): "a learner on each side",
    (("teams", "script"), ("opponents", "latest,past,random")): "a learner on each side",
    (("placement", "central"), ("replay", "search")): "central cannot search",
    (("placement", "dataset"), ("replay", "queue")): "only from its own newest play",
    (("placement", "dataset"), ("replay", "search")): "only from its own search",
    (("placement", "dataset"), ("opponents", "random")): "would have no effect",
    (("placement", "dataset"), ("opponents", "latest,past,random")): "would have no effect",
    (("replay", "queue"), ("demonstrations", True)): "only from its own newest play",
    (("replay", "search"), ("demonstrations", True)): "extras of its own",
    (("replay", "search"), ("memory", True)): "There is no setting",
}
PLAIN = {name: values[0] for name, values in FEATURES.items()}


def pairs_in(case):
    return set(itertools.combinations(case.items(), 2))


def covering_cases():
    """Takes, of many random cases, the one with the most new pairs, until no pair is left."""
    chance, cases = random.Random(0), []
    drawn = ({name: chance.choice(x) for name, x in FEATURES.items()} for _ in range(8000))
    candidates = [(case, pairs) for case in drawn if not (pairs := pairs_in(case)) & REFUSED.keys()]
    choices = ([(name, value) for value in values] for name, values in FEATURES.items())
    left = {
        pair for both in itertools.combinations(choices, 2) for pair in itertools.product(*both)
    }
    left -= REFUSED.keys()
    while left:
        case, pairs = max(candidates, key=lambda each: len(each[1] & left))
        assert pairs & left
        cases.append(case)
        left -= pairs
    return cases


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return mava_like.record("random", tmp_path_factory.mktemp("dataset"), 10, ENV).path


def experiment(case, run_dir, dataset, length=1):
    system, config = "ppo", {"batch_size": 64, "rollout_length": 8, "num_epochs": 1}
    if case["replay"] != "queue":
        system, config = "madqn", {"batch_size": 8, "min_replay_size": 16, "samples_per_insert": 2}
        config |= {"prioritized": case["replay"] == "prioritized", "updates_per_call": 2}
        config |= {"sequence_length": 4, "sequence_stride": 2} if case["memory"] else {}
    config |= {
        "hidden_sizes": [8],
    }
    config |= {"recurrent": True, "recurrent_size": 8} if case["memory"] else {}
    if case["replay"] == "search":
        system, config = "alphazero", config | {"num_simulations": 2}
    config |= {"learning_rate": "linear:1e-3:0:2000"} if case["schedule"] else {}
    own, learners = (
        {"system": system, "config": config},
        {"system": system, "system_config": config},
    )
    if case["teams"]:
        others = {"fixed": {"policy": "random"}, "script": {"policy": games.first_legal}}
        other = others.get(case["teams"], own)
        learners = {"teams": {"a": own | {"agents": "*_0"}, "b": other | {"agents": "*_1"}}}
    is_offline = case["placement"] == "dataset"
    return Experiment(
        env=ENV,
        dataset=dataset if is_offline else None,
        demonstrations=dataset if case["demonstrations"] else None,
        launcher=case["launcher"],
        num_executors=int(case["placement"] in ("executors", "central")),
        inference="central" if case["placement"] == "central" else "local",
        opponents=case["opponents"],
        encoder=f"{papers.__file__}:flat" if case["encoder"] else "auto",
        trainer_devices=case["devices"],
        precision=case["precision"],
        envs_per_executor=8,
        checkpoint_replay=True,
        log_interval=1,
        eval_interval=10**6,
        run_dir=run_dir,
        **learners,
        **({"max_updates": 20 * length} if is_offline else {"max_steps": 1000 * length}),
    )


def name_of(case):
    return "-".join(name if x is True else str(x) for name, x in case.items() if x)


@pytest.mark.slow
@pytest.mark.parametrize("case", covering_cases(), ids=name_of)
def test_the_pairs_that_work(case, dataset, tmp_path):
    if not is_installed(case["launcher"]):
        pytest.skip(f"{case['launcher']} is not installed for this Python")
    mava_like.train(experiment(case, tmp_path, dataset))
    if case["resume"]:
        mava_like.train(experiment(case | {"launcher": "inline"}, tmp_path, dataset, length=2))

    counts, team = status(tmp_path)["counts"], "a" if case["teams"] else None
    count, least = (
        ("trainer_steps", 20) if case["placement"] == "dataset" else ("executor_steps", 1000)
    )
    assert counts[count] >= least * (1 + case["resume"])
    for name in ("a", "b") if case["teams"] == "learning" else (team,):
        own = [record for record in records(tmp_path, "trainer") if record.get("team") == name]
        assert [record["trainer_steps"] for record in own] == [*range(1, len(own) + 1)]
        assert len(own) > 1 and ("learning_rate" in own[-1]) == case["schedule"]
    final = records(tmp_path, "evaluator")[-1]
    assert final["final"] and ("win_rate" in final) == bool(case["opponents"] or not team)
    if case["export"]:
        export([f"--run_dir={tmp_path}", f"--out={tmp_path}/a.onnx", *["--team=a"] * bool(team)])
        inputs = [each.name for each in onnx.load(tmp_path / "a.onnx").graph.input]
        assert ("memory" in inputs) == case["memory"]


@pytest.mark.parametrize(("pair", "message"), REFUSED.items())
def test_the_pairs_that_are_refused(pair, message, dataset, tmp_path):
    with pytest.raises(UsageError, match=message):
        mava_like.train(experiment(PLAIN | dict(pair), tmp_path / "run", dataset))
    assert not (tmp_path / "run").exists()
