"""What the peers' scripts share. Each runs in its peer's own environment, until it is ended."""

import json
import sys
from pathlib import Path
from typing import Any

RUN_DIR = Path(sys.argv[1])
SETTINGS: dict[str, Any] = json.loads(sys.argv[2])


def report(steps: int, updates: int, recent_return: float | None) -> None:
    """Appends a record like ours. The return is the mean of the last 100 training episodes."""
    record = {"source": "executor", "executor_steps": steps, "trainer_steps": updates}
    if recent_return is not None:
        record |= {"mean_return": float(recent_return), "episodes": 100}
    RUN_DIR.mkdir(exist_ok=True)
    with (RUN_DIR / "metrics.jsonl").open("a") as file:
        print(json.dumps(record), file=file)
