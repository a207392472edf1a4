import json

import games
import numpy as np
import pytest
from support import FIXTURES

import mava_like
from mava_like import UsageError
from mava_like.cli.tournaments import tournament
from mava_like.studies.ratings import ratings

BOTS = [f"{games.__file__}:{name}" for name in ("rock", "paper", "scissors")]
GAME = f"--env={games.__file__}:Roshambo"


def test_rock_paper_and_scissors_get_equal_ratings(capsys):
    tournament([*BOTS, GAME, "--episodes=4", "--json"])
    result = json.loads(capsys.readouterr().out)
    assert result["players"] == BOTS
    assert result["win_rate"] == [[0.5, 0, 1], [1, 0.5, 0], [0, 1, 0.5]]
    assert result["rating"] == pytest.approx([1000] * 3)
    tournament([*BOTS[:2], GAME])
    assert capsys.readouterr().out.splitlines()[2].split() == ["1", BOTS[1], "1461", "-", "1.00"]


def test_odds_of_ten_to_one_are_400_points():
    strengths = np.array([1, 10, 100])
    win_rate = strengths[:, None] / (strengths[:, None] + strengths)
    assert ratings(win_rate, 10**7) == pytest.approx([600, 1000, 1400], abs=0.01)


def test_each_side_moves_first_in_half_the_games():
    """With these two, whoever begins wins."""
    result = mava_like.tournament(
        [games.first_legal] * 2, "pettingzoo.classic.tictactoe_v3", episodes=70
    )
    assert result.win_rate[0][1] == 0.5


def test_saved_runs_play_in_their_own_environment_unless_told_another():
    runs = [FIXTURES / "format_1" / "qmix", f"{FIXTURES}/format_2/left-and-right:best"]
    result = mava_like.tournament([*runs, "random"], episodes=2)
    assert (result.env, result.win_rate[0]) == (
        "two_step_game",
        [0.5] * 3,
    )  # Its rewards are shared.
    with pytest.raises(UsageError, match=r"The policy .*qmix: For .* the checkpoint has"):
        mava_like.tournament([runs[0], "random"], games.Roshambo)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["random", GAME], "from 2 to"),
        (["random", "random"], "--env is needed"),
        (["random", "random", GAME, "--episodes=3"], "must be even"),
        (["random", "runs/none", GAME], "'runs/none' is none of them"),
        (["random", "random", "--env=CartPole-v1"], "two alike sides"),
    ],
)
def test_a_mistake_is_refused(arguments, message):
    with pytest.raises(UsageError, match=message):
        tournament(arguments)
