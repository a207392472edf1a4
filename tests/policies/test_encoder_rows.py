"""An encoder must treat an observation in a batch as it does alone."""

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import mava_like
from mava_like import Experiment, UsageError
from mava_like.cli.policies import export
from mava_like.envs.team import AgentSpaces, Team
from mava_like.experiment.planning import make_plan
from mava_like.policies.encoder_choice import check_rows_are_independent, with_encoders

SPACES = AgentSpaces(spaces.Box(0, 1, (5,)), spaces.Discrete(2))


def centred(x):
    hidden = hk.Linear(8)(x)
    return hidden - hidden.mean(axis=0)


def gated(x):
    return x + hk.get_parameter("gate", (), init=jnp.zeros) * x.mean(axis=0)


def in_half_precision(x):
    for _ in range(3):
        x = jax.nn.relu(hk.Linear(64)(x.astype(jnp.bfloat16)))
    return x


def softmax_by_hand(x):
    weights = jnp.exp((logits := hk.Linear(8)(x)) - logits.max())
    return weights / weights.sum(axis=1, keepdims=True)


WRONG = {
    "centred": centred,
    "gated": gated,
    "by the largest": lambda x: x / x.max(),
    "by the count": lambda x: x * len(x) ** 0.1,
    "by its neighbour": lambda x: x - jnp.roll(x, 1, axis=0),
    "of logarithms": lambda x: jnp.log(x) - jnp.log(x).mean(axis=0),
    "fixed noise": lambda x: x + jax.random.normal(jax.random.key(0), x.shape),
    "noise from NumPy": lambda x: x + np.random.default_rng().normal(size=5),
}
RIGHT = {
    "layer norm": lambda x: hk.LayerNorm(-1, True, True)(hk.nets.MLP([256, 256])(x)),
    "steps": lambda x: jnp.round(50 * hk.nets.MLP([64, 512])(x)),
    "logarithms": lambda x: jnp.log(x),
    "half precision": in_half_precision,
    "softmax by hand": softmax_by_hand,
}


def spec_with(encoder="auto", state_encoder="auto"):
    return with_encoders(Team({"agent": SPACES}).spec, encoder, state_encoder)


@pytest.mark.parametrize("name", [*WRONG, *RIGHT])
def test_only_an_encoder_that_depends_on_its_batch_is_refused(name):
    spec = spec_with((WRONG | RIGHT)[name])
    if name in RIGHT:
        assert check_rows_are_independent(spec) is None
        return
    with pytest.raises(UsageError, match="--encoder gives an observation one result alone"):
        check_rows_are_independent(spec)


def test_so_is_a_state_encoder_and_one_that_fails_on_one_row():
    with pytest.raises(UsageError, match="--state_encoder gives"):
        check_rows_are_independent(spec_with(state_encoder=lambda x: centred(x["agent"])))
    with pytest.raises(UsageError, match="any number of rows"):
        check_rows_are_independent(spec_with(lambda x: x.squeeze()[:, :2]))


def test_a_run_is_refused_before_it_starts_also_for_one_teams_encoder():
    with pytest.raises(UsageError, match="--encoder gives"):
        make_plan(Experiment("ppo", "CartPole-v1", encoder=centred))
    teams = {
        "hunters": {"agents": "adversary_*", "system": "ppo", "encoder": f"{__file__}:centred"},
        "prey": {"agents": "agent_*", "policy": "random"},
    }
    with pytest.raises(UsageError, match=r"'hunters': encoder gives"):
        make_plan(Experiment(env="mpe2.simple_tag_v3", teams=teams))


def test_a_saved_policy_with_one_is_evaluated_but_not_exported(tmp_path):
    source, run_dir = tmp_path / "nets.py", tmp_path / "run"
    source.write_text("def plain(x):\n    return x\n\ndef mixing(x):\n    return x - x.mean(0)\n")
    config = {"hidden_sizes": [8], "rollout_length": 4, "batch_size": 8, "num_epochs": 1}
    settings = {"launcher": "inline", "run_dir": run_dir, "max_steps": 8, "eval_episodes": 1}
    mava_like.train(
        Experiment("ppo", "CartPole-v1", {}, config, encoder=f"{source}:plain", **settings)
    )
    assert mava_like.load_policy(run_dir, encoder=f"{source}:mixing").evaluate(1).mean_return > 5
    # A stored run may have begun before such encoders were refused, and it goes on.
    make_plan(Experiment.from_run(run_dir, encoder=f"{source}:mixing"))
    for out in (tmp_path / "policy.onnx", tmp_path / "policy.jax"):
        with pytest.raises(UsageError, match="differs from its action in a batch"):
            export([f"--run_dir={run_dir}", f"--encoder={source}:mixing", f"--out={out}"])
        assert not out.exists()
