"""Threads for work in the background."""

import queue
import threading
from collections.abc import Callable


class Threads:
    """Runs each job at once: on an idle thread, or else on a new one that is then kept.

    glibc gives threads heaps of their own, and each heap keeps what was freed in it. With a thread for
    each job, one heap after another would grow to the size of the largest job. These are daemons,
    because a `ThreadPoolExecutor` would hold up the exit for a call that hangs.
    """

    def __init__(self) -> None:
        self._idle = threading.Semaphore(0)
        self._jobs = queue.SimpleQueue[Callable[[], None]]()

    def start(self, job: Callable[[], None]) -> None:
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._work, daemon=True).start()
        self._jobs.put(job)

    def _work(self) -> None:
        while True:
            self._jobs.get()()
            self._idle.release()
