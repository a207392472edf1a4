import os
import subprocess
import sys

import gymnasium
import numpy as np
import onnxruntime
import papers
import pytest
import tree
from support import FIXTURES, ROOT, records, released_run
from test_export import SMALL, Nested, assert_acts_the_same_without_the_package, play
from toys import Shifts

import mava_like
from mava_like import Experiment
from mava_like.cli.policies import export
from mava_like.errors import FatalError
from mava_like.policies import onnx_operations
from mava_like.policies.export import blank_of
from mava_like.systems import BUILT_IN

# May name the Python of a virtual environment that has only onnxruntime and NumPy.
PYTHON = os.environ.get("MAVA_LIKE_ONNX_PYTHON", sys.executable)


def named(**nests):
    return {"/".join(map(str, path)): np.asarray(x) for path, x in tree.flatten_with_path(nests)}


def assert_plays_the_same(run_dir, folder):
    assert export([f"--run_dir={run_dir}", f"--out={folder}/policy.onnx"]) == 0
    policy = mava_like.load_policy(run_dir)
    team, env = policy.environment.team, policy.environment.make(num_envs=1)
    if hasattr(env, "num_envs"):
        env = gymnasium.make(env.spec.id)
    blanks = {agent: blank_of(each.observation) for agent, each in team.agent_spaces.items()}
    rows, expected = [], []
    for (is_first, observation, infos), action in play(env, policy):
        if infos is None:
            rows.append(
                named(
                    observation=tree.map_structure(
                        lambda x, like: np.asarray(x, like.dtype), observation, blanks["agent"]
                    )
                )
            )
        else:
            masks = {
                a: np.ones(sum(team.actions[g].discrete_sizes), bool)
                for a, (g, _) in team.slots.items()
            }
            masks |= {a: info["action_mask"] for a, info in infos.items() if "action_mask" in info}
            whole = tree.map_structure(
                lambda x, like: np.asarray(x, like.dtype), blanks | observation, blanks
            )
            rows.append(
                named(
                    observation=whole,
                    action_mask=masks,
                    present={a: a in observation for a in blanks},
                )
            )
        rows[-1]["is_first"] = np.bool_(is_first)
        expected.append(named(action=action))
    steps = {name: np.stack([row[name] for row in rows]) for name in rows[0]}
    np.savez(
        folder / "steps.npz",
        **{n: x.astype("f") if x.dtype == float else x for n, x in steps.items()},
    )
    subprocess.run([PYTHON, ROOT / "tests/onnx_player.py", folder], check=True)
    played = dict(np.load(folder / "actions.npz"))
    assert len(expected) > 1
    for index, actions in enumerate(expected):
        for name, action in actions.items():
            np.testing.assert_allclose(played[name][index], action, atol=1e-4)


@pytest.mark.parametrize("name", [x for x in BUILT_IN if x not in ("flashsac", "alphazero")])
def test_every_systems_file_gives_the_policys_actions_over_whole_episodes(name, tmp_path):
    """`flashsac` has a test below, and `alphazero` has one beside its search."""
    assert_plays_the_same(released_run(name), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "encoder"),
    [(Nested, "auto"), (Shifts, papers.flat), ("pettingzoo.classic.tictactoe_v3", "cnn")],
    ids=["nested", "team", "turns"],
)
def test_both_formats_act_the_same_with_memory_masks_and_encoders(env, encoder, tmp_path):
    settings = {
        "launcher": "inline",
        "run_dir": tmp_path / "run",
        "max_steps": 300,
        "encoder": encoder,
    }
    mava_like.train(Experiment("ppo", env, system_config=SMALL, eval_episodes=1, **settings))
    assert_plays_the_same(tmp_path / "run", tmp_path)
    assert_acts_the_same_without_the_package(env, tmp_path)


@pytest.mark.slow
def test_sac_with_memory_resumes_and_its_file_remembers(tmp_path):
    config = {"recurrent": True, "recurrent_size": 8, "hidden_sizes": [8], "min_replay_size": 64}
    settings = {"launcher": "inline", "run_dir": tmp_path / "run", "eval_episodes": 1}
    experiment = Experiment("sac", "stateless_pendulum", {}, config, max_steps=400, **settings)
    mava_like.train(experiment)
    before = records(tmp_path / "run", "evaluator")[-1]["trainer_steps"]
    mava_like.train(Experiment.from_run(tmp_path / "run", max_steps=600))
    assert records(tmp_path / "run", "evaluator")[-1]["trainer_steps"] > before > 0
    assert_plays_the_same(tmp_path / "run", tmp_path)
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    assert "memory" in [each.name for each in session.get_inputs()]


def test_one_agent_without_memory_has_one_input_and_one_output(tmp_path):
    assert_plays_the_same(released_run("flashsac"), tmp_path)
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    names = [x.name for x in session.get_inputs() + session.get_outputs()]
    assert names == ["observation", "action"]
    assert session.run(None, {"observation": np.zeros((1000, 3), "f")})[0].shape == (1000, 1)


def test_a_file_that_acts_differently_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setitem(onnx_operations.RULES, "argmax", onnx_operations.RULES["argmin"])
    with pytest.raises(FatalError, match="'action' differs"):
        export([f"--run_dir={FIXTURES}/format_1/ppo", f"--out={tmp_path}/policy.onnx"])
    assert not list(tmp_path.iterdir())
