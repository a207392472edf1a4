"""Takes the turn from an `inline` node that is stuck when the run has been told to stop.

The signal that stops the run may have ended an environment's own process too. A node that waits for
that process would keep the only thread, and the last checkpoint would never be written.
"""

import contextlib
import logging
import signal
import threading
from collections.abc import Callable, Iterator

from mava_like.graph import runtime
from mava_like.host.clock import awake_seconds

_LOG = logging.getLogger(__name__)

_CHECK_SECONDS = 0.25


@contextlib.contextmanager
def limit_turns(
    is_cancelled: Callable[[], bool], seconds_allowed: Callable[[], float]
) -> Iterator[Callable[[], None]]:
    """Once cancelled, raises `Stopped` in a turn that lasts too long. Yields what marks a new turn."""
    began: float | None = None
    is_over = threading.Event()

    def new_turn() -> None:
        nonlocal began
        began = None

    def check(number: int, frame: object) -> None:
        nonlocal began
        if not is_cancelled():
            return
        began = began or awake_seconds()
        if awake_seconds() - began > seconds_allowed():
            new_turn()
            _LOG.warning(
                "'%s' did not stop when told to, and was interrupted.", runtime.current().name
            )
            raise runtime.Stopped

    def prompt_checks(main_thread: int) -> None:
        # Only a signal breaks into a system call. This one is otherwise unused, and ignored.
        while not is_over.wait(_CHECK_SECONDS):
            if is_cancelled():
                signal.pthread_kill(main_thread, signal.SIGURG)

    if threading.current_thread() is not threading.main_thread():  # It gets no signal to stop on.
        yield new_turn
        return
    before = signal.signal(signal.SIGURG, check)
    thread = threading.Thread(target=prompt_checks, args=(threading.get_ident(),), daemon=True)
    thread.start()
    try:
        yield new_turn
    finally:
        is_over.set()
        thread.join()
        signal.signal(signal.SIGURG, before or signal.SIG_DFL)
