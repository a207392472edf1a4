"""The command `tournament`."""

import dataclasses
import json
import sys
from collections.abc import Sequence
from typing import Any, Literal

from mava_like.cli import flags
from mava_like.host.console import aligned, printing_to
from mava_like.report.style import number, printable
from mava_like.report.tournament import Matrix
from mava_like.settings import setting
from mava_like.studies.tournament import MAX_EPISODES
from mava_like.studies.tournament import tournament as play


@dataclasses.dataclass(frozen=True)
class _TournamentFlags:
    """mava-like tournament POLICY...  Each is random, RUN[:CHECKPOINT] or file.py:name."""

    env: str | None = setting(
        None, "A game of two alike sides, or a cooperative one. By default, that of the first run."
    )
    env_kwargs: dict[str, Any] | None = setting(None, "JSON, passed to the environment.")
    episodes: int = setting(
        100, "For each pair, half from each seat.", minimum=2, maximum=MAX_EPISODES
    )
    seed: int = setting(0, "Seeds the environments and the players.", minimum=0, maximum=2**30)
    eval_mode: Literal["greedy", "sample"] | None = setting(
        None,
        "How saved policies act. By default greedily, but for two sampled turns against each other.",
    )
    json: bool = setting(False, "Prints one JSON object, which `report` can draw.")


def tournament(arguments: Sequence[str]) -> int:
    policies: list[str] = []
    options = dataclasses.asdict(flags.read(_TournamentFlags, arguments, policies))
    as_json = options.pop("json")
    with printing_to(sys.stderr):
        result = play(policies, **options)
    content = {name: value for name, value in vars(result).items() if value is not None}
    print(json.dumps(content) if as_json else _text(Matrix.of(content)))
    return 0


def _text(matrix: Matrix) -> str:
    meets = "with" if matrix.rating is None else "against"
    lines = []
    for name in matrix.tables:
        title = "Win rates" if name == "win_rate" else "Mean returns"
        lines.append(
            f"{title} of the row {meets} the column, over {matrix.episodes} episodes each."
        )
        lines += [*aligned(_rows(matrix, name), left=1), ""]
    return "\n".join([*lines, printable(matrix.finding)])


def _rows(matrix: Matrix, table: str) -> list[list[str]]:
    names = list(map(printable, matrix.short_names))
    if table == "mean_return" or matrix.rating is None:
        returns = zip(names, matrix.tables[table], strict=True)
        return [["player", *names], *([name, *map(number, row)] for name, row in returns)]
    rows = [["player", "rating", *names]]
    for place, rates in enumerate(matrix.tables[table]):
        cells = ["-" if other == place else f"{rate:.2f}" for other, rate in enumerate(rates)]
        rows.append([names[place], f"{matrix.rating[place]:.0f}", *cells])
    return rows
