"""A zero-sum game's mean return is always 0, so its runs are ranked by something else."""

import json

import pytest
from games import Roshambo
from jax_toys import Duel
from support import TOYS, records, toy_experiment
from test_teams import GAME

import mava_like
from mava_like import Experiment, UsageError
from mava_like.experiment.planning import make_plan
from mava_like.report.comparison import compare
from mava_like.runs.checkpoints import CheckpointFolder


class Unlike(Roshambo):
    """Its sides cannot be told from their names."""

    def __init__(self):
        super().__init__(pairs=2)
        self.possible_agents = ["north", "south", "east", "west"]


@pytest.mark.slow
def test_self_play_stays_compiled_and_is_ranked_by_its_wins_against_random(tmp_path):
    run = tmp_path / "run"
    result = mava_like.train(toy_experiment(run, env=Duel, max_steps=200, eval_episodes=20))
    assert not any(name.startswith(("executor", "opponents")) for name in result.nodes)
    wins = [record["win_rate/random"] for record in records(run, "evaluator")]
    assert result.results["checkpointer"]["best_score"] == max(wins)
    assert "win_rate/random" in mava_like.load_policy(run).evaluate(4).metrics
    assert compare([run]).ranking[0].scores.tolist() == wins[-1:]


@pytest.mark.slow
def test_the_best_of_an_older_run_is_retired_and_its_scores_are_another_task(tmp_path):
    for name in "old", "new":
        mava_like.train(toy_experiment(tmp_path / name, env=GAME, max_steps=50))
    path = tmp_path / "old" / "config.json"
    old = json.loads(path.read_text()) | {"format_version": 3, "best_by": "mean_return"}
    del old["evaluated_against"], old["sources"]
    path.write_text(json.dumps(old))
    assert len(compare([tmp_path]).tasks) == 2
    result = mava_like.train(Experiment.from_run(path.parent, max_steps=10**6, stop_at_return=0))
    assert "win_rate/random reached 0" in result.reason
    assert CheckpointFolder(path.parent / "checkpoints").named("former-best-000001")


def test_without_two_alike_sides_the_first_agent_meets_random_play(tmp_path):
    mava_like.train(toy_experiment(tmp_path, env=Unlike, max_steps=50))
    saved = mava_like.load_policy(tmp_path).evaluate(20)
    for fields in records(tmp_path, "evaluator")[-1], saved.metrics:
        assert fields["mean_return"] == fields["return/north"] and fields["std_return"] > 0


TEAMS = {
    "bots": {"agents": "red_*", "policy": "random"},
    "us": {"agents": "blue_*", "system": f"{TOYS}:Ticker"},
}


@pytest.mark.parametrize(
    ("settings", "best_by"),
    [
        ({"env": "pettingzoo.classic.tictactoe_v3"}, "win_rate/random"),
        ({"shared_weights": False}, "win_rate/random"),
        ({"best_by": "mean_return"}, "mean_return"),
        ({"opponents": "latest"}, "win_rate/past/oldest"),
        ({"opponents": "latest,random"}, "mean_return"),
        ({"teams": TEAMS}, "team/us"),
        ({"env": "switch_riddle"}, "mean_return"),
    ],
)
def test_the_default_ranking_follows_the_game(settings, best_by):
    plan = make_plan(toy_experiment(None, **{"env": GAME} | settings))
    assert plan.experiment.best_by == best_by


def test_a_target_that_no_win_rate_can_reach_is_refused():
    with pytest.raises(UsageError, match="Add --best_by=mean_return"):
        make_plan(toy_experiment(None, env=GAME, stop_at_return=2))
