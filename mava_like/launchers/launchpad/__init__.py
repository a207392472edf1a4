"""The `launchpad` launcher: an `lp.Program` whose processes we start and supervise.

`lp.launch` would start the same commands, but it misses a crashed node, stops nodes in no order,
orphans them when it is killed, and keeps the signals for good.
"""

import atexit
import contextlib
import copy
import os
import shutil
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from absl import flags

from mava_like.errors import UsageError
from mava_like.graph.program import Node, Program
from mava_like.host import gpus, interpreter
from mava_like.launchers import guardian, supervise
from mava_like.launchers.launchpad.courier_rpc import Connection
from mava_like.launchers.launchpad.nodes import INCARNATION, build, lp
from mava_like.launchers.process_variables import LOGS_TO_FILE, process_environment
from mava_like.launchers.remote import RemoteBackend
from mava_like.launchers.supervisor import Supervisor


class _Process:
    def __init__(self, popen: "subprocess.Popen[bytes]", connection: Connection) -> None:
        self._popen = popen
        self.request = connection.request

    def cause_of_death(self) -> str | None:
        # The process is not reaped here, so that its id stays ours until `kill` has used it.
        ended = os.waitid(os.P_PID, self._popen.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if ended is None:
            return None
        if ended.si_code == os.CLD_EXITED:
            return f"Its process exited with status {ended.si_status}."
        return f"Its process was killed by {signal.Signals(ended.si_status).name}."

    def kill(self) -> None:
        if self._popen.returncode is None:
            os.killpg(self._popen.pid, signal.SIGKILL)
            self._popen.wait()


@contextlib.contextmanager
def open_backend(program: Program, is_cancelled: Callable[[], bool]) -> Iterator[RemoteBackend]:
    has_gpu = gpus.has_driver()
    for node in program.nodes.values():
        if node.options.device == "gpu" and not has_gpu:
            raise UsageError(f"'{node.name}' needs a GPU, but this machine has none.")
    with guardian.guard() as (launch_mark, folder):
        _, nodes = build(program, folder)
        commands = _commands(nodes, folder)

        def start(node: Node, incarnation: int) -> _Process:
            mark = guardian.mark_for(launch_mark, node.name, incarnation)
            log_path = program.log_path(node.name)
            env = {
                **os.environ,
                **process_environment(node.options, has_gpu),
                "SETUPTOOLS_USE_DISTUTILS": "stdlib",  # Halves the time to import Launchpad.
                INCARNATION: str(incarnation),
                LOGS_TO_FILE: "1" if log_path else "",
                guardian.MARK: mark,
            }
            with log_path.open("ab") if log_path else contextlib.nullcontext() as log:
                _, script, *arguments = commands[node.name]
                streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
                popen = interpreter.start(script, arguments, env, **streams)
            return _Process(popen, Connection(nodes[node.name].courier_address.resolve()))

        with contextlib.closing(RemoteBackend(program, start)) as backend:
            yield backend


def _commands(nodes: Mapping[str, Any], folder: Path) -> dict[str, list[str]]:
    """Does what `lp.launch` does, up to the point where it would start processes."""
    if not flags.FLAGS.is_parsed():
        flags.FLAGS.mark_as_parsed()
    for node in nodes.values():
        node._initialize_context(lp.LaunchType.LOCAL_MULTI_PROCESSING, launch_config=None)
    commands = {}
    for index, (name, node) in enumerate(nodes.items()):
        (executable,) = node.to_executables([node], name, node.launch_context)
        # Without the flag, a node kills itself ten seconds after a signal, even while it saves.
        command = commands[name] = [*executable.command_as_list, "--lp_termination_notice_secs=-1"]
        # Launchpad's temporary folder would stay behind if the launcher were killed.
        position = command.index("--data_file") + 1
        data_file = Path(command[position])
        moved = Path(shutil.move(data_file.parent, folder / str(index)))
        command[position] = str(moved / data_file.name)
    return commands


def to_launchpad(program: Program) -> Any:
    """Returns the program as an `lp.Program`, to extend and to run with `lp.launch`.

    Each node is a group of its name. One more, `supervisor`, keeps the run folder, stops the nodes
    in order and then calls `lp.stop`. It cannot restart a node, since Launchpad owns the processes.
    """
    folder = guardian.private_folder()
    # `lp.launch` waits for its processes in an exit handler that is added later, and so runs first.
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    lp_program, nodes = build(program, folder)
    addresses = {name: node.courier_address for name, node in nodes.items()}
    # The supervisor needs the edges and the options, but none of the nodes' code.
    outline = copy.copy(program)
    outline.nodes, outline.max_restarts = {}, 0
    for name, callees in program.check().items():
        edges = list(map(program.handle, callees))
        outline.nodes[name] = Node(name, list, (edges,), {}, program.nodes[name].options)
    lp_program.add_node(lp.PyNode(lambda: _supervise_in_place(outline, addresses)), "supervisor")
    return lp_program


class _ForeignProcess:
    def __init__(self, connection: Connection) -> None:
        self.request = connection.request

    def cause_of_death(self) -> None:
        return None  # It shows as a stall.

    def kill(self) -> None:
        pass


def _supervise_in_place(program: Program, addresses: Mapping[str, Any]) -> None:
    def attach(node: Node, incarnation: int) -> _ForeignProcess:
        return _ForeignProcess(Connection(addresses[node.name].resolve()))

    def pass_on_stop(stop: threading.Event) -> None:
        stop.wait()
        supervisor.signal = signal.SIGTERM

    supervisor = Supervisor(program, "launchpad")
    threading.Thread(target=pass_on_stop, args=(lp.stop_event(),), daemon=True).start()
    try:
        supervise(program, supervisor, lambda: contextlib.closing(RemoteBackend(program, attach)))
    finally:
        lp.stop()
