"""Checks a combination, and works out how many of its runs the machines can take at once."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from mava_like.errors import UsageError
from mava_like.experiment.config import Experiment
from mava_like.experiment.plan import Plan
from mava_like.experiment.wiring import wire
from mava_like.graph.program import Program
from mava_like.host import machine
from mava_like.launchers.process_variables import with_variables
from mava_like.launchers.ray.machines import cluster_machines
from mava_like.studies.combinations import Values, describe
from mava_like.studies.kinds import Kinds

_LAUNCH_BYTES, _NODE_BYTES = 600 * 10**6, 200 * 10**6  # Rough sizes of a process, without replay.


class Needs(NamedTuple):
    """What one run keeps busy."""

    cores: int
    memory_bytes: int
    gpus: int  # Those that it reserves on a machine of a cluster, if that has any.


class Place(NamedTuple):
    """Room for one run: a machine of the cluster by its Ray resource, or None for this one."""

    machine: str | None
    cores: int


def with_launcher(experiment: Experiment) -> Experiment:
    """Many runs make the best use of cores with a process each, unless one asks for executors."""
    wants_processes = experiment.num_executors or experiment.inference == "central"
    if experiment.launcher != "auto" or experiment.ray_address or wants_processes:
        return experiment
    return dataclasses.replace(experiment, launcher="inline")


def check_all(
    combinations: Sequence[tuple[Values, Experiment]], kinds: Kinds
) -> tuple[Needs, set[str]]:
    """Makes every check that `train` would.

    Returns the most that any of the combinations needs, and the `best_by` that each comes to.
    """
    needs, best_by = [Needs(1, _LAUNCH_BYTES, 0)], set()
    # JAX fixes its number of devices when it starts, and would take the GPU's memory from the runs.
    with with_variables({"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}):
        for values, experiment in sorted(combinations, key=lambda each: -each[1].trainer_devices):
            try:
                plan = kinds.plan(with_launcher(experiment))
                needs.append(_needs_of(plan, wire(plan)))
            except UsageError as error:
                raise naming(values, error) from None
            best_by.add(plan.ranking.text)
    return Needs(*map(max, zip(*needs, strict=True))), best_by


def naming(values: Values, error: UsageError) -> UsageError:
    return UsageError(f"With {describe(values)}: {error}") if values else error


def _needs_of(plan: Plan, program: Program) -> Needs:
    kinds, experiment = [name.partition("/")[0] for name in program.nodes], plan.given
    trainers, replay = kinds.count("trainer"), plan.replay_bytes
    threads = experiment.trainer_threads or 1
    if plan.experiment.launcher == "inline":
        return Needs(threads, _LAUNCH_BYTES + replay, 0)
    cores = threads * trainers + kinds.count("executor")
    gpus = 0 if experiment.trainer_device == "cpu" else experiment.trainer_devices * trainers
    return Needs(cores, _LAUNCH_BYTES + _NODE_BYTES * len(kinds) + replay, gpus)


def find_places(needs: Needs, parallel: int | None, experiment: Experiment) -> list[Place]:
    """Returns a place for each run that may train at one time: `parallel`, or as many as fit."""
    if not experiment.ray_address:
        fitting = min(machine.cores() // needs.cores, machine.memory_bytes() // needs.memory_bytes)
        count = parallel or max(fitting, 1)
        return [Place(None, max(machine.cores() // count, needs.cores))] * count
    machines = cluster_machines(experiment.ray_address)
    if experiment.trainer_device == "gpu":
        machines = [each for each in machines if each.gpus >= needs.gpus]
    if not machines:
        raise UsageError("--ray_address: no machine of the cluster has the CPUs or GPUs for a run.")
    turns = []
    for each in machines:
        fitting = min(each.cores // needs.cores, each.memory_bytes // needs.memory_bytes)
        count = parallel or max(fitting, 1)
        if 0 < needs.gpus <= each.gpus:  # A further run would wait for a GPU until it stalled.
            count = min(count, each.gpus // needs.gpus)
        place = Place(each.resource, needs.cores)
        turns += [(turn / each.cores, place) for turn in range(count)]
    # Every run keeps its launcher and the nodes that write its folder on this machine.
    launchable = max(machine.memory_bytes() // (_LAUNCH_BYTES + 2 * _NODE_BYTES), 1)
    return [place for _, place in sorted(turns)][: parallel or launchable]
