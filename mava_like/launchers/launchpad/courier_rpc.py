"""Messages to a node's process, over courier."""

import contextlib
import ctypes
import datetime
import itertools
import os
import pickle
import socket
import sysconfig
import threading
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle

from mava_like.errors import CallError
from mava_like.graph.runtime import Call, NotReady
from mava_like.host import private_sockets
from mava_like.host.clock import awake_seconds
from mava_like.launchers.launchpad.replies import LatestReplies
from mava_like.launchers.node_server import NodeServer

# courier links against libpython, which a Python from conda or uv has off the loader's path.
with contextlib.suppress(OSError, TypeError):
    ctypes.CDLL(os.path.join(*map(sysconfig.get_config_var, ("LIBDIR", "INSTSONAME"))))

import courier
from pybind11_abseil.status import StatusNotOk

MAX_MESSAGE_BYTES = 2**31 - 2**20  # A larger one aborts the process that sends it.
_NO_DEADLINE = 365 * 24 * 3600.0
_ENTRY_POINT = "<mava-like>"  # No method of a node can have this name.


def _encode(message: Any) -> bytes:
    # One blob is several times faster than courier's own encoding, and carries lambdas and classes.
    data = cloudpickle.dumps(message)
    if len(data) > MAX_MESSAGE_BYTES:
        raise ValueError(f"A message of {len(data):,} bytes is over courier's limit of 2 GB.")
    return data


def serve(node: NodeServer, address: str) -> Any:
    """Starts a courier server that only this user can reach."""
    replies = LatestReplies()

    def handle(request: bytes) -> bytes:
        caller, number, method, args = pickle.loads(request)
        return replies.get(caller, number, lambda: _encode(getattr(node, method)(*args)))

    server = courier.Server(port=private_sockets.UNUSED_PORT)
    server.Bind(_ENTRY_POINT, handle)
    with private_sockets.listening_at(private_sockets.path_of(address), courier.__file__):
        server.Start()
    return server


def bind_by_name(server: Any, node: NodeServer) -> None:
    """Also offers the node's methods to plain courier clients, as a `CourierNode` does."""

    def method(name: str) -> Callable[..., Any]:
        return lambda *args, **kwargs: node.runner.call(Call(node.runtime.name, name, args, kwargs))

    for name in node.runner.methods():
        server.Bind(name, method(name))


class Connection:
    """Reaches the process at one address, whichever life of its node that is."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._id, self._numbers = uuid.uuid4().hex, itertools.count()
        self._lock = threading.Lock()
        self._client: Any = None

    def request(self, method: str, args: tuple[Any, ...], seconds: float) -> Any:
        client, caller = self._connect(), (self._id, threading.get_ident())
        request = _encode((caller, next(self._numbers), method, args))
        deadline = awake_seconds() + seconds
        # courier's own deadline comes too early if the run is suspended meanwhile.
        while (reply := self._send(client, request, deadline - awake_seconds())) is None:
            if awake_seconds() >= deadline:
                raise CallError(f"No answer within {seconds:.3g} s.")
        return pickle.loads(reply)

    def _send(self, client: Any, request: bytes, seconds: float) -> bytes | None:
        """Returns None if no reply came in time."""
        timeout = datetime.timedelta(seconds=min(max(seconds, 0.01), _NO_DEADLINE))
        try:
            # `courier.Client` fixes its deadline when it is made. Its inner client takes one a call.
            return client._client.PyCall(_ENTRY_POINT, [request], {}, False, timeout, False)
        except StatusNotOk as error:
            code = error.status.code().name
            if code == "DEADLINE_EXCEEDED":
                return None
            if code not in ("UNAVAILABLE", "CANCELLED"):
                raise RuntimeError(error.status.message()) from None
            # gRPC would back off for many seconds. A new client, made once the server is up, does not.
            self._client = None
            raise NotReady from None

    def _connect(self) -> Any:
        with self._lock:
            if (client := self._client) is None:
                with socket.socket(socket.AF_UNIX) as probe:
                    probe.setblocking(False)
                    if probe.connect_ex(str(private_sockets.path_of(self._address))):
                        raise NotReady
                client = self._client = courier.Client(self._address)
            return client


def transport(addresses: Mapping[str, str]) -> Callable[[Call, float], Any]:
    connections = {name: Connection(address) for name, address in addresses.items()}

    def send(call: Call, seconds: float) -> Any:
        return connections[call.node].request("answer", (call,), seconds).unwrap(call.node, seconds)

    return send
