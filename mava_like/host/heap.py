"""Gives memory that this process has freed back to the system."""

import ctypes
import time

_SECONDS = 10.0


class HeapTrimmer:
    """glibc keeps freed pages in the heap of each thread, and by itself returns only those at the top.

    A call is answered by any of a server's threads, so over hours every heap would come to hold as
    much as the largest messages that ever met in it.
    """

    def __init__(self) -> None:
        self._trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # Only glibc has it.
        self._due = time.monotonic() + _SECONDS

    def trim_if_due(self) -> None:
        if self._trim and time.monotonic() >= self._due:
            self._trim(ctypes.c_size_t(0))
            self._due = time.monotonic() + _SECONDS
