"""Puts courier's and Reverb's servers on Unix sockets that only their owner can reach.

Both listen on a TCP port of every interface, without authentication, and have no setting for it.
courier imports and calls whatever a message names. To close the port after the start would leave a
moment in which anyone gets in, so the port is never opened: the library's call of the C function
`bind` is redirected here, and its TCP socket is exchanged for a Unix socket before it listens.

setup.py pins both libraries to one build each, for Linux on x86-64.
"""

import contextlib
import ctypes
import functools
import mmap
import os
import socket
import struct
import tempfile
import threading
import urllib.parse
from collections.abc import Iterator
from pathlib import Path

from mava_like.errors import FatalError

# The libraries ask for a port number, which is then not used.
UNUSED_PORT = 1

_Bind = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_uint, use_errno=True)
_starting = threading.local()
_lock = threading.Lock()


def short_temp_dir() -> str:
    """Returns where to make a folder for sockets, whose paths may have only about 100 bytes."""
    is_too_long = len(tempfile.gettempdir()) > 20 and os.access("/tmp", os.W_OK)
    return "/tmp" if is_too_long else tempfile.gettempdir()


def address_of(path: Path) -> str:
    """Spells a socket's path for a gRPC client."""
    return f"unix:{urllib.parse.quote(str(path))}"


def path_of(address: str) -> Path:
    return Path(urllib.parse.unquote(address.removeprefix("unix:")))


@contextlib.contextmanager
def listening_at(path: Path, package_file: str) -> Iterator[None]:
    """Makes the server that this thread starts meanwhile listen at `path`, and on no port.

    Args:
        path: In a folder that no other user can enter. An earlier socket there is replaced.
        package_file: The `__file__` of the server's package, whose native code must be loaded.
    """
    with _lock:
        _redirect_bind(Path(package_file).resolve().parent)
    with socket.socket(socket.AF_UNIX) as listener:
        path.unlink(missing_ok=True)
        listener.bind(str(path))
        listener.setblocking(False)
        _starting.listener = listener
        try:
            yield
        finally:
            _starting.listener = None
        if not listener.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            raise FatalError(f"The server of {package_file} did not take its private socket.")


@_Bind
def _bind(descriptor: int, address: int, length: int) -> int:
    if listener := getattr(_starting, "listener", None):
        os.dup2(listener.fileno(), descriptor, inheritable=False)
        return 0
    return _Bind(("bind", ctypes.CDLL(None)))(descriptor, address, length)


@functools.cache
def _redirect_bind(package: Path) -> None:
    """A shared library calls `bind` through a pointer in its own data, which the loader filled in."""
    libc = ctypes.CDLL(None)
    libc.mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    real, ours = (
        struct.pack("P", ctypes.cast(f, ctypes.c_void_p).value) for f in (libc.bind, _bind)
    )
    is_redirected = False
    for begin, size, protection in _data_segments(package):
        offset = ctypes.string_at(begin, size).find(real)
        if offset >= 0 and libc.mprotect(begin, size, protection | mmap.PROT_WRITE) == 0:
            ctypes.memmove(begin + offset, ours, len(ours))
            libc.mprotect(begin, size, protection)
            is_redirected = True
    if not is_redirected:
        raise FatalError(
            f"The server in {package} cannot be kept from other users, so it was not started. "
            "Install the version that mava-like pins, or use --launcher=ray."
        )


def _data_segments(package: Path) -> Iterator[tuple[int, int, int]]:
    """Yields the address, size and protection of the loaded data of a package's libraries."""
    protections = {b"r--p": mmap.PROT_READ, b"rw-p": mmap.PROT_READ | mmap.PROT_WRITE}
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, permissions, *_, file = line.split(maxsplit=5)
        if permissions in protections and file.startswith(bytes(package) + b"/"):
            begin, end = (int(address, 16) for address in span.split(b"-"))
            yield begin, end - begin, protections[permissions]
