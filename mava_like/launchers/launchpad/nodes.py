"""A program's nodes as Launchpad nodes."""

import os
import time
from collections.abc import Mapping
from typing import Any

from mava_like.graph.program import Node, Program
from mava_like.launchers import sigterm
from mava_like.launchers.launchpad import courier_rpc
from mava_like.launchers.launchpad.shared_file import SharedFile
from mava_like.launchers.node_server import Assignment, NodeServer

# isort: split
import launchpad as lp  # After `courier_rpc`, which makes courier importable.

INCARNATION = "MAVA_LIKE_INCARNATION"


class CourierNode(lp.CourierNode):
    """Runs a node behind a courier server."""

    def __init__(self, node: Node, program: Program, addresses: Mapping[str, Any]) -> None:
        super().__init__(Assignment)  # Never called: `run` constructs the node.
        self._assignment = Assignment.of(node, program)
        self._program_id = program.id
        self._peers = addresses

    def run(self) -> None:
        sigterm.keep_handler_from_forks()
        addresses = {name: address.resolve() for name, address in self._peers.items()}
        transport = courier_rpc.transport(addresses, self._program_id)
        node = NodeServer(
            self._assignment, int(os.environ.get(INCARNATION, 0)), transport, SharedFile
        )
        server = courier_rpc.serve(node, _port(self.courier_address), self._program_id)
        while not node.runner.constructed.wait(0.1) and not lp.wait_for_stop(0):
            pass
        courier_rpc.bind_by_name(server, node)
        lp.wait_for_stop()
        if not node.is_told_to_stop_soon():
            raise SystemExit("Terminated by a signal.")
        node.thread.join()
        time.sleep(0.5)  # For the supervisor to collect the last report.
        server.Stop()


def _port(address: Any) -> int:
    return int(address.resolve().rpartition(":")[2])


def build(program: Program) -> tuple[Any, dict[str, CourierNode]]:
    """Returns an `lp.Program` with a group for each node, and the nodes by name."""
    program.check()
    lp_program = lp.Program(program.name)
    addresses: dict[str, Any] = {}
    nodes = {}
    for name, node in program.nodes.items():
        nodes[name] = CourierNode(node.under("launchpad"), program, addresses)
        addresses[name] = nodes[name].courier_address
        lp_program.add_node(nodes[name], label=name)
    return lp_program, nodes
