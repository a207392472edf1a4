import numpy as np
import pytest
from support import released_run

import mava_like
from mava_like import Experiment, UsageError
from mava_like.experiment.planning import make_plan
from mava_like.experiment.warm_start import warm_start
from mava_like.runs.checkpoints import CheckpointFolder
from mava_like.systems import BUILT_IN


def after(name, tmp_path, checkpoint="", **changes):
    source = f"{released_run(name)}{checkpoint}"
    return Experiment.from_run(
        released_run(name), run_dir=tmp_path, init_from=source, launcher="inline", **changes
    )


@pytest.mark.parametrize("name", [*(x for x in BUILT_IN if x != "bc"), "sac-image"])
def test_weights_and_normalisers_carry_over_and_optimisers_do_not(name, tmp_path):
    saved = CheckpointFolder(released_run(name) / "checkpoints").latest().read("state")
    taken = warm_start(make_plan(after(name, tmp_path)))
    assert set(taken) == {key for key in saved if "optimizer" not in key and "updates" not in key}


def test_a_policy_alone_also_sets_the_target_network(tmp_path):
    best = CheckpointFolder(released_run("qmix") / "checkpoints").best().read("policy")
    taken = warm_start(make_plan(after("qmix", tmp_path, ":best")))
    for name in (name for name in best if name.startswith("agents/")):
        np.testing.assert_array_equal(taken[f"online/{name}"], best[name])
        np.testing.assert_array_equal(taken[f"target/{name}"], best[name])
    assert not any("mixer" in name for name in taken)


@pytest.mark.slow
def test_the_new_run_counts_from_zero_and_resumes_from_its_own_weights(tmp_path):
    mava_like.train(after("ppo", tmp_path, max_steps=3000, system_config={"learning_rate": 1e-9}))
    old, new = (
        CheckpointFolder(path / "checkpoints").latest() for path in (released_run("ppo"), tmp_path)
    )
    state, updates = new.read("state"), new.info["counts"]["trainer_steps"]
    assert 0 < updates < 3 and state["optimizer/1/0/count"] == 32 * updates
    for name in (name for name in state if name.startswith(("actor", "critic"))):
        np.testing.assert_allclose(state[name], old.read("state")[name], atol=1e-5)
    program = mava_like.build_program(Experiment.from_run(tmp_path, max_steps=10**5))
    assert program.nodes["trainer"].args[1].warm_start == {}


def test_weights_that_do_not_fit_are_refused_with_both_shapes(tmp_path):
    with pytest.raises(
        UsageError, match=r"--init_from: .* has \(4, 2\).* needs \(32, 2\).*hidden_sizes was"
    ):
        mava_like.build_program(after("ppo", tmp_path, system_config={"hidden_sizes": [32, 32]}))


@pytest.mark.slow
def test_a_different_number_of_agents_is_named_as_the_cause(tmp_path):
    mava_like.train(
        Experiment("ppo", "switch_riddle", run_dir=tmp_path, launcher="inline", max_steps=1)
    )
    message = "for 3 agents, and here there are 4"
    with pytest.raises(UsageError, match=message):
        mava_like.build_program(
            Experiment("ppo", "switch_riddle", {"num_agents": 4}, init_from=tmp_path)
        )
    with pytest.raises(UsageError, match=message):
        mava_like.load_policy(tmp_path, env_kwargs={"num_agents": 4})
