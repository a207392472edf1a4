"""How much of its time a node works. The rest it waits: for calls, for answers, or asleep."""

import time
from typing import NamedTuple


class TimeUse(NamedTuple):
    """Seconds since a node started, without those spent compiling."""

    working: float = 0.0
    elapsed: float = 0.0

    def working_share(self, since: "TimeUse | None" = None) -> float:
        if since is None or since.elapsed > self.elapsed:  # Then the node has restarted.
            since = TimeUse()
        elapsed = max(self.elapsed - since.elapsed, 1e-9)
        return round(min(max((self.working - since.working) / elapsed, 0.0), 1.0), 3)


class Stopwatch:
    """Adds up spans, of which each thread may have one open."""

    def __init__(self) -> None:
        self._began: dict[int, float] = {}
        self._total = 0.0

    def set_running(self, thread: int, running: bool) -> None:
        now = time.monotonic()
        self._total += now - self._began.pop(thread, now)
        if running:
            self._began[thread] = now

    def seconds(self) -> float:
        now = time.monotonic()
        return self._total + sum(now - began for began in self._began.copy().values())
