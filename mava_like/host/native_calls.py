"""Changes which C function a loaded library calls, where the library has no setting for that.

A shared library calls a function of the C library through a pointer in its own data, which the loader
has filled in. Other libraries have their own pointers, and are not affected. This needs Linux.
"""

import ctypes
import mmap
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_MAPS = Path("/proc/self/maps")


def redirect(libraries: Path, function: Any, replacement: Any) -> bool:
    """Makes a library, or those in a folder, call `replacement`. Returns whether any called `function`.

    Both are functions of `ctypes`, and `replacement` must live for as long as it may be called.
    """
    mprotect = ctypes.CDLL(None).mprotect
    mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    old, new = (ctypes.cast(each, ctypes.c_void_p).value or 0 for each in (function, replacement))
    is_redirected = False
    for begin, size, protection in _data_segments(libraries.resolve()):
        offset = ctypes.string_at(begin, size).find(struct.pack("P", old))
        if offset >= 0 and mprotect(begin, size, protection | mmap.PROT_WRITE) == 0:
            ctypes.c_size_t.from_address(begin + offset).value = new
            mprotect(begin, size, protection)
            is_redirected = True
    return is_redirected


def _data_segments(libraries: Path) -> Iterator[tuple[int, int, int]]:
    """Yields the address, size and protection of each piece of the libraries' loaded data."""
    protections = {b"r--p": mmap.PROT_READ, b"rw-p": mmap.PROT_READ | mmap.PROT_WRITE}
    for line in _MAPS.read_bytes().splitlines() if _MAPS.exists() else []:
        span, permissions, *_, file = line.split(maxsplit=5)
        if permissions in protections and (file + b"/").startswith(bytes(libraries) + b"/"):
            begin, end = (int(address, 16) for address in span.split(b"-"))
            yield begin, end - begin, protections[permissions]
