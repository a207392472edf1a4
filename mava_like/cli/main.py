"""Entry points. They turn errors and signals into messages and exit statuses."""

import contextlib
import importlib
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from mava_like import __version__
from mava_like.errors import (
    FatalError,
    HelpRequested,
    NodeError,
    UsageError,
    environment_trace,
    suggestion,
)
from mava_like.host.console import TextOnly, drop_unwritten, printing_to, show, show_log_messages
from mava_like.host.interpreter import collect_less_often

# For each command, the module that holds it, and what it does.
_COMMANDS = {
    "check": ("checking", "Describes an environment, and says what is wrong with it."),
    "train": ("training", "Trains a system on an environment, or resumes the run in --run_dir."),
    "sweep": (
        "sweeping",
        "Trains on several seeds, over a grid of settings, a search or a population.",
    ),
    "tournament": ("tournaments", "Plays policies against each other, and rates them."),
    "record": ("recording", "Plays a policy, and writes its episodes as a dataset."),
    "graph": ("training", "Prints the program that `train` would run, and starts nothing."),
    "evaluate": ("policies", "Plays a saved policy, and can record a video."),
    "report": ("reporting", "Compares runs: a page to explore, a figure, or a table."),
    "export": ("policies", "Writes a policy that runs without this package."),
}
_USAGE = "\n".join(
    [
        "Usage: mava-like COMMAND [--flag=value ...]\n",
        *(f"  {name:12}{text}" for name, (_, text) in _COMMANDS.items()),
        "\n`mava-like COMMAND --help` lists a command's flags. To begin:\n",
        "  mava-like train --system=ppo --env=CartPole-v1",
    ]
)


def main() -> NoReturn:
    """The `mava-like` command."""
    _exit_with(lambda: _run_command(sys.argv[1:]))


def run_script(main: Callable[[Any], Any], **defaults: Any) -> NoReturn:
    """Runs a launch script: calls `main(experiment)` with `train`'s flags read, then exits.

    `defaults` are `Experiment` fields that flags override. The script's own absl flags are parsed
    too. If `main` returns a `LaunchResult`, that sets the exit status.
    """

    def run() -> int:
        from absl import flags as absl_flags

        from mava_like.cli import flags
        from mava_like.cli.experiment_flags import read_experiment

        if flags.HELP_FLAGS.intersection(sys.argv):
            print(sys.modules["__main__"].__doc__ or "", absl_flags.FLAGS.main_module_help())
        values = absl_flags.FlagValues()
        for flag in absl_flags.FLAGS.get_key_flags_for_module(sys.argv[0]):
            values[flag.name] = flag
        experiment, _ = read_experiment(sys.argv[1:], defaults, values)
        absl_flags.FLAGS.mark_as_parsed()
        return getattr(main(experiment), "exit_code", 0)

    _exit_with(run)


def _run_command(arguments: list[str]) -> int:
    if not arguments:
        raise UsageError(f"A command is needed.\n\n{_USAGE}")
    name = arguments[0]
    if name in ("-h", "--help", "help", "--version"):
        print(f"mava-like {__version__}" if name == "--version" else _USAGE)
        return 0
    if name not in _COMMANDS:
        raise UsageError(f"There is no command '{name}'.{suggestion(name, _COMMANDS)}\n\n{_USAGE}")
    module = importlib.import_module(f"{__package__}.{_COMMANDS[name][0]}")
    # A result quotes users' paths and names. `train` prints none, only what the user's own code does.
    with printing_to(sys.stdout if name == "train" else sys.stdout and TextOnly(sys.stdout)):
        return getattr(module, name)(arguments[1:])


def _exit_with(run: Callable[[], int]) -> NoReturn:
    # Until a launch takes the signals over there is nothing to save. An exception would not do:
    # raised inside an import, it can come out as any error, or be swallowed.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: os._exit(128 + number))
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    collect_less_often()
    show_log_messages()
    try:
        status = run()
    except HelpRequested as request:
        print(request)
        status = 0
    except (UsageError, FatalError, NodeError) as error:
        show(f"Error: {error}\n")
        status = 2 if isinstance(error, UsageError) else 1
    except Exception as error:
        trace = environment_trace(error)
        show(f"Error: {trace}" if trace else traceback.format_exc())
        status = 1
    drop_unwritten()
    if status > 128 and sum(not thread.daemon for thread in threading.enumerate()) > 1:
        # After a signal, all is saved. Python would still wait, as for an abandoned compilation.
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        os._exit(status)
    sys.exit(status)
