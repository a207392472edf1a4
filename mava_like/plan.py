"""Checks an experiment, and works out everything that it leaves open. Starts and writes nothing."""

import dataclasses
import datetime
import math
import os
import re
import uuid
from pathlib import Path
from typing import Any

import psutil

from mava_like import references, settings
from mava_like.batch import Nest
from mava_like.config import DEFAULT_MAX_STEPS, Experiment
from mava_like.envs.source import EnvSource, open_source
from mava_like.errors import UsageError
from mava_like.launchers import choose_launcher
from mava_like.learner import provide_devices
from mava_like.nodes.setup import Setup, sequence_layout, state_shapes
from mava_like.replay.table import TableSpec
from mava_like.system import DataSpec, System
from mava_like.systems import find_system

# Bookkeeping for one item, besides its own bytes. Reverb's was measured with items of 200 bytes.
_ITEM_OVERHEAD_BYTES = {"launchpad": 1700}
_ARRAY_OVERHEAD_BYTES = 40


@dataclasses.dataclass(frozen=True)
class Plan:
    experiment: Experiment  # With no setting left open.
    setup: Setup
    state_shapes: Nest
    table: TableSpec
    replay_bytes: int

    @property
    def run_dir(self) -> Path:
        return Path(str(self.experiment.run_dir))

    def saved_settings(self) -> dict[str, Any]:
        """The settings as config.json holds them."""
        values = settings.values_of(self.experiment)
        del values["sinks"], values["run_dir"]
        return values | {name: name_of(values[name]) for name in ("system", "env")}


def name_of(target: Any) -> str:
    """Spells a system or an environment so that a later process can find it."""
    return references.absolute(target) if isinstance(target, str) else references.describe(target)


def open_system(experiment: Experiment) -> tuple[System, EnvSource]:
    if experiment.env is None:
        raise UsageError("--env is needed, for example --env=CartPole-v1.")
    system_class = find_system(experiment.system)
    config: Any = settings.build(system_class.Config, experiment.system_config)
    source = open_source(
        experiment.env, experiment.env_kwargs, experiment.agent_net_keys, experiment.shared_weights
    )
    return system_class(config, source.team.spec), source


def make_plan(experiment: Experiment) -> Plan:
    experiment = settings.build(Experiment, settings.values_of(experiment))
    launcher = choose_launcher(experiment.launcher, experiment.ray_address)
    system, source = open_system(experiment)
    _check_data(system.data, experiment)
    if launcher == "inline":
        provide_devices(experiment.trainer_devices, experiment.trainer_device == "gpu")
    experiment = _fill_in(experiment, system, launcher)
    shapes = state_shapes(system)
    setup = Setup(system, source, sequence_layout(system, source, shapes), experiment.seed)
    table = _table(system.data, setup.layout.item_bytes, experiment)
    return Plan(experiment, setup, shapes, table, _replay_bytes(table, launcher))


def _check_data(data: DataSpec, experiment: Experiment) -> None:
    if data.batch_size % experiment.trainer_devices:
        raise UsageError(
            f"--trainer_devices={experiment.trainer_devices} does not divide the "
            f"{data.batch_size} sequences of a batch. Change --batch_size."
        )
    if data.kind == "queue" and data.burn_in:
        raise UsageError("--system: a queue's rollouts have no burn-in.")
    if not 1 <= data.stride <= data.length:
        raise UsageError(
            f"A stride of {data.stride} would skip steps of sequences of {data.length}."
        )


def _fill_in(experiment: Experiment, system: System, launcher: str) -> Experiment:
    on_policy = system.data.kind == "queue"
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # On-policy, the trainer and the executors take turns. With replay, the trainer needs a core.
    suited = min(cores or 1, 8) if on_policy else min(max((cores or 1) - 2, 1), 2)
    executors = experiment.num_executors or (1 if launcher == "inline" else suited)
    limits = experiment.max_steps, experiment.max_seconds, experiment.stop_at_return
    unlimited = limits == (None, None, None) and not experiment.limits
    is_builtin = isinstance(experiment.system, str) and ":" not in experiment.system
    return dataclasses.replace(
        experiment,
        system=experiment.system.lower() if is_builtin else experiment.system,
        system_config=settings.values_of(system.config),
        launcher=launcher,
        run_dir=str(Path(experiment.run_dir or _new_run_dir(experiment)).expanduser().absolute()),
        num_executors=executors,
        envs_per_executor=experiment.envs_per_executor
        or math.ceil(system.data.num_envs / executors),
        max_steps=DEFAULT_MAX_STEPS if unlimited else experiment.max_steps,
        log_interval=experiment.log_interval or (1 if on_policy else 100),
        checkpoint_replay=experiment.checkpoint_replay and not on_policy,
    )


def _new_run_dir(experiment: Experiment) -> str:
    names = [
        name_of(part).rpartition(":")[2].lower() for part in (experiment.system, experiment.env)
    ]
    # The random part keeps apart runs that start in the same second.
    name = "_".join([*names, f"{datetime.datetime.now():%Y%m%d-%H%M%S}", uuid.uuid4().hex[:4]])
    return "runs/" + re.sub(r"[^\w.-]+", "-", name)


def _table(data: DataSpec, item_bytes: int, experiment: Experiment) -> TableSpec:
    sample_size = data.batch_size * data.updates_per_call
    if data.kind == "queue":
        # Every executor may begin one more block just before the batch is complete.
        in_flight = (experiment.num_executors or 1) * (experiment.envs_per_executor or 1)
        return TableSpec("queue", item_bytes, sample_size + 2 * in_flight, sample_size)
    return TableSpec(
        data.kind,
        item_bytes,
        data.capacity,
        sample_size,
        data.min_size,
        data.samples_per_insert,
        data.priority_exponent,
        experiment.checkpoint_replay,
    )


def _replay_bytes(table: TableSpec, launcher: str) -> int:
    copies = 2 if table.exportable and launcher == "launchpad" else 1
    overhead = _ITEM_OVERHEAD_BYTES.get(launcher, _ARRAY_OVERHEAD_BYTES)
    needed = table.capacity * (copies * table.item_bytes + overhead)
    if needed > (memory := _memory_limit()):
        flag = "--batch_size" if table.kind == "queue" else "--replay_size"
        raise UsageError(
            f"Replay would take {needed / 1e9:,.1f} GB, but this machine has "
            f"{memory / 1e9:,.1f} GB. Lower {flag}."
        )
    return needed


def _memory_limit() -> int:
    total = psutil.virtual_memory().total
    try:
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    except (OSError, ValueError):  # Not in a container, or it has no limit.
        return total
