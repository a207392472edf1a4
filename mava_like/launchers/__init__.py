"""Launchers take a program and run it."""

import contextlib
import importlib
import importlib.util
import logging
import signal
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from mava_like.errors import UsageError, suggestion
from mava_like.graph.program import Program
from mava_like.graph.runtime import Stopped
from mava_like.graph.status import LaunchResult, Observer
from mava_like.host import gpus
from mava_like.host.console import show_log_messages
from mava_like.launchers import signals
from mava_like.launchers.supervisor import Backend, Supervisor

_LOG = logging.getLogger(__name__)

# For each launcher, in the order that `auto` tries them: what it imports, and how to get that.
_REQUIREMENTS = {
    "launchpad": (
        ("launchpad", "courier", "reverb"),
        "Launchpad and Reverb have builds only for Python 3.10 on Linux x86-64, where "
        "installing mava-like brings them. Elsewhere, use --launcher=ray.",
    ),
    "ray": (("ray", "cryptography"), "Get it with: pip install 'mava-like[ray]'"),
    "inline": ((), ""),
    "process": ((), ""),
}


IN_ONE_THREAD = "inline", "process"  # Under these, the nodes take turns.


def is_installed(launcher: str) -> bool:
    return all(importlib.util.find_spec(module) for module in _REQUIREMENTS[launcher][0])


def choose_launcher(
    launcher: str, ray_address: str | None = None, takes_turns: bool = False
) -> str:
    """Resolves `auto`, and checks that the launcher can be used here.

    Args:
        takes_turns: No node would gain from a process of its own.
    """
    if not hasattr(signal, "SIGHUP"):  # Nor has it the process groups that end a run's processes.
        raise UsageError("Training needs Linux or macOS. On Windows, run it inside WSL.")
    if launcher == "auto" and takes_turns and not ray_address:
        launcher = "process"
    if launcher == "auto":
        launcher = "ray" if ray_address else next(filter(is_installed, _REQUIREMENTS))
    if launcher not in _REQUIREMENTS:
        raise UsageError(
            f"--launcher is auto, launchpad, ray, process or inline, not {launcher!r}."
            + suggestion(launcher, _REQUIREMENTS)
        )
    if ray_address and launcher != "ray":
        raise UsageError(f"--ray_address needs --launcher=ray, not {launcher}.")
    if not is_installed(launcher):
        raise UsageError(f"--launcher={launcher} is not installed. {_REQUIREMENTS[launcher][1]}")
    return launcher


def launch(program: Program, launcher: str | None = None) -> LaunchResult:
    """Runs a program to its end, and leaves no process behind.

    Args:
        launcher: `auto`, `launchpad`, `ray`, `process` or `inline`. By default, the program's own.

    Raises:
        UsageError: The program cannot be launched.
        NodeError: A node failed. The error has its name and its traceback.
    """
    takes_turns = all(node.options.takes_turns for node in program.nodes.values())
    launcher = choose_launcher(launcher or program.launcher, program.ray_address, takes_turns)
    if program.outcome:
        return program.outcome

    def open_backend() -> Any:
        module = importlib.import_module(f"{__name__}.{launcher}")
        return module.open_backend(program, is_cancelled=lambda: supervisor.signal is not None)

    supervisor = Supervisor(program, launcher)
    with signals.handling(supervisor.note_signal, _end_at_once), contextlib.suppress(_SecondSignal):
        supervise(program, supervisor, open_backend)
    return supervisor.status(ended=True)


def supervise(
    program: Program,
    supervisor: Supervisor,
    open_backend: Callable[[], AbstractContextManager[Backend]],
) -> None:
    """Runs the supervisor between the observers' start and finish."""

    def finish(observer: Observer) -> None:
        observer.finish(supervisor.status(ended=True))

    show_log_messages()
    if "jax" in sys.modules and any(n.options.device != "cpu" for n in program.nodes.values()):
        gpus.warn_of_missing_cuda()
    with contextlib.ExitStack() as finishers:
        for observer in program.observers:
            observer.start(supervisor.status(ended=False).launcher)
            finishers.callback(finish, observer)
        try:
            for path in filter(None, map(program.log_path, program.nodes)):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
            with open_backend() as backend:
                supervisor.run(backend)
        except Stopped:
            pass  # A signal came before there was any node to stop.
        except _SecondSignal:
            _LOG.warning("Ended at once, on a second signal.")
        except BaseException as error:
            supervisor.error = error
    if supervisor.error:
        raise supervisor.error


class _SecondSignal(BaseException):
    pass


def _end_at_once() -> None:
    raise _SecondSignal
