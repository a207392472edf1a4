"""Records for a notebook."""

import pandas as pd

from mava_like.report.folders import Run, differing_settings, find_runs, json_text
from mava_like.report.writing import Sources, as_paths
from mava_like.runs.metrics import METRICS_FILE, read_records


def load_metrics(run_or_study: Sources) -> pd.DataFrame:
    """Returns a row for each record of a run, of a study, or of a list of either.

    Besides the records' own fields, each row has its `run`, with that run's `seed` and `state`. It
    has `config/system`, `config/env`, and `config/NAME` for each setting that differs between runs.
    """
    runs = find_runs(as_paths(run_or_study))
    names = list(dict.fromkeys(["system", "env", *differing_settings(runs)]))
    frames = [frame for run in runs if len(frame := _frame(run, names))]
    if not frames:
        return pd.DataFrame(columns=["run", "seed", "state", "source", "seconds", "executor_steps"])
    return pd.concat(frames, ignore_index=True)


def _frame(run: Run, names: list[str]) -> pd.DataFrame:
    records = pd.DataFrame(read_records(run.path) if (run.path / METRICS_FILE).exists() else [])
    own = {"run": run.name, "seed": run.seed, "state": run.state}
    # Lists and dicts become text, so that rows can be grouped by them.
    settings = {
        f"config/{name}": json_text(value) if isinstance(value, list | dict) else value
        for name in names
        if (value := run.settings.get(name)) is not None
    }
    records = records.rename(columns={name: f"record/{name}" for name in own | settings})
    first, last = (pd.DataFrame(each, index=records.index) for each in (own, settings))
    return pd.concat([first, records, last], axis=1)
