"""Ports for servers that only this machine may reach.

courier and Reverb listen on every interface, without authentication, and have no setting for it.
"""

import contextlib
import ipaddress
import os
import socket
from collections.abc import Iterator


def reserve_port() -> socket.socket:
    """Returns a socket that keeps a free port from other programs for as long as it is open.

    A gRPC server can still listen there, because it sets SO_REUSEADDR too. The option is set after
    binding, or the kernel could hand out a port that another run has reserved the same way.
    """
    try:
        holder = socket.socket(socket.AF_INET6)
        holder.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    except OSError:
        holder = socket.socket(socket.AF_INET)
    holder.bind(("", 0))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return holder


def confine(port: int) -> None:
    """Ties this process's listeners on `port` to loopback, and drops peers from elsewhere."""
    listeners = 0
    for sock in _sockets_on(port):
        if sock.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
            listeners += 1
    if not listeners:
        raise RuntimeError(f"Found no server on port {port} to confine to this machine.")
    for sock in _sockets_on(port):
        with contextlib.suppress(OSError):  # A listener has no peer.
            peer = ipaddress.ip_address(sock.getpeername()[0].removeprefix("::ffff:"))
            if not peer.is_loopback:
                sock.shutdown(socket.SHUT_RDWR)


def _sockets_on(port: int) -> Iterator[socket.socket]:
    for name in os.listdir("/proc/self/fd"):
        try:
            descriptor = os.dup(int(name))
        except OSError:
            continue
        try:
            sock = socket.socket(fileno=descriptor)
        except OSError:
            os.close(descriptor)
            continue
        with sock:
            if sock.family in (socket.AF_INET, socket.AF_INET6) and sock.getsockname()[1] == port:
                yield sock
