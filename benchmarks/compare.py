"""Runs Sample Factory, RLlib, Stable-Baselines3 and mava-like in turn, and writes the table in
docs/performance.md. It installs each peer from PyPI into a virtual environment of its own.

It needs Linux with `unshare` and `ip`, the extras [ray] and [vizdoom], and an idle machine.
"""

import dataclasses
import functools
import json
import re
import statistics
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import app, flags
from contenders import CONTENDERS, PEERS, TORCH, US, Contender
from running import replace_table
from timing import measure, our_command

_ROOT = Path(__file__).parent.parent
_HOME = flags.DEFINE_string(
    "home", str(_ROOT / "build" / "peers"), "Holds the peers and the timings."
)
_PYTHON = flags.DEFINE_string("python", "python3.11", "The Python for the peers.")
_REPEATS = flags.DEFINE_integer("repeats", 3, "Runs of each contender, with seeds from 0.")
_ONLY = flags.DEFINE_string(
    "only", "", "Runs only the contenders that match. The others keep their timings."
)


@dataclasses.dataclass(frozen=True)
class Row:
    work: str
    field: str
    ours: str
    theirs: str
    target: float
    scale: float = 1


_RATE, _TO_GOAL, _SF = "steps_per_second", "seconds_to_goal", "batched: sample factory"
_BATCHED, _START = "Batched CartPole, steps/s", "Seconds from process start to 475"
ROWS = [
    Row(f"{_BATCHED}: `appo` on `launchpad`", _RATE, "batched: appo, launchpad", _SF, 2),
    Row(f"{_BATCHED}: `appo` on `ray`", _RATE, "batched: appo, ray", _SF, 2),
    Row(f"{_BATCHED}: `ppo` inline", _RATE, "batched: ppo, inline", _SF, 3),
    Row("Plain CartPole, steps/s", _RATE, "plain: appo", "plain: sample factory", 2),
    Row("Plain CartPole, steps/s", _RATE, "plain: appo", "plain: rllib", 3),
    Row(f"{_START}: `launchpad`", _TO_GOAL, "start: launchpad", _SF, 1),
    Row(f"{_START}: `ray`", _TO_GOAL, "start: ray", _SF, 1),
    Row(f"{_START}: inline", _TO_GOAL, "batched: ppo, inline", "start: sb3", 1),
    Row("`simple_spread_v3`, steps/s", _RATE, "spread: ppo", "spread: rllib", 2.5),
    Row("ViZDoom on the CPU, frames/s", _RATE, "doom: appo", "doom: sample factory", 1.2, scale=4),
    *(
        Row(
            f"`sac` {n}x{n}, batch {n}, updates/s",
            "updates_per_second",
            f"sac {n}: ours",
            f"sac {n}: sb3",
            3,
        )
        for n in (128, 256)
    ),
    Row("Memory with two workers, MB", "megabytes", "plain: appo", "plain: rllib", 1),
]
_NAMES = {
    "sample_factory": "Sample Factory",
    "rllib": "RLlib",
    "stable_baselines3": "Stable-Baselines3",
}


def _install(peer: str, home: Path) -> None:
    ready = home / peer / "ready"
    if not ready.exists():
        subprocess.check_call([_PYTHON.value, "-m", "venv", home / peer])
        subprocess.check_call([home / peer / "bin" / "pip", "install", "-q", TORCH, *PEERS[peer]])
        ready.touch()


def _command(contender: Contender, seed: int, home: Path, run_dir: Path) -> list[str]:
    settings = contender.settings | {"seed": seed}
    if contender.who == US:
        return our_command(settings, run_dir)
    script = Path(__file__).absolute().parent / "peers" / f"run_{contender.who}.py"
    python = home / contender.who / "bin" / "python"
    return [str(python), str(script), str(run_dir), json.dumps(settings)]


def _table(timings: dict[str, list[dict[str, Any]]]) -> list[str]:
    def cell(name: str, field: str, scale: float = 1) -> tuple[float, str]:
        # A run that never reached its goal took for ever.
        values = [scale * (float("inf") if t[field] is None else t[field]) for t in timings[name]]
        shown = statistics.median(values), min(values), max(values)
        form = "{:,.0f}" if shown[0] >= 50 else "{:.1f}"
        return shown[0], "{} ({} to {})".format(*map(form.format, shown))

    lines = [
        "| Work | mava-like | Peer | Its figure | Lead | Target |",
        "|---|---|---|---|---|---|",
    ]
    for row in ROWS:
        (ours, our_text), (theirs, their_text) = (
            cell(name, row.field, row.scale) for name in (row.ours, row.theirs)
        )
        lead = ours / theirs if row.field.endswith("per_second") else theirs / ours
        target = f"{row.target:g}x" + ("" if lead >= row.target else ", **missed**")
        peer = _NAMES[CONTENDERS[row.theirs].who]
        lines.append(
            f"| {row.work} | {our_text} | {peer} | {their_text} | {lead:.2f}x | {target} |"
        )
    waiting, text = cell("r2d2", "batch_wait_share", 100)
    target = "under 10" + ("" if waiting < 10 else ", **missed**")
    return [*lines, f"| `r2d2`: the trainer's wait for batches, % | {text} | | | | {target} |"]


def main(_: Sequence[str]) -> None:
    home = Path(_HOME.value).absolute()
    chosen = {name: each for name, each in CONTENDERS.items() if re.search(_ONLY.value, name)}
    for peer in PEERS.keys() & {contender.who for contender in chosen.values()}:
        _install(peer, home)
    path = home / "timings.json"
    timings = (json.loads(path.read_text()) if path.exists() else {}) | {
        name: [] for name in chosen
    }
    # In rounds, so that a slow minute of the machine falls on all alike.
    for seed in range(_REPEATS.value):
        for name, each in chosen.items():
            command = functools.partial(_command, each, seed, home)
            timing = measure(command, each.seconds, each.goal, each.threads)
            print(name, timing, flush=True)
            timings[name].append(dataclasses.asdict(timing))
            home.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(timings))
    if timings.keys() >= CONTENDERS.keys():
        replace_table(_ROOT / "docs" / "performance.md", _table(timings))


if __name__ == "__main__":
    app.run(main)
