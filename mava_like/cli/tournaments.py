"""The command `tournament`."""

import dataclasses
import json
import sys
from collections.abc import Sequence
from typing import Any, Literal

from mava_like.cli import flags
from mava_like.host.console import printing_to
from mava_like.settings import setting
from mava_like.studies.tournament import Tournament
from mava_like.studies.tournament import tournament as play


@dataclasses.dataclass(frozen=True)
class _TournamentFlags:
    """mava-like tournament POLICY...  Each is random, RUN[:CHECKPOINT] or file.py:name."""

    env: str | None = setting(None, "A game of two alike sides; by default, that of the first run.")
    env_kwargs: dict[str, Any] | None = setting(None, "JSON, passed to the environment.")
    episodes: int = setting(100, "For each pair, half from each seat.", minimum=2)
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
    print(json.dumps(vars(result)) if as_json else _table(result))
    return 0


def _table(result: Tournament) -> str:
    order = sorted(range(len(result.players)), key=lambda index: -result.rating[index])
    width = max(len("player"), *map(len, result.players))
    lines = [
        f"Win rates of the row against the column, over {result.episodes} episodes each.",
        f"    {'player':{width}}  rating"
        + "".join(f"{rank:6}" for rank in range(1, len(order) + 1)),
    ]
    for rank, row in enumerate(order, 1):
        rates = "".join(
            "     -" if other == row else f"{result.win_rate[row][other]:6.2f}" for other in order
        )
        lines.append(f"{rank:3} {result.players[row]:{width}}  {result.rating[row]:6.0f}{rates}")
    return "\n".join(lines)
