"""Reads what `mava-like tournament --json` printed."""

import dataclasses
import json
from pathlib import Path

import numpy as np

from mava_like.errors import UsageError


@dataclasses.dataclass(frozen=True)
class Matrix:
    """The players by falling rating, and the win rate of each row against each column."""

    players: list[str]
    win_rate: np.ndarray
    rating: np.ndarray
    episodes: int | None
    env: str | None

    @property
    def finding(self) -> str:
        first, second = self.players[:2]
        lead, rate = self.rating[0] - self.rating[1], self.win_rate[0, 1]
        where = f"On {self.env}, " if self.env else ""
        of = f" over {self.episodes:,} episodes" if self.episodes else ""
        place = f"is rated {lead:.4g} above" if lead else "is rated the same as"
        return f"{where}{first} {place} {second}, and has a win rate of {rate:.0%} against it{of}."


def read(path: Path) -> Matrix:
    try:
        content = json.loads(path.read_bytes())
        players = [str(player) for player in content["players"]]
        rates, rating = (np.array(content[name], float) for name in ("win_rate", "rating"))
        count = len(players)
        if count < 2 or rates.shape != (count, count) or rating.shape != (count,):
            raise ValueError("it needs two players or more, each with a rating, a row and a column")
        if not (np.all((rates >= 0) & (rates <= 1)) and np.isfinite(rating).all()):
            raise ValueError("a win rate is outside 0 to 1, or a rating is no number")
        episodes = int(content["episodes"]) if "episodes" in content else None
    except (OSError, ValueError, KeyError, TypeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UsageError(f"{path} is not the JSON of a tournament: {cause}.") from None
    order = np.argsort(-rating, kind="stable")
    ranked = [players[index] for index in order]
    return Matrix(ranked, rates[np.ix_(order, order)], rating[order], episodes, content.get("env"))
