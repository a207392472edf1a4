import pytest
from jax_toys import Walk
from support import records, toy_experiment
from toys import Clock, Ticker

import mava_like
from mava_like import Experiment
from mava_like.compute.evaluation import EvaluationLoop
from mava_like.policies.assembly import PolicySettings
from mava_like.rollout.game import Game


@pytest.mark.parametrize(
    ("env", "kwargs"), [(Clock, {"lengths": [10**9]}), (Walk, {"max_steps_in_episode": 10**9})]
)
def test_an_endless_episode_is_cut_off(env, kwargs, tmp_path, messages):
    settings = {"env": env, "env_kwargs": kwargs, "eval_episode_steps": 40, "eval_episodes": 35}
    mava_like.train(toy_experiment(tmp_path, max_steps=100, **settings))
    assert records(tmp_path, "evaluator")[-1]["mean_return"] == 40
    assert "--eval_episode_steps=40" in messages.text


def test_a_cut_in_one_environment_drops_no_episode_of_another():
    lengths = iter([[1], [10**9], [3, 38]])  # The first copy only shows its spaces.
    experiment = Experiment(system=Ticker, env=lambda: Clock(next(lengths)))
    policy, source = PolicySettings.among(vars(experiment)).assemble()
    played = EvaluationLoop(policy, Game(source), 2, 40).play(policy.init(None), {}, 4, seed=0)
    assert played.mean_return == (40 + 40 + 3 + 38) / 4
