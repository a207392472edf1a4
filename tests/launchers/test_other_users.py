"""A second user knocks on every socket of a run that the test has started."""

import contextlib
import json
import os
import socket
import ssl
import sys
from pathlib import Path

import psutil
import pytest
from support import eventually, needs

from mava_like.launchers import is_installed

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0, reason="only root can become a second user"
)

NOBODY = 65534
HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])

SCRIPT = """
import json, os, pathlib, sys, mava_like

class Service:
    def __init__(self):
        if sys.modules.get('courier'):
            from mava_like.replay.reverb_store import TABLE, ReverbTable, reverb
            self.store = ReverbTable(reverb.Table.queue(TABLE, 10), 1)
    def pid(self): return os.getpid()

class Caller:
    def __init__(self, service): self.service = service
    def step(self):
        pathlib.Path(f'{self.service.pid()}.pid').touch()
        mava_like.sleep(0.02)

program = mava_like.Program(log_dir='logs')
program.add('caller', Caller, program.add('service', Service))
program.configure('service', restart='node')
mava_like.launch(program, sys.argv[1])
"""


@contextlib.contextmanager
def second_user(work):
    """Runs `work` as another user, and yields what returns its result.

    It is a fork, because that user may not be able to read this Python.
    """
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.setgroups([])
            os.setgid(NOBODY)
            os.setuid(NOBODY)
            os.write(writer, json.dumps(work()).encode())
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as answer:
        try:
            yield lambda: json.load(answer)
        finally:
            os.kill(child, 9)
            os.waitpid(child, 0)


def as_second_user(work):
    with second_user(work) as result:
        return result()


def succeeds(function, *arguments):
    try:
        function(*arguments)
    except OSError:
        return False
    return True


def connect(path):
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(path)


def listen(port):
    server = socket.socket()
    server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    server.bind(("127.0.0.1", port))
    server.listen()
    return server


def answer_to(port, message, tls=None):
    with contextlib.suppress(OSError), socket.socket() as plain:
        plain.settimeout(20)
        plain.connect(("127.0.0.1", port))
        with tls.wrap_socket(plain) if tls else plain as client:
            client.sendall(message)
            return client.recv(1000)
    return b""


def speaks_grpc(port, tls=None):
    """A gRPC server that lets a client in begins with a frame of settings."""
    return answer_to(port, HTTP2_GREETING, tls)[3:9] == bytes([4, 0, 0, 0, 0, 0])


def tls_client():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    return context


class Run:
    def __init__(self, start, folder, launcher):
        (folder / "script.py").write_text(SCRIPT)
        self._folder, self._seen = folder, set()
        self.command = start(launcher, script=folder / "script.py")

    def next_service(self):
        """Waits until a new life of the service has answered its caller."""
        (path,) = self.command.wait_for(lambda: {*self._folder.glob("*.pid")} - self._seen)
        self._seen.add(path)
        return psutil.Process(int(path.stem))

    def processes(self):
        launcher = psutil.Process(self.command.process.pid)
        return [launcher, *launcher.children(recursive=True)]

    def sockets(self, kind):
        found = []
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                found += process.net_connections(kind)
        return found

    def stop(self):
        self.command.process.terminate()
        self.command.finish()


@pytest.mark.slow
def test_launchpad_opens_no_port_and_its_sockets_refuse_a_second_user(start, tmp_path):
    needs("launchpad")
    run = Run(start, tmp_path, "launchpad")
    for life in range(2):
        service = run.next_service()
        assert run.sockets("inet") == []
        paths = {each.laddr for each in run.sockets("unix")} - {""}
        (reverb,) = (path for path in paths if not os.path.exists(path))
        couriers = sorted(paths - {reverb})
        assert len(couriers) == 2 and all(succeeds(connect, path) for path in couriers)
        descriptors = [str(path) for path in Path(f"/proc/{service.pid}/fd").iterdir()]

        def intrude(couriers=couriers, every_way=(*paths, *descriptors)):
            reached = [path for path in every_way if succeeds(connect, path)]
            return reached + [path for path in couriers if succeeds(os.mkdir, f"{path}.new")]

        assert as_second_user(intrude) == []
        if not life:
            service.kill()
    run.stop()
    assert not os.path.exists(os.path.dirname(couriers[0]))


@pytest.mark.slow
@pytest.mark.skipif(not is_installed("ray"), reason="Ray is not installed")
def test_the_private_ray_neither_answers_a_second_user_nor_talks_to_one(start, tmp_path):
    run = Run(start, tmp_path, "ray")
    service = run.next_service()
    variables = service.environ()
    (raylet,) = (process for process in run.processes() if process.name() == "raylet")
    flags = dict(flag.split("=", 1) for flag in raylet.cmdline() if "=" in flag)
    agent, unused = int(flags["--runtime_env_agent_port"]), int(flags["--metrics_export_port"])
    assert as_second_user(lambda: [succeeds(listen, port) for port in (agent, unused)]) == [0, 0]

    def listening():
        return {each.laddr.port for each in run.sockets("inet") if each.status == "LISTEN"}

    eventually(lambda: agent in listening())
    ports, owner, stranger = listening() - {agent}, tls_client(), tls_client()
    owner.load_cert_chain(variables["RAY_TLS_SERVER_CERT"], variables["RAY_TLS_SERVER_KEY"])
    assert len(ports) >= 6 and all(speaks_grpc(port, owner) for port in ports)
    paths = {each.laddr for each in run.sockets("unix")} - {""}
    assert len(paths) >= 2
    request = b"POST /get_runtime_envs_info HTTP/1.1\r\nHost: x\r\nContent-Length: 0\r\n\r\n"

    def intrude():
        return {
            "ports": [port for port in ports if speaks_grpc(port) or speaks_grpc(port, stranger)],
            "sockets": [path for path in paths if succeeds(connect, path)],
            "key": succeeds(open, variables["RAY_TLS_SERVER_KEY"]),
            "folder": succeeds(os.listdir, flags["--session_dir"]),
            "agent": answer_to(agent, request).split()[1].decode(),
        }

    refused = {"ports": [], "sockets": [], "key": False, "folder": False, "agent": "401"}
    assert as_second_user(intrude) == refused
    assert not any(variables["RAY_AUTH_TOKEN"] in " ".join(p.cmdline()) for p in run.processes())

    # Until it hears of the death from the raylet, the caller goes on calling the service's port.
    (port,) = (each.laddr.port for each in service.net_connections() if each.status == "LISTEN")

    def take_over():
        eventually(lambda: succeeds(listen, port))
        with listen(port) as server:
            server.settimeout(60)
            return server.accept()[0].recv(2).hex()

    raylet.suspend()
    with second_user(take_over) as first_bytes:
        service.kill()
        assert first_bytes() == "1603"  # A TLS handshake, which that user cannot finish.
    raylet.resume()
    run.next_service()
    run.stop()
