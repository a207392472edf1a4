"""Writes an experiment as the lines that `train --flagfile` reads."""

import json
from collections.abc import Sequence

from mava_like.errors import UsageError
from mava_like.experiment.config import CODE, Experiment
from mava_like.runs.saved_values import is_savable
from mava_like.studies.combinations import OF_SYSTEM, chosen_settings


def as_flag_file(experiment: Experiment, comments: Sequence[str] = ()) -> str:
    """Leaves out the seed, the folder and the cluster. Refuses what no flag can say."""
    lines = [f"# {json.dumps(comment)[1:-1]}" for comment in comments]
    for name, value in ({"system": Experiment.system} | chosen_settings(experiment)).items():
        if name == "ray_address" or (name == "system" and experiment.teams):
            continue
        text = value if isinstance(value, str) else "none" if value is None else json.dumps(value)
        name = name.removeprefix(OF_SYSTEM)
        is_nameless = name in CODE and text.startswith("<")
        if name == "limits" or is_nameless or not is_savable(value) or not text.isprintable():
            raise UsageError(f"--search ends in a flag file, which cannot hold {name}={value!r}.")
        # The reader takes one pair of quotes off, and the spaces and the backslash at a line's end.
        is_fragile = text != text.strip(" '\"\\")
        lines.append(f"--{name}='{text}'" if is_fragile else f"--{name}={text}")
    return "\n".join(lines) + "\n"
