"""Hosts on this machine: network namespaces that reach each other and nothing else."""

import contextlib
import os
import shutil
import signal
import subprocess
import uuid

import pytest


def _ip(*arguments):
    return subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True).stdout


class Host:
    def __init__(self, address):
        self.address = address
        self.name = f"mava-like-test-{uuid.uuid4().hex[:8]}"
        self.prefix = ["ip", "netns", "exec", self.name]

    def take_away(self):
        """Cuts the link first, so that no connection is closed politely."""
        with contextlib.suppress(subprocess.CalledProcessError):
            _ip("-n", self.name, "link", "set", "wire", "down")
        for pid in _ip("netns", "pids", self.name).split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)


@contextlib.contextmanager
def linked_hosts(count):
    """The first host's wire is a bridge, which the others' are plugged into."""
    if not shutil.which("ip"):
        pytest.skip("making network namespaces needs iproute2")
    hosts = [Host(f"10.200.0.{number + 1}") for number in range(count)]
    with contextlib.ExitStack() as stack:
        try:
            for host in hosts:
                _ip("netns", "add", host.name)
                stack.callback(_ip, "netns", "delete", host.name)
                stack.callback(host.take_away)
            link = "-n", hosts[0].name, "link"
            _ip(*link, "add", "wire", "type", "bridge")
            for number, host in enumerate(hosts[1:]):
                _ip(
                    *link,
                    "add",
                    f"port{number}",
                    "type",
                    "veth",
                    "peer",
                    "wire",
                    "netns",
                    host.name,
                )
                _ip(*link, "set", f"port{number}", "master", "wire", "up")
        except subprocess.CalledProcessError as error:
            pytest.skip(f"no rights to make network namespaces: {error.stderr.strip()}")
        for host in hosts:
            _ip("-n", host.name, "address", "add", f"{host.address}/24", "dev", "wire")
            for link in ("lo", "wire"):
                _ip("-n", host.name, "link", "set", link, "up")
        yield hosts
