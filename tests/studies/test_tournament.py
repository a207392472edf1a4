import json
import re

import games
import numpy as np
import pytest
from gymnasium import spaces
from support import FIXTURES, records

import mava_like
from mava_like import UsageError
from mava_like.cli.tournaments import tournament
from mava_like.studies.ratings import ratings

BOTS = [f"{games.__file__}:{name}" for name in ("rock", "paper", "scissors")]
GAME = f"--env={games.__file__}:Roshambo"


class Convention(games.Roshambo):
    """All are paid for each round in which all throw alike: 1 for rock, 2 for paper, 3 for scissors."""

    def __init__(self, agents=("left", "right"), sizes=(3, 3, 3)):
        super().__init__()
        self.possible_agents, self._sizes = list(agents), dict(zip(agents, sizes, strict=False))

    def action_space(self, agent):
        return spaces.Discrete(self._sizes[agent])

    def step(self, actions):
        throws = {int(throw) for throw in actions.values()}
        rewards = dict.fromkeys(self.agents, throws.pop() + 1.0 if len(throws) == 1 else 0.0)
        self._round += 1
        ended = dict.fromkeys(rewards, self._round == self._rounds)
        self.agents = [] if self._round == self._rounds else self.agents
        return (
            self._observe(),
            rewards,
            ended,
            dict.fromkeys(rewards, False),
            {a: {} for a in ended},
        )


class UnevenRoshambo(games.Roshambo):
    def action_space(self, agent):
        return spaces.Discrete(3 + agent.startswith("red"))


def test_rock_paper_and_scissors_get_equal_ratings(capsys):
    tournament([*BOTS, GAME, "--episodes=4", "--json"])
    result = json.loads(capsys.readouterr().out)
    assert result["players"] == BOTS
    assert result["win_rate"] == [[0.5, 0, 1], [1, 0.5, 0], [0, 1, 0.5]]
    assert result["rating"] == pytest.approx([1000] * 3)
    assert result["mean_return"] == [[0, -3, 3], [3, 0, -3], [-3, 3, 0]]
    tournament([*BOTS[:2], GAME])
    _, header, best, *_ = map(str.split, capsys.readouterr().out.splitlines())
    assert header == ["player", "rating", "games.py:paper", "games.py:rock"]
    assert best == ["games.py:paper", "1461", "-", "1.00"]


@pytest.mark.parametrize(
    "team",
    [{}, {"agents": ["speaker_0", "listener_0"], "sizes": [3, 5]}, {"agents": ["a0", "a1", "a2"]}],
)
def test_a_cooperative_game_gives_cross_play_returns_and_no_ratings(team, capsys, tmp_path):
    arguments = [*BOTS, f"--env={__file__}:Convention", f"--env_kwargs={json.dumps(team)}"]
    tournament([*arguments, "--episodes=4", "--json"])
    (path := tmp_path / "games.json").write_text(capsys.readouterr().out)
    result = json.loads(path.read_text())
    assert result["mean_return"] == [[3, 0, 0], [0, 6, 0], [0, 0, 9]]
    assert not {"win_rate", "rating"} & result.keys()
    page = mava_like.report(path, tmp_path / "page.html").read_text()
    assert re.findall(r">(\d)</td>", page) == list("900060003") and "Rating" not in page
    assert "is 6 with itself, and 0 with the others" in page
    table = mava_like.report(path, tmp_path / "table.csv").read_text().splitlines()
    assert table[0].startswith("player,mean_return/") and table[1].endswith("scissors,9.0,0.0,0.0")
    tournament([*arguments, "--episodes=2"])
    assert capsys.readouterr().out.splitlines()[2].split() == ["games.py:scissors", "9", "0", "0"]


def test_a_contest_in_which_every_game_is_drawn_is_still_rated():
    result = mava_like.tournament([games.rock] * 2, games.Roshambo, episodes=2)
    assert (result.win_rate[0][1], result.rating) == (0.5, [1000, 1000])


def test_too_many_episodes_are_refused_from_python_too():
    with pytest.raises(UsageError, match="at most 1,000,000"):
        mava_like.tournament(["random"] * 2, games.Roshambo, episodes=10**12)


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
    assert (result.env, result.win_rate) == ("two_step_game", None)  # Its rewards are shared.
    assert result.mean_return[0][0] == records(runs[0], "evaluator")[-1]["mean_return"]
    with pytest.raises(UsageError, match=r"The policy .*qmix: For .* the checkpoint has"):
        mava_like.tournament([runs[0], "random"], games.Roshambo)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["random", GAME], "from 2 to"),
        (["random", "random"], "--env is needed"),
        (["random", "random", GAME, "--episodes=3"], "must be even"),
        (["random", "random", GAME, "--episodes=2000000"], "at most"),
        (["random", "random", f"--env={__file__}:UnevenRoshambo"], "two alike sides"),
        (["random", "runs/none", GAME], "'runs/none' is none of them"),
        (["random", "random", "--env=CartPole-v1"], "two alike sides"),
    ],
)
def test_a_mistake_is_refused(arguments, message):
    with pytest.raises(UsageError, match=message):
        tournament(arguments)
