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
import os
import socket
import tempfile
import threading
import urllib.parse
from collections.abc import Iterator
from pathlib import Path

from mava_like.errors import FatalError
from mava_like.host import native_calls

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
        _redirect_bind(Path(package_file).parent)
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
    if not native_calls.redirect(package, ctypes.CDLL(None).bind, _bind):
        raise FatalError(
            f"The server in {package} cannot be kept from other users, so it was not started. "
            "Install the version that mava-like pins, or use --launcher=ray."
        )
