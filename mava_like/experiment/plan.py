"""Checks an experiment, and works out everything that it leaves open. Starts and writes nothing."""

import dataclasses
import datetime
import math
import re
import uuid
from pathlib import Path
from typing import Any

import jax

from mava_like import settings
from mava_like.batch import FORMAT_VERSION, Nest
from mava_like.compute.acting import blank_carry
from mava_like.compute.compilation import caching_everything
from mava_like.compute.learner import provide_devices
from mava_like.compute.shapes import sequence_layout, state_shapes
from mava_like.envs import names
from mava_like.errors import UsageError, blaming
from mava_like.experiment import own_choices, preflight
from mava_like.experiment.config import CODE, DEFAULT_MAX_STEPS, Experiment
from mava_like.host import machine, references
from mava_like.launchers import choose_launcher
from mava_like.launchers.process_variables import with_variables
from mava_like.learning.encoders import recording_uses
from mava_like.policies.assembly import PolicySettings
from mava_like.replay.table import TABLE_KINDS, TableKind, TableSpec
from mava_like.rollout.spec import RolloutSpec
from mava_like.runs import saved_values
from mava_like.runs.checkpoints import split_reference
from mava_like.runs.folder import read_config, saved_settings
from mava_like.system import DataSpec, System


@dataclasses.dataclass(frozen=True)
class Plan:
    """All that the wiring needs to know about a run."""

    experiment: Experiment  # With no setting left open.
    system: System
    rollouts: RolloutSpec
    state_shapes: Nest
    replay_bytes: int
    given: Experiment  # As the user made it.
    first_format: int

    @property
    def table(self) -> TableSpec:
        return self.rollouts.table

    @property
    def is_compiled_loop(self) -> bool:
        return self.experiment.num_executors == 0

    @property
    def limits(self) -> dict[str, float]:
        """The counts that end the run."""
        steps = self.experiment.max_steps
        return self.experiment.limits | ({"executor_steps": steps} if steps else {})

    @property
    def run_dir(self) -> Path:
        return Path(str(self.experiment.run_dir))

    @property
    def num_splits(self) -> int:
        """The parts of an executor's environments that take turns."""
        central = self.experiment.inference == "central"
        return 2 if central and self.experiment.envs_per_executor != 1 else 1

    def saved_settings(self) -> dict[str, Any]:
        """The settings in force, as config.json holds them."""
        return as_saved(self.experiment) | {"first_format": self.first_format}


def as_saved(experiment: Experiment) -> dict[str, Any]:
    values = settings.values_of(experiment)
    del values["run_dir"]
    values["sinks"] = [name_of(sink) for sink in values["sinks"] if isinstance(sink, str)]
    return saved_values.as_json(values | {n: name_of(values[n]) for n in CODE})


def name_of(target: Any) -> str:
    """Spells a system or an environment so that a later process can find it."""
    return references.absolute(target) if isinstance(target, str) else references.describe(target)


def make_plan(experiment: Experiment) -> Plan:
    given = settings.build(Experiment, settings.values_of(experiment))
    if given.init_from:
        given = dataclasses.replace(given, init_from=absolute_run(given.init_from))
    launcher = choose_launcher(given.launcher, given.ray_address)
    first_format = _first_format(given)
    parts = PolicySettings.among(vars(given) | {"first_format": first_format})
    if launcher == "inline":
        provide_devices(given.trainer_devices, given.trainer_device)
    # Making an environment in JAX starts its backend, which would take most of the trainer's GPU.
    variables = {} if launcher == "inline" else {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    with with_variables(variables), caching_everything():
        system, environment = parts.assemble()
    eval_environment = environment
    if names.has_training_aids(given.env_kwargs) or given.eval_env_kwargs:
        with blaming("--eval_env_kwargs"):
            eval_environment = parts.for_evaluation().open_environment()
            own_choices.check_same_team(environment.team, eval_environment.team)
    own_choices.check_best_by(given.best_by, eval_environment.scoring)
    preflight.check_data(system, given)
    preflight.check_environment(environment, system.data)
    kind = TABLE_KINDS[system.data.kind]
    experiment = _fill_in(given, system, kind, launcher, environment.is_traceable)
    preflight.check_placement(experiment, environment)
    own_choices.check_schedules(system, experiment.max_steps)
    environment = own_choices.with_curriculum(environment, experiment)
    with recording_uses() as uses:
        shapes = state_shapes(system)
    own_choices.check_encoders_are_used(experiment, uses)
    policy = jax.eval_shape(system.policy, shapes)
    preflight.check_types(shapes, policy)
    preflight.check_weights(shapes, policy, system)
    layout = sequence_layout(system, environment.team, policy)
    table = _table(system.data, kind, layout.item_bytes, experiment)
    environments, carry = (environment, eval_environment), blank_carry(system, 1)
    of_run = experiment.seed, experiment.max_steps
    rollouts = RolloutSpec(*environments, system.data, table, layout, carry, *of_run)
    preflight.check_messages(table, experiment, system)
    preflight.check_executors(experiment)
    replay_bytes = preflight.replay_bytes(rollouts, experiment, system)
    return Plan(experiment, system, rollouts, shapes, replay_bytes, given, first_format)


def absolute_run(reference: str) -> str:
    run_dir, name = split_reference(reference)
    return str(Path(run_dir).expanduser().resolve()) + ("" if name == "latest" else f":{name}")


def _first_format(experiment: Experiment) -> int:
    """A run keeps the networks of the format in which its weights began, once it has any."""
    path = Path(experiment.run_dir or "").expanduser()
    if experiment.run_dir and (saved := read_config(path)) and any(path.glob("checkpoints/[0-9]*")):
        return int(saved["first_format"])
    if experiment.init_from:
        with blaming("--init_from"):
            return saved_settings(split_reference(experiment.init_from)[0], {})["first_format"]
    return FORMAT_VERSION


def _fill_in(
    experiment: Experiment, system: System, kind: TableKind, launcher: str, is_traceable: bool
) -> Experiment:
    on_policy, cores = kind.on_policy, machine.cores()
    # On-policy, the trainer and the executors take turns. With replay, the trainer needs a core.
    suited = min(cores, 8) if on_policy else min(max(cores - 2, 1), 2)
    executors = experiment.num_executors
    if executors is None:
        executors = 0 if is_traceable else 1 if launcher == "inline" else suited
    envs = experiment.envs_per_executor or math.ceil(system.data.num_envs / max(executors, 1))
    if not executors and not experiment.envs_per_executor:
        envs += -envs % experiment.trainer_devices
    if experiment.inference == "central" and envs > 1:
        envs += envs % 2  # Its two halves have one shape, so that they can join any batch.
    ends = experiment.max_steps, experiment.max_seconds, experiment.stop_at_return
    unlimited = ends == (None, None, None) and not experiment.limits
    is_builtin = isinstance(experiment.system, str) and ":" not in experiment.system
    # A default that JSON cannot hold, such as a function, is left to the system's code.
    system_config = {
        name: value
        for name, value in settings.values_of(system.config).items()
        if name in experiment.system_config or saved_values.is_savable(value)
    }
    return dataclasses.replace(
        experiment,
        system=experiment.system.lower() if is_builtin else experiment.system,
        system_config=system_config,
        launcher=launcher,
        run_dir=str(Path(experiment.run_dir or _new_run_dir(experiment)).expanduser().absolute()),
        num_executors=executors,
        envs_per_executor=envs,
        max_steps=DEFAULT_MAX_STEPS if unlimited else experiment.max_steps,
        log_interval=experiment.log_interval or (1 if on_policy else 100),
        checkpoint_replay=experiment.checkpoint_replay and not kind.reads_once,
    )


def _new_run_dir(experiment: Experiment) -> str:
    parts = [
        name_of(part).rpartition(":")[2].lower() for part in (experiment.system, experiment.env)
    ]
    # The random part keeps apart runs that start in the same second.
    name = "_".join([*parts, f"{datetime.datetime.now():%Y%m%d-%H%M%S}", uuid.uuid4().hex[:4]])
    return "runs/" + re.sub(r"[^\w.-]+", "-", name)


def _table(data: DataSpec, kind: TableKind, item_bytes: int, experiment: Experiment) -> TableSpec:
    sample_size = data.batch_size * data.updates_per_call
    if kind.on_policy:
        # Every executor may begin one more block just before the batch is complete.
        in_flight = (experiment.num_executors or 1) * (experiment.envs_per_executor or 1)
        ahead = _samples_ahead(data, math.ceil(in_flight / data.batch_size))
        capacity = (1 + ahead) * sample_size + 2 * in_flight
        return TableSpec(kind, item_bytes, capacity, sample_size, samples_ahead=ahead)
    sizes = data.capacity, sample_size, data.min_size, data.samples_per_insert
    return TableSpec(kind, item_bytes, *sizes, data.priority_exponent, experiment.checkpoint_replay)


def _samples_ahead(data: DataSpec, batches_in_flight: int) -> int:
    """One sample ahead keeps both sides busy. More would only make the data older."""
    if data.max_policy_lag and batches_in_flight > data.max_policy_lag:
        raise UsageError(
            f"The environments' rollouts fill {batches_in_flight} batches at a time, so many would "
            f"be older than --max_policy_lag={data.max_policy_lag}. Raise that or --batch_size, "
            "or lower --envs_per_executor."
        )
    return int(data.max_policy_lag > 0)
