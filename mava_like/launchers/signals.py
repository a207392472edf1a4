"""The signals that stop a run. Slurm, Kubernetes and systemd send SIGTERM to all its processes at once."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator

# `timeout` and similar wrappers deliver one signal twice: to the process, and to its group.
_ECHO_SECONDS = 0.25
_is_ours = False


@contextlib.contextmanager
def handling(on_first: Callable[[int], None], on_second: Callable[[], None]) -> Iterator[None]:
    """Hears SIGINT, SIGTERM and SIGHUP. A third is ignored, so that it cannot interrupt the clean-up."""
    numbers, first_time = [signal.SIGINT, signal.SIGTERM], None
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # Not under `nohup`.
        numbers.append(signal.SIGHUP)
    if threading.current_thread() is not threading.main_thread():
        numbers = []

    def handle(number: int, frame: object) -> None:
        nonlocal first_time
        if first_time is None:
            first_time = time.monotonic()
            on_first(number)
        # A terminal that closes sends SIGHUP through the shell and again through the kernel.
        elif number != signal.SIGHUP and time.monotonic() - first_time > _ECHO_SECONDS:
            for each in numbers:
                signal.signal(each, signal.SIG_IGN)
            on_second()

    before = {number: signal.signal(number, handle) for number in numbers}
    keep_handler_from_forks(bool(numbers))
    try:
        yield
    finally:
        keep_handler_from_forks(False)
        for number, handler in before.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def sigterm_blocked() -> Iterator[None]:
    """Processes that start meanwhile, and theirs, never get SIGTERM, whatever handlers they install."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def unblock_sigterm() -> None:
    """Undoes an inherited block, for this thread and the threads and processes that it starts."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})


def keep_handler_from_forks(keep: bool = True) -> None:
    """A forked child of an environment would inherit the handler, and outlive its `terminate()`."""
    global _is_ours
    _is_ours = keep


def _after_fork() -> None:
    if _is_ours:
        keep_handler_from_forks(False)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


if hasattr(os, "register_at_fork"):  # Not on Windows.
    os.register_at_fork(after_in_child=_after_fork)
