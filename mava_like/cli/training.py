"""The commands `train` and `graph`. Each takes its arguments and returns the exit status."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

from mava_like import settings
from mava_like.cli.experiment_flags import read_experiment
from mava_like.experiment.wiring import build_program
from mava_like.graph import render
from mava_like.launchers import launch
from mava_like.settings import setting


@dataclasses.dataclass(frozen=True)
class _GraphFlags:
    """How to print the program."""

    format: Literal["text", "mermaid"] = setting("text", "text or mermaid.")


def train(arguments: Sequence[str]) -> int:
    experiment, _ = read_experiment(arguments)
    return launch(build_program(experiment)).exit_code


def graph(arguments: Sequence[str]) -> int:
    experiment, (given,) = read_experiment(arguments, more=[_GraphFlags])
    is_table = settings.build(_GraphFlags, given).format == "text"
    print((render.as_table if is_table else render.as_mermaid)(build_program(experiment)))
    return 0
