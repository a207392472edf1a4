"""Chooses the machine of a Ray cluster that each node runs on."""

import collections
import logging
from collections.abc import Mapping
from typing import Any

import ray

from mava_like.errors import UsageError
from mava_like.graph.program import Node, NodeOptions, Program

_LOG = logging.getLogger(__name__)


def gpus_to_reserve(options: NodeOptions) -> float:
    """Ray shows an actor only the GPUs that it has reserved, and can share out only a single one."""
    return options.gpu_share if options.num_devices == 1 else options.num_devices


class Placement:
    """Nodes reserve no CPUs, so any number of them can run. GPUs and named resources are reserved."""

    def __init__(self, program: Program) -> None:
        self.driver = ray.get_runtime_context().get_node_id()
        self._machines: dict[str, str] = {}
        self._needs: dict[str, dict[str, float]] = {}
        self._spread = {n for n, x in program.nodes.items() if x.options.placement == "spread"}
        # Those that must have a resource choose before those that would only like one.
        for node in sorted(program.nodes.values(), key=lambda node: node.options.device == "auto"):
            _, needs = self.place(node)
            wants_several = node.options.device == "auto" and node.options.num_devices > 1
            if wants_several and "GPU" not in needs and ray.cluster_resources().get("GPU"):
                _LOG.warning(
                    "'%s' computes on the CPU, because no machine has %d GPUs left for it.",
                    node.name,
                    node.options.num_devices,
                )

    def place(self, node: Node) -> tuple[str, dict[str, float]]:
        """Returns a machine's id and the resources to reserve there, or says what is missing."""
        options = node.options
        self._machines.pop(node.name, None)
        machines = {m["NodeID"]: m["Resources"] for m in ray.nodes() if m["Alive"]}
        needs = dict(options.resources)
        with_gpus = needs | {"GPU": gpus_to_reserve(options)}
        finds_gpus = options.device == "auto" and self._fitting(machines, with_gpus)
        if options.device == "gpu" or finds_gpus:
            needs = with_gpus
        fitting = self._fitting(machines, needs)
        if not fitting:
            offers = {key: max(self._free(m, machines[m], key) for m in machines) for key in needs}
            raise UsageError(
                f"'{node.name}' needs {_spell(needs)} on one machine, but the most that a machine "
                f"of the Ray cluster has left is {_spell(offers)}."
            )
        if options.placement == "driver" and self.driver in fitting:
            machine = self.driver
        else:
            load = collections.Counter(m for n, m in self._machines.items() if n in self._spread)
            with_cpus = [m for m in fitting if machines[m].get("CPU")] or fitting
            machine = min(
                with_cpus,
                key=lambda m: ((load[m] + 1) / (machines[m].get("CPU") or 1), m == self.driver, m),
            )
        self._machines[node.name], self._needs[node.name] = machine, needs
        return machine, needs

    def _fitting(self, machines: Mapping[str, Any], needs: Mapping[str, float]) -> list[str]:
        return [
            machine
            for machine, resources in machines.items()
            if all(self._free(machine, resources, key) >= amount for key, amount in needs.items())
        ]

    def _free(self, machine: str, resources: Mapping[str, float], key: str) -> float:
        taken = (self._needs[n].get(key, 0) for n, m in self._machines.items() if m == machine)
        return resources.get(key, 0) - sum(taken)


def _spell(resources: Mapping[str, float]) -> str:
    return " and ".join(f"{amount:g} {key}" for key, amount in resources.items())
