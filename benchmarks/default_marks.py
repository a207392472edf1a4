"""Trains each system with its default settings, and writes the table in docs/default-settings.md.

Runs go one at a time. A row that is run replaces its line in the table; the others stay.
"""

import dataclasses
import json
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import app, flags
from running import command, read_table, replace_table

from mava_like.runs.metrics import read_records

_ONLY = flags.DEFINE_string("only", "", "Runs the rows whose name matches this regular expression.")
_SEEDS = flags.DEFINE_list("seeds", ["0", "1", "2"], "The seeds of each row.")
_KEEP = flags.DEFINE_string("keep", None, "Keeps the run folders here.")

_PAGE = Path(__file__).parent.parent / "docs" / "default-settings.md"
_HEADER = (
    "| Row | Launcher | Mark | Seeds | Steps to the mark | Return on fresh episodes | Seconds | Met |\n"
    "|---|---|---|---|---|---|---|---|"
)
_FRESH_SEED = 12345


@dataclasses.dataclass(frozen=True)
class Row:
    system: str
    env: str
    mark: float
    steps: int
    interval: int
    episodes: int
    launcher: str = "inline"
    flags: tuple[str, ...] = ()
    margin: float = 0.0  # The run goes on until this far past the mark, against lucky evaluations.
    is_control: bool = False  # It must stay below the mark.
    rival: str | None = None  # A system that gets the same wall time, in a line of its own.

    @property
    def name(self) -> str:
        return " ".join([self.system, self.env, *self.flags])


SPREAD, LISTENER = "mpe2.simple_spread_v3", "mpe2.simple_speaker_listener_v4"
CONTINUOUS = ('--env_kwargs={"continuous_actions":true}',)
ROWS = [
    *(
        Row("ppo", "CartPole-v1", 475, 200_000, 10_000, 50, launcher, margin=15)
        for launcher in ("launchpad", "inline")
    ),
    Row("appo", "CartPole-v1", 475, 200_000, 10_000, 50, "launchpad", margin=15),
    Row("mappo", SPREAD, -19, 1_000_000, 50_000, 256, "launchpad", margin=1),
    *(Row(system, SPREAD, -19, 1_000_000, 50_000, 256, margin=1) for system in ("happo", "mat")),
    Row("madqn", "CartPole-v1", 475, 300_000, 10_000, 50, "launchpad", margin=15),
    Row("pqn", "CartPole-v1", 475, 500_000, 10_000, 50, margin=15),
    Row(
        "r2d2",
        "stateless_cartpole",
        195,
        310_000,
        10_000,
        50,
        "launchpad",
        ("--num_executors=3",),
        4,
    ),
    Row("madqn", "stateless_cartpole", 195, 310_000, 10_000, 50, is_control=True),
    Row("qmix", "two_step_game", 8, 30_000, 3_000, 1),
    *(Row(system, SPREAD, -21, 500_000, 25_000, 256, margin=1) for system in ("vdn", "qmix")),
    Row("dial", "switch_riddle", 0.70, 1_000_000, 100_000, 5000, margin=0.008),
    Row(
        "dial",
        "switch_riddle",
        0.56,
        1_000_000,
        500_000,
        5000,
        flags=("--nomessages",),
        is_control=True,
    ),
    Row("sac", "Pendulum-v1", -200, 30_000, 2_000, 64, "launchpad", margin=30),
    Row("flashsac", "Pendulum-v1", -200, 30_000, 2_000, 64, margin=30),
    *(
        Row(system, LISTENER, -13, 300_000, 20_000, 256, flags=CONTINUOUS, margin=1.5)
        for system in ("maddpg", "mad4pg", "masac")
    ),
    Row("dmpo", "dm_control/cartpole-swingup", 800, 300_000, 20_000, 5, margin=15),
    Row(
        "sac",
        "HalfCheetah-v5",
        4000,
        150_000,
        10_000,
        5,
        margin=200,
        rival="flashsac",
    ),
]


def _run(row: Row, seed: str, folder: Path, limit: str) -> dict[str, Any]:
    run_dir = Path(tempfile.mkdtemp(prefix=f"{row.system}_{seed}_", dir=folder))
    command(
        "train",
        f"--system={row.system}",
        f"--env={row.env}",
        f"--launcher={row.launcher}",
        f"--seed={seed}",
        f"--run_dir={run_dir}",
        f"--max_steps={row.steps}",
        f"--eval_interval={row.interval}",
        f"--eval_episodes={row.episodes}",
        limit,
        *row.flags,
    )
    scores = [record for record in read_records(run_dir) if "eval_step" in record]
    # The best of many evaluations flatters the policy, so it is scored again on other episodes.
    fresh = command(
        "evaluate",
        f"--run_dir={run_dir}",
        "--checkpoint=best",
        f"--episodes={row.episodes}",
        f"--seed={_FRESH_SEED}",
        "--json",
    )
    result = {
        "steps": next((r["eval_step"] for r in scores if r["mean_return"] >= row.mark), None),
        "return": json.loads(fresh)["mean_return"],
        "seconds": json.loads((run_dir / "status.json").read_text())["seconds"],
    }
    print(row.name, row.launcher, f"seed {seed}:", result, flush=True)
    return result


def _line(row: Row, seeds: Sequence[str], results: Sequence[dict[str, Any]], mark: str = "") -> str:
    if row.is_control:
        met = [result["return"] < row.mark for result in results]
    else:
        met = [result["steps"] is not None and result["return"] >= row.mark for result in results]
    wanted = f"below {row.mark:g} for" if row.is_control else f"{row.mark:g} within"
    cells = [
        f"`{row.name}`",
        row.launcher,
        mark or f"{wanted} {row.steps // 1000:,}k",
        ", ".join(seeds),
        ", ".join("never" if r["steps"] is None else f"{r['steps'] // 1000}k" for r in results),
        ", ".join(
            f"{r['return']:.{0 if abs(r['return']) >= 100 else 3 if abs(r['return']) < 1 else 1}f}"
            for r in results
        ),
        ", ".join(f"{r['seconds']:.0f}" for r in results),
        "-" if mark else f"{sum(met)} of {len(met)}",
    ]
    return f"| {' | '.join(cells)} |"


def _write(line: str) -> None:
    def key(line: str) -> tuple[str, ...]:
        return tuple(line.split(" | ")[:2])

    lines = {key(old): old for old in [*read_table(_PAGE)[2:], line]}
    order = [(f"| `{row.name}`", row.launcher) for row in ROWS]
    ordered = sorted(lines, key=lambda name: order.index(name) if name in order else len(order))
    replace_table(_PAGE, [_HEADER, *(lines[name] for name in ordered)])


def main(_: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(_KEEP.value or temporary)
        folder.mkdir(parents=True, exist_ok=True)
        for row in ROWS:
            if not re.search(_ONLY.value, row.name):
                continue
            seeds = _SEEDS.value
            stop = f"--stop_at_return={'none' if row.is_control else row.mark + row.margin}"
            results = [_run(row, seed, folder, stop) for seed in seeds]
            _write(_line(row, seeds, results))
            if row.rival:
                rival = dataclasses.replace(row, system=row.rival, steps=10**8)
                limits = [f"--max_seconds={result['seconds']}" for result in results]
                results = [
                    _run(rival, seed, folder, limit)
                    for seed, limit in zip(seeds, limits, strict=True)
                ]
                _write(
                    _line(rival, seeds, results, f"{row.mark:g} in the wall time of `{row.system}`")
                )


if __name__ == "__main__":
    app.run(main)
