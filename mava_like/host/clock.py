"""The clock of every deadline. It stands still while this process is suspended.

`time.monotonic` runs on between SIGSTOP and SIGCONT, or in a paused container. By that clock, every
node of a run that wakes up would seem to have stalled, and every call to have timed out.
"""

import os
import threading
import time
from typing import NamedTuple

_TICK_SECONDS = 0.2
# A suspension of any length counts as this much.
_LONGEST_GAP_SECONDS = 0.5


class _Tick(NamedTuple):
    monotonic: float
    cpu: float
    awake: float

    def awake_at(self, now: float) -> float:
        gap = now - self.monotonic
        if gap > _LONGEST_GAP_SECONDS:
            # Native code that holds the interpreter lock delays a tick too, but it uses the CPU.
            gap = min(gap, _LONGEST_GAP_SECONDS + time.process_time() - self.cpu)
        return self.awake + gap


class _Clock:
    """A thread ticks, so a long gap between two ticks shows that the process did not run."""

    def __init__(self) -> None:
        self._tick = _Tick(time.monotonic(), time.process_time(), 0.0)
        self._started = threading.Lock()

    def seconds(self) -> float:
        if self._started.acquire(blocking=False):
            threading.Thread(target=self._keep_ticking, name="clock", daemon=True).start()
        return self._tick.awake_at(time.monotonic())

    def after_fork(self) -> None:
        self._tick = self._tick._replace(cpu=time.process_time())
        self._started = threading.Lock()

    def _keep_ticking(self) -> None:
        while True:
            now = time.monotonic()
            self._tick = _Tick(now, time.process_time(), self._tick.awake_at(now))
            time.sleep(_TICK_SECONDS)


_CLOCK = _Clock()
if hasattr(os, "register_at_fork"):  # Not on Windows.
    os.register_at_fork(after_in_child=_CLOCK.after_fork)


def awake_seconds() -> float:
    """Like `time.monotonic`, without the time for which this process was suspended."""
    return _CLOCK.seconds()
