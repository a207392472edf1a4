"""A private Ray on this machine, in a process of its own.

Started by the launcher itself, Ray would share its process group: a signal to the group would end
Ray before the last checkpoint was written. For the same reason its processes have SIGTERM blocked,
and the launcher ends them with SIGKILL.
"""

import os
import secrets
import select
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mava_like.errors import FatalError
from mava_like.graph.runtime import Stopped
from mava_like.host import loopback
from mava_like.launchers import guardian, sigterm
from mava_like.launchers.ray import internals

_LOG = "head.log"
_START_SECONDS = 120.0
# One token for the process, because Ray reads it only once.
_TOKEN = secrets.token_hex(32)

# Under `uv run`, Ray would copy the working directory for its workers, and install it anew for them.
UV_RUN = "RAY_ENABLE_UV_RUN_RUNTIME_ENV"
QUIET_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    # Or a SIGTERM to the launcher would print a native stack, as if it had crashed.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
}


def private_environment() -> dict[str, str]:
    """Returns the variables that both the private Ray and its driver need."""
    return {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _TOKEN),
        # Without clusters, Ray uses 127.0.0.1 and never probes for a route to the outside.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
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
        "RAY_task_events_report_interval_ms": "0",
    }
    command = [sys.executable, "-c", f"import {__name__} as head; head.serve()", str(folder)]
    with (folder / _LOG).open("wb") as log, sigterm.blocked():
        streams: Any = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": log}
        return subprocess.Popen(command, env=env, start_new_session=True, **streams)


def wait_for_address(
    head: "subprocess.Popen[bytes]", folder: Path, is_cancelled: Callable[[], bool]
) -> str:
    assert head.stdout is not None
    deadline, ready = time.monotonic() + _START_SECONDS, False
    with head.stdout as output:
        while not ready and time.monotonic() < deadline:
            if is_cancelled():
                raise Stopped
            ready = bool(select.select([output], [], [], 0.1)[0])
        line = output.readline() if ready else b""
    if not line:
        log = (folder / _LOG).read_text(errors="replace")
        raise FatalError(f"Ray did not start:\n{log[-4000:]}")
    return line.decode().strip()


def _without_waiting_for_agents(raylet: list[str], env_port: int, unused_port: int) -> list[str]:
    """Changes the raylet's command. It starts no worker until it knows its two agents' ports.

    The agent for the dashboard and metrics has no use here, but some process must stand in its place.
    The one for `runtime_env` serves only users' own Ray tasks, so it gives way to the nodes.
    """
    flags = dict(flag.split("=", 1) for flag in raylet if "=" in flag)
    env_agent = f"{flags['--runtime_env_agent_command']} --runtime-env-agent-port={env_port}"
    stand_in = [sys.executable, "-Sc", "import signal; signal.pause()"]
    unused = "--metrics-agent-port", "--metrics_export_port", "--dashboard_agent_listen_port"
    return [
        *raylet,
        f"--dashboard_agent_command={subprocess.list2cmdline(stand_in)}",
        *(f"{flag}={unused_port}" for flag in unused),
        f"--runtime_env_agent_command=nice -n 10 {env_agent}",
        f"--runtime_env_agent_port={env_port}",
    ]


def serve() -> None:
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    import ray
    from ray._private import services
    from ray._private.node import Node

    # Even with the dashboard and usage statistics off, Ray starts its API server, which asks cloud
    # metadata addresses where it runs. Ray has no setting for that, and a run needs no such server.
    # The autoscaler and the log monitor would only take time to start.
    for unneeded in ("start_api_server", "start_monitor", "start_log_monitor"):
        internals.replace(Node, unneeded, lambda *args, **kwargs: None)
    start_process = internals.require(services, "start_ray_process")
    ports = [loopback.reserve_port() for _ in range(2)]  # Held for as long as Ray runs.

    def start_sooner(command: list[str], kind: str, *args: Any, **kwargs: Any) -> Any:
        if kind == "raylet":
            command = _without_waiting_for_agents(command, *(p.getsockname()[1] for p in ports))
        return start_process(command, kind, *args, **kwargs)

    internals.replace(services, "start_ray_process", start_sooner)
    quiet: Any = {"include_dashboard": False, "log_to_driver": False}
    ray.init("local", _node_ip_address="127.0.0.1", _temp_dir=sys.argv[1], **quiet)
    print(ray.get_runtime_context().gcs_address, file=answer, flush=True)
    threading.Event().wait()
