"""Measures `mava-like report` on many long runs: its time, its memory and the size of its page.

    python benchmarks/report_size.py [--runs=100] [--records=100000] [--seeds=5]

The records are made up, with the fields of PPO on a team of three. Runs share five files through
hard links. Each file has one spike, which the page must still hold.
"""

import argparse
import base64
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SPIKE = 1e6
_SHARES = "working_share", "replay_share", "variable_source_share"
_RETURNS = "mean_return", "total_return", "episode_length", *(f"return/agent_{i}" for i in range(3))
_LOSSES = "loss", "policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction", "policy_lag"
_FIELDS = {
    "trainer": (*_LOSSES, *_SHARES),
    "executor": (*_RETURNS, "episodes", "policy_lag", *_SHARES),
    "evaluator": (*_RETURNS, "std_return", "episodes", *_SHARES),
}


def write_records(path, count, seed):
    random = np.random.default_rng(seed)
    with path.open("w") as file:
        for index in range(count):
            is_last = index == count - 1
            source = (
                "evaluator" if is_last or index % 20 == 0 else ("trainer", "executor")[index % 2]
            )
            record = {"source": source, "seconds": index / 10, "executor_steps": 1000 * index}
            record |= {"trainer_steps": index, "policy_version": index}
            values = index / count + random.normal(0, 0.1, len(_FIELDS[source]))
            record |= dict(zip(_FIELDS[source], values.tolist(), strict=True))
            record |= {"loss": SPIKE} if index == count // 40 * 20 + 2 else {}
            print(json.dumps(record | ({"final": True} if is_last else {})), file=file)


def write_runs(folder, options):
    for seed in range(5):
        write_records(folder / f"{seed}.jsonl", options.records, seed)
    for index in range(options.runs):
        (run := folder / f"run-{index:03}").mkdir()
        config = {"system": "ppo", "env": "Made-up", "seed": index % options.seeds}
        config["system_config"] = {"learning_rate": 1e-4 * (1 + index // options.seeds)}
        header = {"format_version": 2, "first_format": 2, "changes": [], "given": config}
        (run / "config.json").write_text(json.dumps(config | header))
        (run / "status.json").write_text(
            json.dumps({"state": "finished", "counts": {}, "nodes": []})
        )
        os.link(folder / f"{index % 5}.jsonl", run / "metrics.jsonl")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in ("runs", 100), ("records", 100_000), ("seeds", 5):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, page = Path(name), Path(name, "report.html")
        write_runs(folder, options)
        began = time.monotonic()
        subprocess.run(
            [sys.executable, "-m", "mava_like", "report", name, f"--out={page}"], check=True
        )
        seconds, usage = time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
        data = json.loads(re.search(r'id="data">(.*?)</script>', page.read_text())[1])
        (loss,) = (metric for metric in data["metrics"] if metric["field"] == "loss")
        curves = [np.frombuffer(base64.b64decode(run[-1]), "<f4") for run in loss["runs"]]
        read = sum(path.stat().st_size for path in folder.glob("*/metrics.jsonl"))
        print(
            f"{read / 1e9:.1f} GB of records with {len(data['metrics'])} metrics took {seconds:.0f} s "
            f"({usage.ru_utime + usage.ru_stime:.0f} s of CPU) and {usage.ru_maxrss / 1e3:.0f} MB. "
            f"The page has {page.stat().st_size / 1e6:.1f} MB, and shows the spike of "
            f"{sum(SPIKE in curve for curve in curves)} of {options.runs} runs."
        )


if __name__ == "__main__":
    main()
