"""The subcommands. Each takes its arguments and returns the exit status."""

import contextlib
import dataclasses
import json
import sys
from collections.abc import Sequence
from typing import Any, Literal

from mava_like import settings
from mava_like.cli import flags
from mava_like.errors import HelpRequested, UsageError
from mava_like.experiment import build_program
from mava_like.graph import render
from mava_like.launchers import launch
from mava_like.policy import load_policy
from mava_like.settings import setting


@dataclasses.dataclass(frozen=True)
class _GraphFlags:
    """How to print the program."""

    format: Literal["text", "mermaid"] = setting("text", "text or mermaid.")


@dataclasses.dataclass(frozen=True)
class _EvaluateFlags:
    """Which saved policy to play, and how."""

    run_dir: str | None = setting(None, "The run's folder.")
    checkpoint: Literal["latest", "best"] = setting("latest", "latest or best.")
    episodes: int = setting(10, "Episodes to play.", minimum=1)
    seed: int = setting(0, "Seeds the environments.", minimum=0, maximum=2**30)
    json: bool = setting(False, "Prints one JSON object.")
    env: str | None = setting(None, "Replaces the run's environment, for example a moved file.")
    env_kwargs: dict[str, Any] | None = setting(None, "Replaces the run's environment arguments.")
    system: str | None = setting(None, "The run's own system file, if it has moved.")


def train(arguments: Sequence[str]) -> int:
    experiment, _ = flags.read_experiment(arguments)
    return launch(build_program(experiment)).exit_code


def graph(arguments: Sequence[str]) -> int:
    experiment, (given,) = flags.read_experiment(arguments, more=[_GraphFlags])
    as_text = settings.build(_GraphFlags, given).format == "text"
    print((render.as_text if as_text else render.as_mermaid)(build_program(experiment)))
    return 0


def evaluate(arguments: Sequence[str]) -> int:
    if flags.HELP_FLAGS.intersection(arguments):
        raise HelpRequested(flags.help_text([_EvaluateFlags]))
    (given,) = flags.parse([_EvaluateFlags], flags.expand_flag_files(arguments))
    options = settings.build(_EvaluateFlags, given)
    if options.run_dir is None:
        raise UsageError("--run_dir is needed.")
    changes = {name: given[name] for name in ("env", "env_kwargs", "system") if name in given}
    # Environments may print, and standard output is for the result alone.
    with contextlib.redirect_stdout(sys.stderr):
        policy = load_policy(options.run_dir, options.checkpoint, **changes)
        result = policy.evaluate(options.episodes, options.seed)
    if options.json:
        print(json.dumps({k: v for k, v in dataclasses.asdict(result).items() if k != "steps"}))
        return 0
    print(
        f"Return {result.mean_return:.2f} +- {result.std_return:.2f} over {result.episodes} episodes"
    )
    if len(result.agent_returns) > 1:
        for agent, value in result.agent_returns.items():
            print(f"  {agent}: {value:.2f}")
    return 0
