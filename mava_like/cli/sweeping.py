"""The command `sweep`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mava_like import settings
from mava_like.cli import flags
from mava_like.cli.experiment_flags import read_experiment
from mava_like.errors import UsageError
from mava_like.experiment.config import Experiment
from mava_like.runs.study import Study
from mava_like.studies import combinations, space
from mava_like.studies.sweeps import SweepOptions, run_sweep


def sweep(arguments: Sequence[str]) -> int:
    arguments = flags.expand_flag_files(arguments)
    given, own = flags.parse([Experiment, SweepOptions], arguments, known_only=True)
    defaults: dict[str, Any] = {}
    # As with `train`, what the command leaves out is as the folder has it.
    if own.get("study_dir") and (study := Study.read(Path(own["study_dir"]).expanduser())):
        defaults = combinations.as_fields(study.settings)
        if defaults.pop("ray_address", None) or "ray_address" in given:
            defaults.pop("launcher", None)
        own = _not_overridden(study.options, arguments) | own
    if "run_dir" in given:
        raise UsageError("--run_dir: a sweep names its runs' folders itself, in --study_dir.")
    options = settings.build(SweepOptions, own)
    # The system decides which flags there are.
    system = [f"--system={name}" for name in _first_system(options)]
    experiment, _ = read_experiment([*arguments, *system], defaults, more=[SweepOptions])
    return run_sweep(experiment, options).exit_code


def _not_overridden(saved: dict[str, Any], arguments: Sequence[str]) -> dict[str, Any]:
    """A flag of this command beats the values that an earlier grid had for it."""
    named = {each.lstrip("-").partition("=")[0] for each in arguments if each.startswith("-")}
    kept = {name: value for name, value in saved.items() if name != "seeds" or "seed" not in named}
    if "grid" in kept:
        kept["grid"] = [{n: v for n, v in grid.items() if n not in named} for grid in kept["grid"]]
    return kept


def _first_system(options: SweepOptions) -> list[Any]:
    """Returns the first system in a list, or an empty list if `--system` has a say."""
    choices: Sequence[Mapping[str, Any]] = combinations.read_grids(options.grid)
    if options.search is not None:
        choices = [{n: each.landmarks for n, each in space.read_space(options.search).items()}]
    return list(choices[0]["system"][:1]) if all("system" in each for each in choices) else []
