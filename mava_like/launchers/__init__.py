"""Launchers take a program and run it."""

import contextlib
import importlib
import importlib.util
import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from mava_like.console import show_log_messages
from mava_like.errors import UsageError, suggestion
from mava_like.graph.program import Program
from mava_like.graph.status import LaunchResult, Observer
from mava_like.launchers.supervisor import Backend, Supervisor

_LOG = logging.getLogger(__name__)

# For each launcher, in the order that `auto` tries them: what it imports, and how to get that.
_REQUIREMENTS = {
    "launchpad": (
        ("launchpad", "courier", "reverb"),
        "Launchpad and Reverb have builds only for Python 3.10 on Linux x86-64, where "
        "`pip install mava-like` brings them. Elsewhere, use --launcher=ray.",
    ),
    "ray": (("ray",), "Get it with: pip install 'mava-like[ray]'"),
    "inline": ((), ""),
}


def is_installed(launcher: str) -> bool:
    return all(importlib.util.find_spec(module) for module in _REQUIREMENTS[launcher][0])


def choose_launcher(launcher: str, ray_address: str | None = None) -> str:
    """Resolves `auto`, and checks that the launcher can be used here."""
    if launcher == "auto":
        launcher = "ray" if ray_address else next(filter(is_installed, _REQUIREMENTS))
    if launcher not in _REQUIREMENTS:
        raise UsageError(
            f"--launcher is auto, launchpad, ray or inline, not {launcher!r}."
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
        launcher: `auto`, `launchpad`, `ray` or `inline`. By default, the program's own.

    Raises:
        UsageError: The program cannot be launched.
        NodeError: A node failed. The error has its name and its traceback.
    """
    launcher = choose_launcher(launcher or program.launcher, program.ray_address)

    def open_backend() -> Any:
        return importlib.import_module(f"{__name__}.{launcher}").open_backend(program)

    supervisor = Supervisor(program, launcher)
    with _stop_on_signals(supervisor):
        return supervise(program, supervisor, open_backend)


def supervise(
    program: Program,
    supervisor: Supervisor,
    open_backend: Callable[[], AbstractContextManager[Backend]],
) -> LaunchResult:
    """Runs the supervisor between the observers' start and finish."""

    def finish(observer: Observer) -> None:
        observer.finish(supervisor.status(ended=True))

    show_log_messages()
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
        except _SecondSignal:
            _LOG.warning("Ended at once, on a second signal.")
        except BaseException as error:
            supervisor.error = error
    if supervisor.error:
        raise supervisor.error
    return supervisor.status(ended=True)


class _SecondSignal(BaseException):
    pass


@contextlib.contextmanager
def _stop_on_signals(supervisor: Supervisor) -> Iterator[None]:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if threading.current_thread() is not threading.main_thread():
        numbers = []

    def handle(number: int, frame: object) -> None:
        if supervisor.signal is None:
            supervisor.signal = number
            return
        for each in numbers:  # A third signal must not interrupt the clean-up.
            signal.signal(each, signal.SIG_IGN)
        raise _SecondSignal

    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
