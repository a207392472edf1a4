"""A program's nodes as Launchpad nodes."""

import dataclasses
import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mava_like.graph.program import Node, Program
from mava_like.host import private_sockets
from mava_like.launchers import signals
from mava_like.launchers.launchpad import courier_rpc
from mava_like.launchers.launchpad.shared_file import SharedFile
from mava_like.launchers.node_server import Assignment, NodeServer

# isort: split
import launchpad as lp  # After `courier_rpc`, which makes courier importable.

INCARNATION = "MAVA_LIKE_INCARNATION"


@dataclasses.dataclass(frozen=True)
class _SocketAddress:
    """An address builder. Launchpad's own gives a port, which every user of the machine can reach."""

    path: Path

    def build(self) -> str:
        return private_sockets.address_of(self.path)


class CourierNode(lp.CourierNode):
    """Runs a node behind a courier server."""

    def __init__(
        self, node: Node, program: Program, addresses: Mapping[str, Any], socket_path: Path
    ) -> None:
        super().__init__(Assignment)  # Never called: `run` constructs the node.
        self._assignment = Assignment.of(node, program)
        self._peers = addresses
        self.courier_address.bind(_SocketAddress(socket_path))

    def bind_addresses(self, **kwargs: Any) -> None:
        """Keeps the node's socket, where `lp.launch` would give the node a port."""

    def run(self) -> None:
        sys.path[:] = self._assignment.import_path  # Launchpad has added the current folder.
        signals.keep_handler_from_forks()
        addresses = {name: address.resolve() for name, address in self._peers.items()}
        incarnation = int(os.environ.get(INCARNATION, 0))
        node = NodeServer(
            self._assignment, incarnation, courier_rpc.transport(addresses), SharedFile
        )
        server = courier_rpc.serve(node, self.courier_address.resolve())
        while not node.runner.constructed.wait(0.1) and not lp.wait_for_stop(0):
            pass
        courier_rpc.bind_by_name(server, node)
        lp.wait_for_stop()
        if not node.is_told_to_stop_soon():
            raise SystemExit("Terminated by a signal.")
        node.thread.join()
        time.sleep(0.5)  # For the supervisor to collect the last report.
        server.Stop()


def build(program: Program, folder: Path) -> tuple[Any, dict[str, CourierNode]]:
    """Returns an `lp.Program` with a group for each node, and the nodes by name.

    Args:
        folder: For the nodes' sockets. No other user may be able to enter it.
    """
    program.check()
    lp_program = lp.Program(program.name)
    addresses: dict[str, Any] = {}
    nodes = {}
    for index, (name, node) in enumerate(program.nodes.items()):
        socket_path = folder / f"{index}.socket"
        nodes[name] = CourierNode(node.under("launchpad"), program, addresses, socket_path)
        addresses[name] = nodes[name].courier_address
        lp_program.add_node(nodes[name], label=name)
    return lp_program, nodes
