"""Who hears SIGTERM. Slurm, Kubernetes and systemd send it to all processes of a run at once."""

import contextlib
import os
import signal
from collections.abc import Iterator

_is_ours = False


@contextlib.contextmanager
def blocked() -> Iterator[None]:
    """Processes that start meanwhile, and theirs, never get it, whatever handlers they install."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def unblock() -> None:
    """Undoes an inherited `blocked`, for this thread and the threads and processes that it starts."""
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
