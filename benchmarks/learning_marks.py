"""Trains the flag files in launch/tuned, and writes the table and the curves in docs/learning.md.

Runs go one at a time. Each is kept in benchmarks/results until its flag file changes, so the rows
can be trained in several goes, and with different Pythons.
"""

import dataclasses
import json
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from running import command, replace_table

from mava_like.cli.flags import expand_flag_files
from mava_like.runs.folder import read_status
from mava_like.runs.metrics import read_records

_ONLY = flags.DEFINE_string("only", "", "Trains the rows that match this regular expression.")
_SEEDS = flags.DEFINE_list("seeds", ["1", "2", "3"], "Seed 0 is kept for tuning.")
_AGAIN = flags.DEFINE_bool("again", False, "Also trains the seeds that have a result.")
_UNTUNED = flags.DEFINE_bool("untuned", False, "Trains with the default settings instead.")
_KEEP = flags.DEFINE_string("keep", None, "Keeps the run folders here.")

_ROOT = Path(__file__).parent.parent
_FRESH_SEED, _CURVE_POINTS, _COLUMNS = 12345, 25, 4
# These say what is to be learned, and by which algorithm. An untuned run takes no other flag.
_TASK_FLAGS = re.compile(
    "--(system|mixer|env|env_kwargs|reward_from_info|max_steps|log_info|best_by)="
)


@dataclasses.dataclass(frozen=True)
class Row:
    name: str  # Of its flag file.
    mark: float | None
    published: str
    field: str = "mean_return"
    episodes: int = 500
    launcher: str = "inline"
    rival_name: str | None = None  # A flag file whose score in as many steps it must pass.
    is_tuned: bool = True
    max_steps: int | None = None  # In place of the file's.

    @property
    def flags(self) -> list[str]:
        own = expand_flag_files([f"--flagfile={_ROOT}/launch/tuned/{self.name}.flags"])
        own += [f"--max_steps={self.max_steps}"] if self.max_steps else []
        return [flag for flag in own if self.is_tuned or _TASK_FLAGS.match(flag)]

    @property
    def label(self) -> str:
        return f"`{self.name}`" + ("" if self.is_tuned else ", with no flag file")

    @property
    def untuned(self) -> "Row":
        return dataclasses.replace(self, is_tuned=False, rival_name=None)

    @property
    def rival(self) -> "Row | None":
        if self.rival_name is None:
            return None
        return dataclasses.replace(
            self, name=self.rival_name, rival_name=None, max_steps=self.steps
        )

    @property
    def steps(self) -> int:
        return int(dict(flag.partition("=")[::2] for flag in self.flags)["--max_steps"])

    @property
    def _path(self) -> Path:
        parts = self.name, self.max_steps, None if self.is_tuned else "untuned"
        return _ROOT / "benchmarks" / "results" / f"{'-'.join(str(x) for x in parts if x)}.json"

    def runs(self) -> dict[str, Any]:
        """By seed, the results of the flag file as it is now."""
        saved = json.loads(self._path.read_text()) if self._path.exists() else {}
        return saved["runs"] if saved.get("flags") == self.flags else {}

    def mean(self, field: str = "score") -> float:
        return float(np.mean([run[field] for run in self.runs().values()]))

    def record(self, seed: str, result: dict[str, Any]) -> None:
        saved = {"flags": self.flags, "runs": self.runs() | {seed: result}}
        self._path.write_text(json.dumps(saved) + "\n")


_SPREAD = "-8 to -12 [1]"
ROWS = [
    *(Row(f"{system}-MPE_simple_spread_v3", -9, _SPREAD) for system in ("mappo", "pqn", "mat")),
    Row("mappo-simple_spread_v3", -10, _SPREAD, launcher="launchpad"),
    Row("mappo-2s3z", 0.95, "About 0.95 [1]", "info/won"),
    Row("mappo-3s5z", 0.9, "About 0.95 at 4M [9]", "info/won"),
    Row("mappo-6h_vs_8z", 0.9, "About 0.95 at 2M [9]", "info/won"),
    Row("mappo-smacv2_5_units", 0.75, "0.815 at 10M [10]", "info/won", episodes=2000),
    Row("pqn-2s3z", 0.9, "About 0.95, by MAPPO [1]", "info/won"),
    *(Row(f"{system}-Breakout-MinAtar", 28, "28, by PPO [2]") for system in ("ppo", "pqn")),
    Row("ppo-Breakout-MinAtar", 40, "28, by PPO [2]", is_tuned=False),
    Row("mappo-Foraging-8x8-2p-2f-coop-v3", 0.9, "1.00 at 20M [3]", "total_return"),
    Row("ppo-LunarLander-v3", 240, "242 [4]", episodes=100),
    Row("ppo-Hopper-v5", 2400, "2,383 to 2,410 [4, 5]", episodes=30),
    Row("ppo-Walker2d-v5", 2300, "2,288 to 3,479 [4, 5]", episodes=30),
    Row("sac-HalfCheetah-v5", 9500, "9,635 to 12,139 [5, 6]", episodes=20),
    Row(
        "flashsac-HalfCheetah-v5",
        6000,
        "9,815 on v4 [7]",
        episodes=20,
        rival_name="sac-HalfCheetah-v5",
    ),
    Row("happo-HalfCheetah-2x3", 3000, "About 7,000 at 10M [8]", episodes=20),
    Row("masac-HalfCheetah-2x3", 5000, "About 7,000 at 10M, by HAPPO [8]", episodes=20),
    Row("sac-stateless_pendulum", -250, "None cited", episodes=100),
    Row("ppo-overcooked", 200, "None cited", episodes=100),
    Row("mat-RobotWarehouse-v0", 25, "About 32 at 20M, by MAPPO [9]"),
    Row("sable-6h_vs_8z", None, "None cited", "info/won", rival_name="mat-6h_vs_8z"),
    Row("ppo-Craftax-Classic", 10.34, "10.4 by PPO, and 12.2 with memory [11]"),
    Row("sac-CheetahRun", 650, "About 650, by PPO [12]", episodes=20),
]


def _train(row: Row, seed: str, folder: str) -> dict[str, Any]:
    run_dir = Path(tempfile.mkdtemp(prefix=f"{row.name}_{seed}_", dir=folder))
    own = f"--launcher={row.launcher}", f"--seed={seed}", f"--eval_interval={row.steps}"
    command("train", f"--run_dir={run_dir}", *row.flags, *own)
    fresh = "--checkpoint=latest", f"--episodes={row.episodes}", f"--seed={_FRESH_SEED}"
    scores = json.loads(command("evaluate", f"--run_dir={run_dir}", *fresh, "--json"))
    played = [r for r in read_records(run_dir) if r["source"] == "executor" and row.field in r]
    points = np.array([(record["executor_steps"], record[row.field]) for record in played])
    parts = np.array_split(points, min(_CURVE_POINTS, len(points)))
    return {
        "score": round(scores[row.field], 3),
        "minutes": round(read_status(run_dir)["seconds"] / 60, 1),
        "curve": [part.mean(axis=0).round(3).tolist() for part in parts],
    }


def _line(row: Row) -> str:
    def shown(score: float) -> str:
        size = abs(row.mark or score)
        return f"{score:,.{0 if size >= 100 else 3 if size < 1 else 1}f}"

    marks = [] if row.mark is None else [f"{row.mark:,g}"]
    to_pass, ours = -np.inf, ["Not run", "", ""]
    if (rival := row.rival) and rival.runs():
        to_pass = rival.mean()
        marks.append(f"above the {shown(to_pass)} of `{rival.name}`")
    if runs := row.runs():
        is_met = (row.mark is None or row.mean() >= row.mark) and row.mean() > to_pass
        ours = [
            shown(row.mean()) + ("" if is_met else ", **missed**"),
            "; ".join(f"{seed}: {shown(run['score'])}" for seed, run in runs.items()),
            f"{row.mean('minutes'):.0f}",
        ]
    untuned = shown(row.untuned.mean()) if row.untuned.runs() else "Not run"
    score = "Return" if row.field == "mean_return" else f"`{row.field}`"
    steps = EngFormatter(sep="")(row.steps)
    cells = row.label, score, steps, row.published, ", and ".join(marks), *ours, untuned
    return f"| {' | '.join(cells)} |"


def _draw(rows: Sequence[Row], path: Path) -> None:
    lines = -(-len(rows) // _COLUMNS)
    figure = Figure(figsize=(3 * _COLUMNS, 2.3 * lines), layout="constrained")
    for place, row in enumerate(rows, 1):
        axes = figure.add_subplot(lines, _COLUMNS, place, xlabel="Steps", ylabel=row.field)
        axes.set_title(row.label.replace("`", ""), fontsize=9)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if row.mark is not None:
            axes.axhline(row.mark, color="grey", linestyle="--", linewidth=1)
        for run in row.rival.runs().values() if row.rival else ():
            axes.plot(*zip(*run["curve"], strict=True), color="black", linestyle=":")
        for run in row.untuned.runs().values():
            axes.plot(*zip(*run["curve"], strict=True), color="silver")
        for run in row.runs().values():
            (curve,) = axes.plot(*zip(*run["curve"], strict=True))
            axes.plot(row.steps, run["score"], "o", color=curve.get_color())
    figure.savefig(path, dpi=90)


def main(_: Sequence[str]) -> None:
    chosen = [x.untuned if _UNTUNED.value else x for x in ROWS if re.search(_ONLY.value, x.name)]
    with tempfile.TemporaryDirectory() as temporary:
        for row in filter(None, (each for x in chosen for each in (x, x.rival))):
            for seed in (s for s in _SEEDS.value if _AGAIN.value or s not in row.runs()):
                row.record(seed, result := _train(row, seed, _KEEP.value or temporary))
                print(f"{row.name}, seed {seed}: {result['score']}", flush=True)
    header = "| Flag file | Score | Steps | Published | Mark | Ours | By seed | Minutes a run | Untuned |"
    replace_table(_ROOT / "docs" / "learning.md", [header, "|---" * 9 + "|", *map(_line, ROWS)])
    _draw([row for row in ROWS if row.runs()], _ROOT / "docs" / "learning.png")


if __name__ == "__main__":
    app.run(main)
