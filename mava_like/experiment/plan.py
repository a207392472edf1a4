"""Checks an experiment, and works out everything that it leaves open. Starts and writes nothing."""

import contextlib
import dataclasses
import datetime
import functools
import math
import re
import uuid
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax

from mava_like import settings
from mava_like.batch import Nest
from mava_like.compute.acting import blank_carry
from mava_like.compute.compilation import caching_everything
from mava_like.compute.joint import JointSystem, members_of
from mava_like.compute.learner import provide_devices
from mava_like.compute.players import Rivals
from mava_like.compute.shapes import sequence_layout, state_shapes
from mava_like.envs import names
from mava_like.envs.adapters.base import Adapter
from mava_like.envs.stacks import FrameStack, find_stacks
from mava_like.errors import blaming
from mava_like.experiment import contests, own_choices, preflight, tables
from mava_like.experiment.config import CODE, DEFAULT_MAX_STEPS, Experiment
from mava_like.experiment.sources import PinnedExperiment, find_sources, require_same
from mava_like.host import machine, references
from mava_like.launchers import choose_launcher
from mava_like.launchers.process_variables import with_variables
from mava_like.learning.encoders import recording_uses
from mava_like.policies import fixed, self_play
from mava_like.policies.assembly import PolicySettings
from mava_like.policies.encoder_choice import check_rows_are_independent
from mava_like.replay.table import TABLE_KINDS, TableSpec
from mava_like.rollout.spec import RolloutSpec, block_length, derive_seed
from mava_like.runs import saved_values
from mava_like.runs.folder import read_config, saved_settings
from mava_like.runs.ranking import Ranking
from mava_like.runs.saved_policy import SavedPolicy
from mava_like.runs.sources import Source, versions_by_name
from mava_like.system import System


@dataclasses.dataclass(frozen=True)
class Plan:
    """All that the wiring needs to know about a run."""

    experiment: Experiment  # With no setting left open.
    system: System
    rollouts: RolloutSpec
    state_shapes: Nest
    replay_bytes: int
    given: Experiment  # As the user made it.
    conventions: tuple[str, ...]
    sources: Mapping[str, Source]
    rivals: Rivals | None = None  # With `--opponents`. The wiring adds the snapshots.
    eval_rivals: Rivals | None = None  # In their place, if only the evaluator meets any.
    evaluated_against: str | None = None  # In plain self-play, `random`.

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
    def ranking(self) -> Ranking:
        return Ranking(str(self.experiment.best_by))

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
        sources = {part: source.as_json() for part, source in self.sources.items()}
        found: dict[str, Any] = {"evaluated_against": self.evaluated_against, "sources": sources}
        traits = self.rollouts.environment.team.traits
        found |= {"codes": list(traits.codes), "zero_sum": traits.zero_sum}
        return as_saved(self.experiment) | {"conventions": list(self.conventions)} | found


def as_saved(experiment: Experiment) -> dict[str, Any]:
    values = _fields_of(experiment)
    del values["run_dir"]
    if experiment.init_from:
        values["init_from"] = SavedPolicy.of(experiment.init_from).as_json()
    values["teams"] = contests.saved_teams(experiment.teams)
    values["opponents"] = contests.saved_opponents(experiment.opponents)
    values["sinks"] = [references.spell(sink) for sink in values["sinks"] if isinstance(sink, str)]
    return saved_values.as_json(values | {n: references.spell(values[n]) for n in CODE})


def versions_of(experiment: Experiment) -> dict[tuple[str, str], str]:
    """The versions of its sources, as a run that started now in a new process would record them."""
    sources = {part: source.as_json() for part, source in find_sources(experiment).items()}
    return versions_by_name(as_saved(experiment) | {"sources": sources})


def _fields_of(experiment: Experiment) -> dict[str, Any]:
    return {field.name: getattr(experiment, field.name) for field in dataclasses.fields(Experiment)}


def make_plan(experiment: Experiment) -> Plan:
    plan = _make_plan(settings.build(Experiment, _fields_of(experiment)))
    if isinstance(experiment, PinnedExperiment):
        now = versions_by_name(plan.saved_settings())
        require_same(experiment.versions, now, "That happened while this run was starting.")
    return plan


def _make_plan(given: Experiment) -> Plan:
    if given.init_from:
        with blaming("--init_from"):
            given = dataclasses.replace(given, init_from=SavedPolicy.of(given.init_from).as_json())
    launcher = choose_launcher(given.launcher, given.ray_address)
    contests.check_settings(given)
    resumed = _resumed_config(given)
    parts = PolicySettings.among(vars(given) | _kept_with_weights(given, resumed))
    conventions = parts.conventions
    if launcher == "inline":
        provide_devices(given.trainer_devices, given.trainer_device)
    # Making an environment in JAX starts its backend, which would take most of the trainer's GPU.
    variables = {} if launcher == "inline" else {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    with with_variables(variables), caching_everything():
        system, environment = parts.assemble(resumed)
        for team, member in members_of(system).items():
            with _blaming_team(team):
                preflight.check_data(member, given)
                if not resumed:
                    check_rows_are_independent(member.spec)
        parts = parts.with_traits_of(environment)
        environment, rivals = contests.with_players(parts, environment)
    # A resumed run no longer needs the run that it started from.
    sources = find_sources(given, launcher == "inline", skipped=["init_from"] if resumed else [])
    eval_environment = _for_evaluation(parts, environment, rivals)
    eval_rivals, against = None, None
    if self_play.is_plain(parts, eval_environment):
        eval_environment, eval_rivals = self_play.against_random(eval_environment)
        against = fixed.RANDOM
    best_by = given.best_by or contests.default_best_by(given, eval_environment)
    own_choices.check_best_by(best_by, eval_environment.scoring)
    members = members_of(system)
    for each in (rehearsed := contests.rehearsal(environment, rivals)):
        preflight.check_environment(each, system)
    experiment = _fill_in(given, system, launcher, environment.is_compiled)
    experiment = dataclasses.replace(experiment, best_by=best_by)
    preflight.check_placement(experiment, environment)
    preflight.check_executors(experiment)
    preflight.check_shards(experiment)
    stacks = functools.cache(lambda: find_stacks(rehearsed[0]))
    environments = own_choices.with_curriculum(environment, experiment), eval_environment
    envs = experiment.envs_per_executor or 1
    length = block_length(
        system.data, envs, not experiment.num_executors and system.spec.turn_based
    )
    where = experiment.replay_shards, launcher == "launchpad", bool(experiment.ray_address)
    feeding = tables.Feeding(experiment.num_executors or 0, envs, length, *where)
    shapes, specs, replay_bytes, uses = {}, {}, 0, set[str]()
    for team, member in members.items():
        with _blaming_team(team), recording_uses() as own_uses:
            shapes[team], specs[team] = _plan_learner(
                experiment, team, member, *environments, feeding, stacks
            )
            own_choices.check_encoders_are_used(given.teams.get(team, {}), own_uses)
            replay_bytes += tables.replay_bytes(specs[team], feeding, member, replay_bytes)
        uses |= own_uses
    own_choices.check_encoders_are_used(vars(given), uses)
    if not isinstance(system, JointSystem):
        played = rivals, eval_rivals, against
        found = shapes[""], replay_bytes, given, conventions, sources
        return Plan(experiment, system, specs[""], *found, *played)
    rollouts = dataclasses.replace(
        specs[system.pacemaker],
        environment=environments[0],
        data=system.data,
        carry=blank_carry(system, 1),
        seed=experiment.seed,
        teams=specs,
    )
    return Plan(experiment, system, rollouts, shapes, replay_bytes, given, conventions, sources)


def _blaming_team(team: str) -> contextlib.AbstractContextManager[None]:
    return blaming(f"--teams: '{team}'") if team else contextlib.nullcontext()


def _for_evaluation(parts: PolicySettings, training: Adapter, rivals: Rivals | None) -> Adapter:
    environment = training
    if names.has_training_aids(parts.env_kwargs) or parts.eval_env_kwargs:
        with blaming("--eval_env_kwargs"):
            environment = parts.for_evaluation().open_environment()
            own_choices.check_same_team(training.team, environment.team)
        environment = contests.with_players(parts.for_evaluation(), environment)[0]
    return environment.with_contest(opponents=rivals.labels) if rivals else environment


def _plan_learner(
    experiment: Experiment,
    team: str,
    system: System,
    environment: Adapter,
    eval_environment: Adapter,
    feeding: tables.Feeding,
    find: Callable[[], tuple[FrameStack, ...]],
) -> tuple[Nest, RolloutSpec]:
    """Returns the shapes of its state, and the experience that it needs."""
    own_choices.check_schedules(system, experiment.max_steps)
    shapes, seed = state_shapes(system), experiment.seed
    policy = jax.eval_shape(system.policy, shapes)
    preflight.check_types(shapes, policy)
    preflight.check_weights(shapes, policy, system)
    if environment.scoring.opponents:
        preflight.check_pool(policy, experiment)
    if team:
        environment = dataclasses.replace(
            environment, team=environment.team.only(system.spec.agents), contest=None
        )
        seed = derive_seed(seed, zlib.crc32(team.encode()))
    layout = sequence_layout(system, environment.team, policy)
    table, stacks = tables.plan_table(system, layout, feeding, find)
    parts = system.data, table, layout, blank_carry(system, 1), seed, experiment.max_steps
    return shapes, RolloutSpec(environment, eval_environment, *parts, stacks=stacks)


def _resumed_config(experiment: Experiment) -> dict[str, Any] | None:
    """Returns the config of the run folder, if that has weights to go on from."""
    path = Path(experiment.run_dir or "").expanduser()
    saved = read_config(path) if experiment.run_dir else None
    return saved if saved and any(path.glob("checkpoints/[0-9]*")) else None


def _kept_with_weights(experiment: Experiment, resumed: Mapping[str, Any] | None) -> dict[str, Any]:
    """Once a run has weights, it keeps the networks and the inputs that those began with."""
    if not resumed and experiment.init_from:
        with blaming("--init_from"):
            resumed = saved_settings(SavedPolicy.of(experiment.init_from).run, {})
    return {name: resumed[name] for name in ("conventions", "codes")} if resumed else {}


def _fill_in(
    experiment: Experiment, system: System, launcher: str, is_compiled: bool
) -> Experiment:
    on_policy, cores = TABLE_KINDS[system.data.kind].on_policy, machine.cores()
    # On-policy, the trainer and the executors take turns. With replay, the trainer needs a core.
    suited = min(cores, 8) if on_policy else min(max(cores - 2, 1), 2)
    executors = experiment.num_executors
    if executors is None:
        is_one_loop = is_compiled and experiment.replay_shards == 1
        executors = 0 if is_one_loop else 1 if launcher == "inline" else suited
    envs = experiment.envs_per_executor or math.ceil(system.data.num_envs / max(executors, 1))
    if not executors and not experiment.envs_per_executor:
        envs += -envs % experiment.trainer_devices
    if experiment.inference == "central" and envs > 1:
        envs += envs % 2  # Its two halves have one shape, so that they can join any batch.
    ends = experiment.max_steps, experiment.max_seconds, experiment.stop_at_return
    unlimited = ends == (None, None, None) and not experiment.limits
    is_builtin = isinstance(experiment.system, str) and ":" not in experiment.system
    members, teams = members_of(system), dict(experiment.teams)
    for name in members.keys() & teams:
        teams[name] = {
            **teams[name],
            "config": _in_force(members[name], teams[name].get("config", {})),
        }
    has_replay = any(not TABLE_KINDS[x.data.kind].reads_once for x in members.values())
    return dataclasses.replace(
        experiment,
        system=experiment.system.lower() if is_builtin else experiment.system,
        system_config=_in_force(system, experiment.system_config),
        teams=teams,
        launcher=launcher,
        run_dir=str(Path(experiment.run_dir or _new_run_dir(experiment)).expanduser().absolute()),
        num_executors=executors,
        envs_per_executor=envs,
        max_steps=DEFAULT_MAX_STEPS if unlimited else experiment.max_steps,
        # With teams, each trainer has the default of its own kind.
        log_interval=experiment.log_interval or (None if teams else default_log_interval(system)),
        checkpoint_replay=experiment.checkpoint_replay and has_replay,
    )


def default_log_interval(system: System) -> int:
    return 1 if TABLE_KINDS[system.data.kind].on_policy else 100


def _in_force(system: System, given: Mapping[str, Any]) -> dict[str, Any]:
    """A default that JSON cannot hold, such as a function, is left to the system's code."""
    values = settings.values_of(system.config).items()
    return {
        name: value for name, value in values if name in given or saved_values.is_savable(value)
    }


def _new_run_dir(experiment: Experiment) -> str:
    parts = [
        references.spell(part).rpartition(":")[2].lower()
        for part in ("teams" if experiment.teams else experiment.system, experiment.env)
    ]
    # The random part keeps apart runs that start in the same second.
    name = "_".join([*parts, f"{datetime.datetime.now():%Y%m%d-%H%M%S}", uuid.uuid4().hex[:4]])
    return "runs/" + re.sub(r"[^\w.-]+", "-", name)
