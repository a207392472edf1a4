"""Runs Ray's agent for `runtime_env` on the port that the head has reserved for it.

The raylet starts this file, with the agent's script and flags as its arguments.
"""

import os
import runpy
import socket
import sys
from typing import Any


def _share_port_with_head(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "socket.bind" and arguments[0].family == socket.AF_INET:
        arguments[0].setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)


if __name__ == "__main__":
    sys.addaudithook(_share_port_with_head)
    del sys.argv[0]
    sys.path[0] = os.path.dirname(sys.argv[0])
    runpy.run_path(sys.argv[0], run_name="__main__")
