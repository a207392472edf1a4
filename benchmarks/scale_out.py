"""What each service costs as hosts, shards and executors are added. It needs root and iproute2.

The hosts are network namespaces in one Ray cluster. The services are the real ones, and the executors
and the trainer are stand-ins that make the real calls and compute nothing.
"""

import contextlib
import itertools
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from absl import app, flags

import mava_like
from mava_like.nodes.counter import CounterClient
from mava_like.nodes.variables import Variable
from mava_like.replay.rows import Block, RowSpec
from mava_like.replay.service import Replay
from mava_like.replay.shards import Route, Shard, ShardedReplay, shard_of
from mava_like.replay.table import TABLE_KINDS, TableSpec

_HOSTS = flags.DEFINE_list("hosts", ["1", "2", "4"], "The sizes of cluster to measure.")
_EXECUTORS = flags.DEFINE_integer("executors_per_host", 3, "Stand-ins on each host.")
_SHARDED = flags.DEFINE_boolean("sharded", True, "A shard for each host, or else one replay node.")
_THINNED = flags.DEFINE_boolean(
    "thinned", True, "With N hosts, an executor counts and fetches at every Nth block."
)
_ROUNDS = flags.DEFINE_integer(
    "rounds", 60, "Blocks that each executor writes, once all have begun."
)
_ADDRESS = flags.DEFINE_string(
    "address", None, "Runs one size, on the head of a cluster that is up."
)

# A block is 512 steps of simple_spread, and the policy is that of a large network.
_BLOCK_ITEMS, _ITEM_ROWS, _ROW_BYTES, _POLICY_BYTES = 16, 33, 503, 10**7
_BLOCK_SECONDS, _ROUNDS_A_VERSION = 0.3, 3


class Timed:
    def cpu_seconds(self) -> float:
        return time.process_time()


def timed(service: type) -> type:
    return type(service.__name__, (service, Timed), {})


class StandInExecutor:
    def __init__(self, index: int, replay: Any, source: Any, counter: Any, period: int) -> None:
        self._index, self._replay, self._counter = index, replay, CounterClient(counter)
        self._weights, self._period = mava_like.VariableClient(source, update_period=0), period
        every = np.ones((_BLOCK_ITEMS, _ITEM_ROWS - 1), bool)
        self._block = Block(
            [np.ones((_BLOCK_ITEMS, _ITEM_ROWS, _ROW_BYTES), np.uint8)], every, every
        )
        self._blocks = itertools.count(index)

    def step(self) -> None:
        if next(self._blocks) % self._period == 0:
            self._weights.update()
            self._counter.add(**{f"blocks/{self._index}": self._period})
        mava_like.sleep(_BLOCK_SECONDS)
        left = self._replay.write(self._block)
        while len(left):
            left = left[self._replay.insert(left) :]
            mava_like.sleep(0)


class StandInTrainer:
    """Takes a block of each executor in a sample, and measures the services meanwhile."""

    def __init__(self, table: TableSpec, services: dict[str, Any], rounds: int) -> None:
        self._services, self._rounds = services, rounds
        self._executors = table.sample_size // _BLOCK_ITEMS
        shards = [handle for name, handle in services.items() if name.startswith("replay/")]
        self._replay = ShardedReplay(table, shards, 0) if shards else services["replay"]
        self._policy, self._version = np.ones(_POLICY_BYTES, np.uint8), 0

    def run(self) -> None:
        counter = self._services["counter"]
        while sum(name.startswith("blocks/") for name in counter.get_counts()) < self._executors:
            self._train(_ROUNDS_A_VERSION)
        self._train(2 * _ROUNDS_A_VERSION)
        before, version = self._readings(), self._version
        self._train(self._rounds)
        used = {name: now - before[name] for name, now in self._readings().items()}
        copies = used.pop("sent") / (self._version - version) / _POLICY_BYTES
        idle = used.pop("idle")
        costs = {name: 1000 * (seconds - idle) / self._rounds for name, seconds in used.items()}
        replay = max(cost for name, cost in costs.items() if name.startswith("replay"))
        mava_like.stop_program(
            f"CPU ms a round: busiest replay node {replay:.1f}, variable source "
            f"{costs['variable_source']:.1f}, counter {costs['counter']:.1f}. "
            f"The head sent {copies:.1f} copies of each policy."
        )

    def _train(self, rounds: int) -> None:
        for number in range(rounds):
            if number % _ROUNDS_A_VERSION == 0:
                self._version += 1
                self._services["variable_source"].publish(Variable(self._policy, self._version))
            while (sample := self._replay.sample()) is None:
                mava_like.sleep(0)
            self._replay.finish_sample(sample.keys, np.ones(len(sample.keys)))

    def _readings(self) -> dict[str, float]:
        sent = psutil.net_io_counters(pernic=True)["wire"].bytes_sent
        return {name: each.cpu_seconds() for name, each in self._services.items()} | {"sent": sent}


def _measure(hosts: int) -> None:
    executors, shards = hosts * _EXECUTORS.value, hosts if _SHARDED.value else 1
    size, period = executors * _BLOCK_ITEMS, hosts if _THINNED.value else 1
    length = _ITEM_ROWS - 1
    row = [np.zeros(_ROW_BYTES, np.uint8)]
    rows = RowSpec(row, [], [], length, stride=length, streams=size, block_rows=length)
    table = TableSpec(TABLE_KINDS["prioritized"], rows, 4 * size, size, 1, 1.0)
    program = mava_like.Program(ray_address=_ADDRESS.value, stall_seconds=600)
    counter = program.add("counter", timed(mava_like.Counter))
    # Nobody calls it. What Ray and the supervisor cost it over the same time is taken off the others.
    program.add("idle", timed(mava_like.Counter))
    source = program.add("variable_source", timed(mava_like.VariableSource), counter)
    if shards == 1:
        replays = [program.add("replay", timed(Replay), table)]
    else:
        own = shard_of(table, shards)
        replays = [program.add(f"replay/{n}", timed(Shard), own, n) for n in range(shards)]
    services = {name: program.handle(name) for name in program.nodes}
    program.add("trainer", StandInTrainer, table, services, _ROUNDS.value)
    for index in range(executors):
        (replay,) = Route.of(replays, index, executors, 1).shards
        program.add(f"executor/{index}", StandInExecutor, index, replay, source, counter, period)
    for name in program.nodes:
        if "/" in name:
            program.configure(name, placement="spread")
    result = mava_like.launch(program)
    print(f"{hosts} hosts, {shards} shards, {executors} executors. {result.reason}", flush=True)


@contextlib.contextmanager
def _cluster(count: int) -> Iterator[tuple[Any, dict[str, str]]]:
    """Gives the head, and the variables that let a process join."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from hosts import linked_hosts

    env = os.environ | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    env |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_worker_niceness": "0"}
    start = [sys.executable, "-m", "ray.scripts.scripts", "start", "--num-cpus=1"]
    start += ["--object-store-memory=300000000"]
    with tempfile.TemporaryDirectory(prefix="ray") as folder, linked_hosts(count) as hosts:
        head = "--head", "--port=6379", "--include-dashboard=false", "--disable-usage-stats"
        for host in hosts:
            role = [*head, f"--temp-dir={folder}"]
            role = role if host is hosts[0] else [f"--address={hosts[0].address}:6379"]
            command = [*host.prefix, *start, *role, f"--node-ip-address={host.address}"]
            subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)
        yield hosts[0], env


def main(_: Sequence[str]) -> None:
    for count in map(int, _HOSTS.value):
        if _ADDRESS.value:
            _measure(count)
            continue
        with _cluster(count) as (head, env):
            own = f"--hosts={count}", f"--address={head.address}:6379"
            subprocess.run([*head.prefix, sys.executable, *sys.argv, *own], env=env, check=True)


if __name__ == "__main__":
    app.run(main)
