"""How many executors a run can feed: the cost of its messages, and a run with many executors."""

import itertools
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from absl import app, flags
from running import executor_versions, training

import mava_like
from mava_like.experiment.planning import make_plan
from mava_like.nodes.variables import POLICY
from mava_like.replay.service import Replay
from mava_like.replay.table import TABLE_KINDS, TableSpec

_LAUNCHER = flags.DEFINE_string("launcher", "ray", "The launcher to measure.")
_EXECUTORS = flags.DEFINE_integer("executors", 16, "Executors in the long run.")
_MINUTES = flags.DEFINE_integer("minutes", 5, "The length of the long run; 0 skips it.")
_MESSAGES = flags.DEFINE_boolean("messages", True, "Measures the cost of messages.")

_CALLS = 500
_SPREAD = "mpe2.simple_spread_v3"


class Source(mava_like.VariableSource):
    def cpu_seconds(self) -> float:
        return time.process_time()


class Table(Replay):
    cpu_seconds = Source.cpu_seconds


class Caller:
    """Measures the CPU time that a call costs the service, which is what limits the service."""

    def __init__(self, source: Any, table: Any, block: np.ndarray, policy_bytes: list[int]) -> None:
        self._source, self._table, self._block = source, table, block
        self._policy_bytes = policy_bytes
        self._costs: dict[str, float] = {}

    def step(self) -> Any:
        for size in self._policy_bytes:
            version = self._source.set(POLICY, np.ones(size, np.uint8))
            self._measure(
                f"fetch {size:,} bytes", self._source, lambda: self._source.fetch(POLICY, None)
            )
        self._measure("fetch, unchanged", self._source, lambda: self._source.fetch(POLICY, version))
        label = f"insert {len(self._block)} items, {self._block.nbytes:,} bytes"
        self._measure(label, self._table, lambda: self._table.insert(self._block))
        self._measure(f"sample {len(self._block)} items", self._table, self._table.sample)
        return mava_like.DONE

    def close(self) -> dict[str, float]:
        return self._costs

    def _measure(self, label: str, service: Any, call: Callable[[], Any]) -> None:
        before = service.cpu_seconds()
        for _ in range(_CALLS):
            call()
        self._costs[label] = (service.cpu_seconds() - before) / _CALLS


def _message_costs() -> None:
    plan = make_plan(mava_like.Experiment("mappo", _SPREAD))
    policy = jax.tree.leaves(plan.policy.param_shapes())
    (learner,) = plan.spec.learners.values()
    sizes = [sum(leaf.size * leaf.dtype.itemsize for leaf in policy), 10**6, 10**7]
    block = np.random.default_rng(0).integers(0, 256, (16, learner.table.rows.item_bytes), np.uint8)
    program = mava_like.Program()
    queue = TableSpec(TABLE_KINDS["queue"], plan.table.rows, _CALLS * len(block), len(block))
    table = program.add("table", Table, queue)
    program.add("caller", Caller, program.add("source", Source), table, block, sizes)
    for label, seconds in mava_like.launch(program, _LAUNCHER.value).results["caller"].items():
        print(f"{label}: {1000 * seconds:.2f} ms of the service's CPU", flush=True)


def _many_executors() -> bool:
    settings = f"--launcher={_LAUNCHER.value}", f"--num_executors={_EXECUTORS.value}"
    with training("--system=mappo", f"--env={_SPREAD}", "--max_steps=1e9", *settings) as run:
        run.wait_for_every_executor()
        history = []
        for minute in range(_MINUTES.value + 1):
            time.sleep(60 * bool(minute))
            status = run.status()
            evaluator = next(node for node in status["nodes"] if node["name"] == "evaluator")
            history.append([*executor_versions(status), evaluator.get("policy_version", 0)])
            print(f"minute {minute}: versions {history[-1]}", flush=True)
    rising = all(np.all(np.greater(after, before)) for before, after in itertools.pairwise(history))
    restarts = sum(node["restarts"] for node in status["nodes"])
    print(f"Every version rose in every minute: {rising}. Restarts: {restarts}.")
    return rising


def main(_: Sequence[str]) -> None:
    if _MESSAGES.value:
        _message_costs()
    sys.exit(0 if not _MINUTES.value or _many_executors() else 1)


if __name__ == "__main__":
    app.run(main)
