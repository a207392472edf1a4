"""Real networks: a Ray cluster of two hosts, and another host knocking on a local run."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile

import psutil
import pytest
from hosts import linked_hosts
from support import TOY_FLAGS, TOYS, eventually, records, status

pytestmark = [pytest.mark.timed, pytest.mark.timeout(600)]


@pytest.fixture
def hosts():
    with linked_hosts(2) as both:
        yield both


def connects(host, address, port):
    code = f"import socket; socket.create_connection(('{address}', {port}), 2)"
    return (
        subprocess.run(
            [*host.prefix, sys.executable, "-S", "-c", code], capture_output=True
        ).returncode
        == 0
    )


def test_another_host_cannot_connect_to_a_local_run(process_launcher, hosts, start, tmp_path):
    here, there = hosts
    command = start(
        "train",
        *TOY_FLAGS,
        f"--launcher={process_launcher}",
        "--num_executors=1",
        "--run_dir=run",
        "--max_steps=1e9",
        prefix=here.prefix,
    )
    command.wait_for(lambda: status(tmp_path / "run")["counts"].get("trainer_steps"))
    sockets = subprocess.check_output([*here.prefix, "ss", "-Hltn"], text=True).splitlines()
    ports = {int(line.split()[3].rpartition(":")[2]) for line in sockets}
    assert len(ports) >= 9 if process_launcher == "ray" else not ports
    assert [port for port in ports if connects(there, here.address, port)] == []
    assert all(connects(here, "127.0.0.1", port) for port in ports)

    # The same probe does get through to a server that listens on every interface.
    code = "import socket, time; server = socket.create_server(('', 999)); time.sleep(60)"
    with subprocess.Popen([*here.prefix, sys.executable, "-c", code]) as server:
        eventually(lambda: connects(there, here.address, 999), 20)
        server.kill()
    command.process.terminate()
    command.finish(143)


@pytest.fixture
def cluster(hosts, tmp_path):
    """The worker host has its own name, and cannot see the folder of the user's files and runs."""
    head, worker = hosts
    env = {
        "RAY_AUTH_MODE": "token",
        "RAY_worker_niceness": "0",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    ray = [
        sys.executable,
        "-m",
        "ray.scripts.scripts",
        "start",
        "--block",
        "--num-cpus=1",
        "--object-store-memory=100000000",
    ]
    hide = [
        "unshare",
        "--uts",
        "--mount",
        "sh",
        "-c",
        'hostname worker && mount -t tmpfs none "$0" && exec "$@"',
        str(tmp_path),
    ]
    folder, processes = tempfile.mkdtemp(prefix="ray"), []

    def run(*command):
        with (tmp_path / f"ray{len(processes)}.log").open("w") as log:
            processes.append(
                subprocess.Popen(
                    command, cwd="/", env={**os.environ, **env}, stdout=log, stderr=log
                )
            )

    try:
        run(
            *head.prefix,
            *ray,
            "--head",
            "--port=6379",
            f"--node-ip-address={head.address}",
            "--include-dashboard=false",
            "--disable-usage-stats",
            f"--temp-dir={folder}",
        )
        eventually(lambda: "Ray runtime started" in (tmp_path / "ray0.log").read_text())
        run(
            *worker.prefix,
            *hide,
            *ray,
            f"--address={head.address}:6379",
            f"--node-ip-address={worker.address}",
        )
        eventually(lambda: "Ray runtime started" in (tmp_path / "ray1.log").read_text())
        yield head, worker, env
    finally:
        for host in hosts:
            host.take_away()
        for process in processes:
            process.wait()
        shutil.rmtree(folder, ignore_errors=True)


def test_a_cluster_trains_on_both_hosts_and_finishes_without_one(cluster, start, tmp_path):
    head, worker, env = cluster
    shutil.copy(TOYS, tmp_path / "my_toys.py")
    (tmp_path / "mine.py").write_text(
        "from my_toys import Clock, Ticker\n"
        "def make():\n"
        "    print('made an environment')\n"
        "    return Clock(step_seconds=0.004)\n"
    )
    run_dir = tmp_path / "run"
    flags = (
        "train",
        "--system=mine.py:Ticker",
        "--env=mine.py:make",
        f"--ray_address={head.address}:6379",
    )

    refused = start(*flags, "--trainer_device=gpu", prefix=head.prefix, env=env).finish(2)
    assert "'trainer' needs 1 GPU" in refused.err
    stranger = start(*flags, prefix=head.prefix, env=env | {"RAY_AUTH_TOKEN": "wrong"}).finish(2)
    assert "token" in stranger.err.lower()

    command = start(
        *flags,
        "--num_executors=2",
        "--max_steps=15000",
        "--run_dir=run",
        prefix=head.prefix,
        env=env,
    )

    def executors_at_work():
        nodes = [
            node for name, node in status(run_dir)["nodes"].items() if name.startswith("executor/")
        ]
        return nodes if nodes and all(node.get("policy_version", 0) > 5 for node in nodes) else None

    remote, local = sorted(
        command.wait_for(executors_at_work), key=lambda node: node["host"] != "worker"
    )
    assert remote["host"] == "worker" != local["host"]
    away = {name for name, node in status(run_dir)["nodes"].items() if node["host"] == "worker"}
    assert away == {remote["name"], "evaluator"}
    assert (
        "made an environment"
        in (run_dir / "logs" / f"{remote['name'].replace('/', '_')}.log").read_text()
    )
    worker.take_away()
    command.finish(seconds=300)
    final = status(run_dir)
    moved = final["nodes"][remote["name"]]
    assert (final["state"], moved["host"], moved["restarts"]) == ("finished", local["host"], 1)
    assert moved["policy_version"] > remote["policy_version"]
    assert records(run_dir, "evaluator")[-1]["final"]
    eventually(
        lambda: not any(psutil.pid_exists(node["pid"]) for node in final["nodes"].values()), 10
    )


def test_a_private_ray_makes_no_request_to_the_outside(hosts, start, tmp_path):
    """The host has no route out, and its kernel counts every attempt to find one."""
    here, _ = hosts

    def attempts():
        lines = subprocess.check_output([*here.prefix, "cat", "/proc/net/snmp"], text=True)
        names, values = (line.split() for line in lines.splitlines()[:2])
        return int(values[names.index("OutNoRoutes")])

    flags = "--launcher=ray", "--num_executors=1", "--max_steps=500"
    start("train", *TOY_FLAGS, *flags, prefix=here.prefix).finish()
    assert attempts() == 0
    assert not connects(here, "10.201.0.1", 80)
    assert attempts() > 0
