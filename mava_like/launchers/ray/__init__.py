"""The `ray` launcher: each node is a Ray actor, on a private local Ray or on a cluster."""

import contextlib
import functools
import logging
import os
import socket
import sys
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from mava_like.errors import FatalError, UsageError
from mava_like.graph import runtime
from mava_like.graph.program import Node, Program
from mava_like.graph.runtime import NotReady
from mava_like.host import interpreter
from mava_like.launchers import guardian
from mava_like.launchers.node_server import Assignment
from mava_like.launchers.process_variables import (
    process_environment,
    travelling_variables,
    with_variables,
)
from mava_like.launchers.ray import head, internals, user_code
from mava_like.launchers.remote import RemoteBackend


class _Process:
    def __init__(self, actor: Any) -> None:
        self._actor = actor
        self._cause: str | None = None

    def request(self, method: str, args: tuple[Any, ...], seconds: float) -> Any:
        import ray

        from mava_like.launchers.ray.actor import request

        if self._cause:
            raise NotReady
        try:
            return request(self._actor, method, args, seconds)
        except (ray.exceptions.RayActorError, ray.exceptions.ActorUnschedulableError) as error:
            self._cause = self._cause or f"Its process died. Ray says: {error}"
            raise NotReady from None

    def cause_of_death(self) -> str | None:
        return self._cause

    def kill(self) -> None:
        import ray

        self._cause = "It was ended."
        ray.kill(self._actor)


@contextlib.contextmanager
def open_backend(program: Program, is_cancelled: Callable[[], bool]) -> Iterator[RemoteBackend]:
    with (
        guardian.guard() as (launch_mark, folder),
        _connected(program.ray_address, launch_mark, folder, is_cancelled),
    ):
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        from mava_like.launchers.ray.actor import NodeActor, Site
        from mava_like.launchers.ray.placement import Placement

        placement, user_files = Placement(program), user_code.collect()
        actor_class: Any = ray.remote(NodeActor)
        prefix, edges = f"mava_like/{uuid.uuid4().hex}/", program.check()

        def start(node: Node, incarnation: int) -> _Process:
            machine, resources = placement.place(node)
            resources = dict(resources)
            gpus = resources.pop("GPU", 0)
            mark = guardian.mark_for(launch_mark, node.name, incarnation)
            env = travelling_variables() | process_environment(node.options, gpus > 0)
            env[guardian.MARK] = mark
            site = Site(placement.driver, os.getcwd(), program.log_path(node.name), user_files, env)
            callers = sum(node.name in callees for callees in edges.values())
            actor = actor_class.options(
                name=prefix + node.name,
                num_cpus=resources.pop("CPU", 0),
                num_gpus=gpus,
                resources=resources,
                # A thread for each call that may be held open, and some for the supervisor.
                max_concurrency=2 * callers + 6,
                # Or the head would keep a record of each call, up to hundreds of megabytes.
                enable_task_events=False,
                # Ray ignores a soft affinity for an actor that reserves nothing.
                scheduling_strategy=NodeAffinitySchedulingStrategy(machine, soft=False),
            ).remote(Assignment.of(node, program), incarnation, prefix, site)
            return _Process(actor)

        with contextlib.closing(RemoteBackend(program, start)) as backend:
            yield backend


@contextlib.contextmanager
def _connected(
    address: str | None, mark: str, folder: Path, is_cancelled: Callable[[], bool]
) -> Iterator[None]:
    """Connects to the cluster at `address`, to the Ray that the user has started, or to a new one."""
    if address and address.startswith("ray://"):
        raise UsageError(
            "--ray_address: ray:// is not supported, because the run folder must be on a machine "
            "of the cluster. Run the command on one, with the head's host:port or auto."
        )
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
        return
    with contextlib.ExitStack() as stack:
        stack.enter_context(with_variables(head.QUIET_ENVIRONMENT))
        if address:
            _check_reachable(address)
        else:
            from mava_like.launchers.ray import credentials  # It needs the extra `ray`.

            stack.callback(_read_variables_again)  # A later Ray must not look for this one's key.
            stack.enter_context(
                with_variables(head.PRIVATE_ENVIRONMENT | credentials.create(folder))
            )
            process = head.start(mark, folder)
            stack.callback(process.wait)
            stack.callback(guardian.kill_marked, mark)
        import ray  # While the head starts.

        stack.callback(ray.shutdown)
        _init(address or head.wait_for_address(process, folder, is_cancelled), not address)
        yield


def _read_variables_again() -> None:
    import ray

    internals.require(ray._raylet, "Config").initialize("")


def _check_reachable(address: str) -> None:
    """Ray would retry a wrong address for minutes."""
    host, _, port = address.rpartition(":")
    try:
        if address != "auto":
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, ValueError, OverflowError) as error:
        raise UsageError(
            f"--ray_address: no Ray answers at '{address}' (host:port): {error}"
        ) from None


def _job_config(is_private: bool) -> Any:
    """Gives Ray's workers the launcher's import path, as `interpreter.start` does."""
    from ray.job_config import JobConfig

    config, path = JobConfig(), interpreter.import_path()
    serialize = internals.require(config, "_serialize")

    def serialize_with_our_path() -> bytes:
        # Ray has just added the current folder. A worker puts each entry in front of the one before.
        # The machines of a cluster have their own packages, and get only the script's folder.
        internals.replace(config, "_py_driver_sys_path", path[::-1] if is_private else path[:1])
        return serialize()

    internals.replace(config, "_serialize", serialize_with_our_path)
    return config


def _init(address: str, is_private: bool) -> None:
    import ray
    from ray._private import ray_constants

    # Ray reads these from variables when it is imported, which the user's script may have done.
    if is_private:
        internals.replace(ray_constants, "ENABLE_RAY_CLUSTER", False)
        _read_variables_again()
    if is_private or head.UV_RUN not in os.environ:
        internals.replace(ray_constants, head.UV_RUN, False)
    options: dict[str, Any] = {"_node_ip_address": "127.0.0.1"} if is_private else {}
    options["job_config"] = _job_config(is_private)
    # Ray installs a SIGTERM handler that exits at once, but only when called on the main thread.
    work = functools.partial(
        ray.init, address, log_to_driver=False, logging_level=logging.ERROR, **options
    )
    try:
        with internals.without_exit_handlers() if is_private else contextlib.nullcontext():
            runtime.current().submit(work).result()
    except Exception as error:
        if is_private:
            raise FatalError(f"Joining the private Ray failed: {error}") from error
        raise UsageError(
            f"--ray_address: joining Ray at {address} failed: {error}\n"
            "If the cluster uses a token, set RAY_AUTH_MODE=token and RAY_AUTH_TOKEN."
        ) from error
