"""Lists the machines of a Ray cluster, and keeps nodes on one of them."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from mava_like.graph.program import Program
from mava_like.launchers.ray import _connected

_LEAST_AMOUNT = 0.0001  # Of a resource, in Ray.


class Machine(NamedTuple):
    """`resource` is the one that Ray gives to this machine alone."""

    resource: str
    cores: int
    gpus: int
    memory_bytes: int


def cluster_machines(address: str) -> list[Machine]:
    """Returns those that offer CPUs. A head often offers none, so that it is left alone."""
    with _connected(address, "", Path(), lambda: False):
        import ray

        offers = [(n["NodeManagerAddress"], n["Resources"]) for n in ray.nodes() if n["Alive"]]
    return [
        Machine(f"node:{host}", *(int(offer.get(name, 0)) for name in ("CPU", "GPU", "memory")))
        for host, offer in offers
        if offer.get("CPU", 0) >= 1
    ]


def keep_on(resource: str, program: Program, names: Iterable[str]) -> None:
    for name in names:
        own = program.nodes[name].options.resources
        program.configure(name, resources={**own, resource: _LEAST_AMOUNT})
