"""Messages to a node's process, over courier."""

import contextlib
import ctypes
import datetime
import os
import pickle
import socket
import sysconfig
import threading
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle

from mava_like.errors import CallError
from mava_like.graph.runtime import Call, NotReady
from mava_like.host import loopback
from mava_like.launchers.node_server import NodeServer

# courier links against libpython, which a Python from conda or uv has off the loader's path.
with contextlib.suppress(OSError, TypeError):
    ctypes.CDLL(os.path.join(*map(sysconfig.get_config_var, ("LIBDIR", "INSTSONAME"))))

import courier
from pybind11_abseil.status import StatusNotOk

MAX_MESSAGE_BYTES = 2**31 - 2**20  # A larger one aborts the process that sends it.
_NO_DEADLINE = 365 * 24 * 3600.0


def _entry_point(program_id: str) -> str:
    # Another program's server has no method of this name, so no call can reach the wrong run.
    return f"mava_like_{program_id}"


def _encode(message: Any) -> bytes:
    # One blob is several times faster than courier's own encoding, and carries lambdas and classes.
    data = cloudpickle.dumps(message)
    if len(data) > MAX_MESSAGE_BYTES:
        raise ValueError(f"A message of {len(data):,} bytes is over courier's limit of 2 GB.")
    return data


def serve(node: NodeServer, port: int, program_id: str) -> Any:
    """Starts a courier server that only this machine can reach."""

    def handle(request: bytes) -> bytes:
        method, args = pickle.loads(request)
        return _encode(getattr(node, method)(*args))

    server = courier.Server(port=port)
    server.Start()
    loopback.confine(port)  # Before any method is bound: courier calls what a message names.
    server.Bind(_entry_point(program_id), handle)
    return server


def bind_by_name(server: Any, node: NodeServer) -> None:
    """Also offers the node's methods to plain courier clients, as a `CourierNode` does."""

    def method(name: str) -> Callable[..., Any]:
        return lambda *args, **kwargs: node.runner.call(Call(node.runtime.name, name, args, kwargs))

    for name in node.runner.methods():
        server.Bind(name, method(name))


class Connection:
    """Reaches the process at one address, whichever life of its node that is."""

    def __init__(self, address: str, program_id: str) -> None:
        self._address = address
        self._method = _entry_point(program_id)
        self._lock = threading.Lock()
        self._client: Any = None

    def request(self, method: str, args: tuple[Any, ...], seconds: float) -> Any:
        client, request = self._connect(), _encode((method, args))
        deadline = datetime.timedelta(seconds=min(max(seconds, 0.01), _NO_DEADLINE))
        try:
            # `courier.Client` fixes its deadline when it is made. Its inner client takes one a call.
            reply = client._client.PyCall(self._method, [request], {}, False, deadline, False)
        except StatusNotOk as error:
            code = error.status.code().name
            if code == "DEADLINE_EXCEEDED":
                raise CallError(f"No answer within {seconds:.3g} s.") from None
            if code not in ("UNAVAILABLE", "NOT_FOUND", "CANCELLED"):
                raise RuntimeError(error.status.message()) from None
            # gRPC would back off for many seconds. A new client, made once the port is open, does not.
            self._client = None
            raise NotReady from None
        return pickle.loads(reply)

    def _connect(self) -> Any:
        with self._lock:
            if (client := self._client) is None:
                try:
                    port = int(self._address.rpartition(":")[2])
                    socket.create_connection(("127.0.0.1", port), timeout=1).close()
                except OSError:
                    raise NotReady from None
                client = self._client = courier.Client(self._address)
            return client


def transport(addresses: Mapping[str, str], program_id: str) -> Callable[[Call, float], Any]:
    connections = {name: Connection(address, program_id) for name, address in addresses.items()}

    def send(call: Call, seconds: float) -> Any:
        return connections[call.node].request("answer", (call,), seconds).unwrap(call.node, seconds)

    return send
