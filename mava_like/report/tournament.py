"""A tournament's results, in the order and with the words that every format shows them in."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np

from mava_like.errors import UsageError
from mava_like.report import statistics
from mava_like.report.labels import Labels, renamed, require_distinct
from mava_like.report.style import number


@dataclasses.dataclass(frozen=True)
class Matrix:
    """The players, best first.

    Attributes:
        tables: `win_rate`, `mean_return` or both, each of the row when it meets the column.
        rating: None in a cooperative game, which has no win rates either.
    """

    players: list[str]
    tables: dict[str, np.ndarray]
    rating: np.ndarray | None
    episodes: int | None
    env: str | None
    labels: Labels = dataclasses.field(default_factory=dict)  # By player.

    @classmethod
    def of(cls, content: Mapping[str, Any]) -> "Matrix":
        """Takes the object that `mava-like tournament --json` prints."""
        players = [str(player) for player in content["players"]]
        is_rated = "win_rate" in content or "mean_return" not in content
        names = ["win_rate"] * is_rated + ["mean_return"] * ("mean_return" in content)
        tables = {name: np.array(content[name], float) for name in names}
        if len(players) < 2 or {each.shape for each in tables.values()} != {(len(players),) * 2}:
            raise ValueError("it needs two players or more, each with a row and a column")
        merit = np.array(content["rating"], float) if is_rated else tables[names[0]].mean(axis=1)
        if merit.shape != (len(players),):
            raise ValueError("each player needs one rating")
        if not all(np.isfinite(each).all() for each in (merit, *tables.values())):
            raise ValueError("a rating, a win rate or a return is no number")
        if is_rated and (abs(tables["win_rate"] - 0.5) > 0.5).any():
            raise ValueError("a win rate is outside 0 to 1")
        order = np.argsort(-merit, kind="stable")
        return cls(
            [players[index] for index in order],
            {name: each[np.ix_(order, order)] for name, each in tables.items()},
            merit[order] if is_rated else None,
            int(content["episodes"]) if "episodes" in content else None,
            content.get("env"),
        )

    def with_labels(self, labels: Labels) -> "Matrix":
        """A key is the game, or a player as it was given or as it is shown."""
        new = renamed([*self.players, *self.short_names, *filter(None, [self.env])], labels)
        pairs = list(zip(self.players, self.short_names, strict=True))
        shown = {whole: new[whole] if whole in labels else new[short] for whole, short in pairs}
        require_distinct(self.players, shown)
        changed = {whole: shown[whole] for whole, short in pairs if shown[whole] != short}
        return dataclasses.replace(self, env=self.env and new[self.env], labels=changed)

    @property
    def full_names(self) -> list[str]:
        return [self.labels.get(player, player) for player in self.players]

    @property
    def short_names(self) -> list[str]:
        return list(map(self.labels.get, self.players, self._without_folders()))

    def _without_folders(self) -> list[str]:
        """The players without as many leading folders as they can lose and still be told apart."""
        parts = [PurePath(player).parts for player in self.players]
        for kept in range(1, max(map(len, parts))):
            names = [str(PurePath(*each[-kept:])) for each in parts]
            if len(set(names)) == len(set(self.players)):
                return names
        return self.players

    @property
    def finding(self) -> str:
        where = f"On {self.env}, " if self.env else ""
        if self.rating is None:
            returns = self.tables["mean_return"]
            own, mixed = returns.diagonal(), returns[~np.eye(len(returns), dtype=bool)]
            return (
                f"{where or 'Here, '}the mean return of a policy is {number(own.mean())} with "
                f"itself, and {number(mixed.mean())} with the others."
            )
        first, second = self.short_names[:2]
        lead, rate = self.rating[0] - self.rating[1], self.tables["win_rate"][0, 1]
        place = "the same as" if np.isclose(lead, 0, atol=1e-3) else f"{lead:.4g} above"
        text = (
            f"{where}{first} is rated {place} {second}, and has a win rate of {rate:.0%} against it"
        )
        if not self.episodes:
            return f"{text}."
        _, low, high = statistics.win_rate(rate, self.episodes, len(self.players) - 1)
        doubt = " Either may be the stronger." * (low <= 0.5 <= high)
        return (
            f"{text} over {self.episodes:,} episodes (95% interval {low:.1%} to {high:.1%}).{doubt}"
        )


class HeatMap(NamedTuple):
    """The colours of one table's cells."""

    cmap: Any
    norm: Any

    def paper(self, value: float) -> str:
        return "#" + bytes(self.cmap(self.norm(value), bytes=True)[:3]).hex()

    def ink(self, value: float) -> str:
        brightness = np.dot(self.cmap(self.norm(value))[:3], [0.3, 0.59, 0.11])
        return "#000000" if brightness > 0.5 else "#ffffff"


def heat_map(name: str, values: np.ndarray) -> HeatMap:
    from matplotlib import colormaps, colors  # The console's table has no use for Matplotlib.

    if name == "win_rate":
        return HeatMap(colormaps["RdBu"], colors.Normalize(0, 1))
    return HeatMap(colormaps["Blues"], colors.Normalize(values.min(), values.max()))


def read(path: Path) -> Matrix:
    try:
        return Matrix.of(json.loads(path.read_bytes()))
    except (OSError, ValueError, KeyError, TypeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UsageError(f"{path} is not the JSON of a tournament: {cause}.") from None
