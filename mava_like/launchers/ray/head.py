"""A private Ray on this machine, in a process of its own.

Started by the launcher itself, Ray would share its process group: a signal to the group would end
Ray before the last checkpoint was written. For the same reason its processes have SIGTERM blocked,
and the launcher ends them with SIGKILL.
"""

import os
import select
import socket
import subprocess
import sys
import threading
import time
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mava_like.errors import FatalError
from mava_like.graph.runtime import Stopped
from mava_like.host import interpreter
from mava_like.host.appending import tail
from mava_like.host.clock import awake_seconds
from mava_like.launchers import guardian, signals
from mava_like.launchers.ray import env_agent, internals

_LOG = "head.log"
_START_SECONDS = 120.0
_NEVER_MS = str(2**31 - 1)

# Under `uv run`, Ray would copy the working directory for its workers, and install it anew for them.
UV_RUN = "RAY_ENABLE_UV_RUN_RUNTIME_ENV"
QUIET_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    # Or a SIGTERM to the launcher would print a native stack, as if it had crashed.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
}
# For both the private Ray and its driver.
PRIVATE_ENVIRONMENT = {
    # Without clusters, Ray uses 127.0.0.1 and never probes for a route to the outside.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # These timers would run out while the run is suspended. On one machine, a death closes a socket.
    "RAY_grpc_keepalive_timeout_ms": _NEVER_MS,
    "RAY_grpc_client_keepalive_timeout_ms": _NEVER_MS,
    "RAY_health_check_timeout_ms": _NEVER_MS,
    "RAY_subscriber_timeout_ms": _NEVER_MS,
}


def start(mark: str, folder: Path) -> "subprocess.Popen[bytes]":
    env = {
        # A worker has dozens of threads. With a heap for each, its memory would creep up for hours.
        "MALLOC_ARENA_MAX": "2",
        **os.environ,
        guardian.MARK: mark,
        UV_RUN: "0",
        "SPT_NOENV": "1",  # Or a worker's new process title would overwrite its mark.
        "RAY_worker_niceness": "0",  # Nodes compete as equals with other work on the machine.
        # Out of memory is the kernel's business, as under the other launchers.
        "RAY_memory_monitor_refresh_ms": "0",
        "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "0",  # A node's real crash still shows its stack.
        "RAY_enable_metrics_collection": "0",
        # The launcher limits the start itself, by a clock that leaves out a suspension.
        "RAY_gcs_server_port_wait_time_s": "1000000",
        "RAY_raylet_start_wait_time_s": "1000000",
        "RAY_task_events_report_interval_ms": "0",
    }
    # Ray lets every user write to its temporary folder, so that must lie inside the private one.
    temp_dir = folder / "ray"
    with (folder / _LOG).open("wb") as log, signals.sigterm_blocked():
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": log}
        return interpreter.start(__file__, [str(temp_dir)], env, **streams)


def wait_for_address(
    head: "subprocess.Popen[bytes]", folder: Path, is_cancelled: Callable[[], bool]
) -> str:
    assert head.stdout is not None
    deadline, ready = awake_seconds() + _START_SECONDS, False
    with head.stdout as output:
        while not ready and awake_seconds() < deadline:
            if is_cancelled():
                raise Stopped
            ready = bool(select.select([output], [], [], 0.1)[0])
        line = output.readline() if ready else b""
    if not line:
        raise FatalError(f"Ray did not start:\n{tail(folder / _LOG, 4000)}")
    return line.decode().strip()


def _without_waiting_for_agents(raylet: list[str], env_port: int, unused_port: int) -> list[str]:
    """Changes the raylet's command. It starts no worker until it knows its two agents' ports.

    The agent for the dashboard and metrics has no use here, but some process must stand in its place.
    The one for `runtime_env` serves only users' own Ray tasks, so it gives way to the nodes.
    """
    flags = dict(flag.split("=", 1) for flag in raylet if "=" in flag)
    python, script = flags["--runtime_env_agent_command"].split(" -u ", 1)
    agent = f"{python} -u {subprocess.list2cmdline([env_agent.__file__])} {script}"
    stand_in = [sys.executable, "-ISc", "import signal; signal.pause()"]
    unused = "--metrics-agent-port", "--metrics_export_port", "--dashboard_agent_listen_port"
    return [
        *raylet,
        f"--dashboard_agent_command={subprocess.list2cmdline(stand_in)}",
        *(f"{flag}={unused_port}" for flag in unused),
        f"--runtime_env_agent_command=nice -n 10 {agent} --runtime-env-agent-port={env_port}",
        f"--runtime_env_agent_port={env_port}",
    ]


def _reserve_port() -> socket.socket:
    """While the socket is open, only this user's processes can listen at its port.

    The raylet shows its token to whatever listens at an agent's port, and trusts the answer.
    """
    holder = socket.socket()
    holder.bind(("127.0.0.1", 0))
    # Set after binding, or the kernel could hand out a port that another run has reserved.
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    return holder


def _serve() -> None:
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    import ray
    from ray._private import node, services

    # Even with the dashboard and usage statistics off, Ray starts its API server, which asks cloud
    # metadata addresses where it runs. Ray has no setting for that, and a run needs no such server.
    # The autoscaler and the log monitor would only take time to start.
    for unneeded in ("start_api_server", "start_monitor", "start_log_monitor"):
        internals.replace(node.Node, unneeded, lambda *args, **kwargs: None)
    # Ray gives the raylet 30 s to start, by a clock that would run on during a suspension.
    internals.replace(
        node, "time", types.SimpleNamespace(**vars(time) | {"monotonic": awake_seconds})
    )
    start_process = internals.require(services, "start_ray_process")
    ports = [_reserve_port() for _ in range(2)]  # Held for as long as Ray runs.

    def start_sooner(command: list[str], kind: str, *args: Any, **kwargs: Any) -> Any:
        if kind == "raylet":
            command = _without_waiting_for_agents(command, *(p.getsockname()[1] for p in ports))
        return start_process(command, kind, *args, **kwargs)

    internals.replace(services, "start_ray_process", start_sooner)
    quiet: Any = {"include_dashboard": False, "log_to_driver": False}
    ray.init("local", _node_ip_address="127.0.0.1", _temp_dir=sys.argv[1], **quiet)
    print(ray.get_runtime_context().gcs_address, file=answer, flush=True)
    threading.Event().wait()


if __name__ == "__main__":
    _serve()
