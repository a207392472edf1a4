"""The Ray actor that runs a node, and messages to it."""

import dataclasses
import math
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ray
from ray import exceptions

from mava_like.errors import CallError
from mava_like.graph.runtime import Call, NotReady, process_default
from mava_like.host import gpus
from mava_like.host.appending import redirect_output
from mava_like.host.clock import awake_seconds
from mava_like.launchers import signals
from mava_like.launchers.node_server import Assignment, NodeServer
from mava_like.launchers.process_variables import LOGS_TO_FILE
from mava_like.launchers.ray import user_code


@dataclasses.dataclass(frozen=True)
class Site:
    """What depends on where the actor runs."""

    driver: str  # The id of the launcher's machine.
    working_dir: str
    log_path: Path | None
    user_files: Mapping[str, bytes]
    env: Mapping[str, str]


class _Stored:
    """A `SharedValue` in Ray's object store, which copies it to a machine when it is first read there."""

    def __init__(self, value: Any) -> None:
        self._reference = ray.put(value)

    def open(self, seconds: float) -> Any:
        return _get(self._reference, seconds)


class NodeActor:
    """Sets up a Ray worker as a node's process, and passes requests to its `NodeServer`."""

    def __init__(self, assignment: Assignment, incarnation: int, prefix: str, site: Site) -> None:
        os.environ.update(site.env)
        os.environ[LOGS_TO_FILE] = "1" if site.log_path else ""
        at_driver = ray.get_runtime_context().get_node_id() == site.driver
        # Inside Ray's own folder, which is cleared with the cluster however this process ends.
        machine: Any = ray._private.worker._global_node
        folder = Path(tempfile.mkdtemp(prefix="mava_like_", dir=machine.get_session_dir_path()))
        if at_driver and os.path.isdir(site.working_dir):
            os.chdir(site.working_dir)
        else:
            user_code.unpack(site.user_files, folder)
            assignment = dataclasses.replace(assignment, import_path=[str(folder)])
        writes_directly = at_driver and site.log_path is not None and site.log_path.exists()
        log_path = site.log_path if writes_directly and site.log_path else folder / "output.log"
        redirect_output(log_path)
        sys.stdout, sys.stderr = (os.fdopen(fd, "w", 1, closefd=False) for fd in (1, 2))
        self._prefix = prefix
        self._peers: dict[str, Any] = {}
        self._server = NodeServer(
            assignment, incarnation, self._send, _Stored, None if writes_directly else log_path
        )
        # Ray's own handler would exit at once, before the node's turn to stop.
        signal.signal(signal.SIGTERM, self._on_sigterm)
        signals.keep_handler_from_forks()
        signals.unblock_sigterm()
        if not at_driver and ray.get_gpu_ids():  # The launcher has looked only at its own machine.
            with process_default(self._server.runtime):
                gpus.warn_of_missing_cuda()

    def request(self, method: str, *args: Any) -> Any:
        signals.unblock_sigterm()  # The node's code runs in these threads, and in ones that they start.
        return getattr(self._server, method)(*args)

    def _on_sigterm(self, number: int, frame: object) -> None:
        def exit_unless_told_to_stop() -> None:
            if not self._server.is_told_to_stop_soon():
                os.write(2, b"Terminated by a signal.\n")
                os._exit(128 + number)

        # Ray hands requests out from this thread, so it must not be the one to wait for the order.
        threading.Thread(target=exit_unless_told_to_stop, daemon=True).start()

    def _send(self, call: Call, seconds: float) -> Any:
        try:
            if (peer := self._peers.get(call.node)) is None:
                peer = self._peers[call.node] = _find(self._prefix + call.node)
            return request(peer, "answer", (call,), seconds).unwrap(call.node, seconds)
        except exceptions.RayActorError:
            self._peers.pop(call.node, None)  # Its next life has the same name.
            raise NotReady from None


def _find(name: str) -> Any:
    try:
        return ray.get_actor(name)
    except (ValueError, exceptions.GetTimeoutError):
        raise NotReady from None


def request(actor: Any, method: str, args: tuple[Any, ...], seconds: float) -> Any:
    """Arrays inside the arguments and the answer go through Ray's shared memory, uncopied."""
    return _get(actor.request.remote(method, *args), seconds)


def _get(reference: Any, seconds: float) -> Any:
    deadline = awake_seconds() + seconds
    while True:
        left = None if math.isinf(seconds) else max(deadline - awake_seconds(), 0.001)
        try:
            return ray.get(reference, timeout=left)
        except exceptions.GetTimeoutError:
            # Ray's own timeout comes too early if the run is suspended meanwhile.
            if awake_seconds() >= deadline:
                raise CallError(f"No answer within {seconds:.3g} s.") from None
        except (exceptions.ActorUnavailableError, exceptions.ObjectLostError):
            raise NotReady from None
