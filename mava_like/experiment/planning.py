"""Checks an experiment, and works out everything that it leaves open. Starts and writes nothing."""

import dataclasses
import datetime
import functools
import re
import uuid
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax

from mava_like import settings
from mava_like.compute.acting import JointPolicy, has_probabilities
from mava_like.compute.compilation import caching_everything
from mava_like.compute.learner import provide_devices
from mava_like.compute.shapes import sequence_layout
from mava_like.datasets import reading
from mava_like.datasets.rows import RecordedRows
from mava_like.envs import names
from mava_like.envs.adapters.base import Adapter
from mava_like.envs.stacks import FrameStack, find_stacks
from mava_like.envs.team import Team
from mava_like.errors import blaming
from mava_like.experiment import own_choices, preflight, recorded_data, tables
from mava_like.experiment.config import Experiment
from mava_like.experiment.placements import choose_placement
from mava_like.experiment.plan import Plan, as_saved, fields_of
from mava_like.experiment.rankings import choose_best_by, choose_exploitability
from mava_like.experiment.searching import check_search
from mava_like.experiment.sources import PinnedExperiment, find_sources, require_same
from mava_like.host import references
from mava_like.launchers import choose_launcher
from mava_like.launchers.process_variables import with_variables
from mava_like.learning.encoders import recording_uses
from mava_like.policies import fixed, games
from mava_like.policies.assembly import PolicySettings, blaming_team
from mava_like.policies.encoder_choice import check_rows_are_independent
from mava_like.replay.table import TABLE_KINDS
from mava_like.rollout.game import Game
from mava_like.rollout.query import LONE
from mava_like.rollout.spec import LearnerSpec, RunSpec, derive_seed
from mava_like.runs import saved_values
from mava_like.runs.folder import read_config, saved_settings
from mava_like.runs.ranking import Ranking
from mava_like.runs.saved_policy import SavedPolicy
from mava_like.runs.sources import RECORDED, Source, versions_by_name
from mava_like.system import System


def versions_of(experiment: Experiment) -> dict[tuple[str, str], str]:
    """The versions of its sources, as a run that started now in a new process would record them."""
    sources = {part: source.as_json() for part, source in find_sources(experiment).items()}
    return versions_by_name(as_saved(experiment) | {"sources": sources})


def make_plan(experiment: Experiment) -> Plan:
    return _unless_changed(experiment, _make_plan(_as_given(experiment)))


def plan_like(model: Plan, experiment: Experiment) -> Plan | None:
    """Quickly plans a run that differs from the model only in its folder, seed and mapped settings.

    Returns None if it cannot share the model's compiled code after all, as when it goes on from a
    folder that an earlier release began with other defaults.
    """
    given, team = _as_given(experiment), model.spec.game.environment.team
    request = _with_end(own_choices.with_suites_keys(given))
    kept = _kept_with_weights(given, resumed := _resumed_config(given))
    parts = PolicySettings.among(vars(request) | kept)
    if parts.conventions != model.conventions or parts.codes not in (None, [*team.traits.codes]):
        return None
    suited = functools.partial(recorded_data.suited_defaults, given)
    policy, learners = parts.policy_for(team, resumed, suited), {}
    for name, system in policy.systems.items():
        like = model.policy.systems[name]
        system.mapped, own = like.mapped, {n: getattr(system.config, n) for n in like.mapped}
        if (dataclasses.replace(like.config, **own), like.data) != (system.config, system.data):
            return None
        seed = _learner_seed(given.seed, name)
        learners[name] = dataclasses.replace(model.spec.learners[name], seed=seed)
    run_dir, chosen = _run_dir_of(given), vars(_with_systems(request, policy))
    own = {name: chosen[name] for name in ("seed", "system_config", "teams")}
    plan = dataclasses.replace(
        model,
        given=given,
        experiment=dataclasses.replace(model.experiment, run_dir=str(run_dir), **own),
        run_dir=run_dir,
        policy=policy,
        spec=dataclasses.replace(model.spec, learners=learners, seed=given.seed),
        sources=_sources_of(given, model.experiment.launcher, resumed),
    )
    return _unless_changed(experiment, plan)


def _as_given(experiment: Experiment) -> Experiment:
    given = settings.build(Experiment, fields_of(experiment))
    paths = {name: reading.spelled(path) for name in RECORDED if (path := getattr(given, name))}
    given = dataclasses.replace(given, **paths)  # type: ignore[arg-type]
    if not given.init_from:
        return given
    with blaming("--init_from"):
        return dataclasses.replace(given, init_from=SavedPolicy.of(given.init_from).as_json())


def _unless_changed(experiment: Experiment, plan: Plan) -> Plan:
    if isinstance(experiment, PinnedExperiment):
        now = versions_by_name(plan.saved_settings())
        require_same(experiment.versions, now, "That happened while this run was starting.")
    return plan


def _make_plan(given: Experiment) -> Plan:
    launcher = choose_launcher(given.launcher, given.ray_address)
    own_choices.check_team_flags(given)
    recorded_data.check_flags(given)
    request, resumed = _with_end(own_choices.with_suites_keys(given)), _resumed_config(given)
    parts = PolicySettings.among(vars(request) | _kept_with_weights(given, resumed))
    if launcher == "inline":
        provide_devices(given.trainer_devices, given.trainer_device)
    # Making an environment in JAX starts its backend, which would take most of the trainer's GPU.
    variables = {} if launcher == "inline" else {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    with with_variables(variables), caching_everything():
        policy, environment = parts.assemble(
            resumed, functools.partial(recorded_data.suited_defaults, given)
        )
        for name, system in policy.systems.items():
            with blaming_team(name):
                recorded_data.check_system(system, given)
                check_search(system, environment, given)
                preflight.check_data(system, given)
                own_choices.check_schedules(system)
                if not resumed:
                    check_rows_are_independent(system.spec)
        parts = parts.with_traits_of(environment)
        game = games.training_game(parts, environment, policy, given.pool_size)
    sources = _sources_of(given, launcher, resumed)
    eval_game = _for_evaluation(parts, environment, policy)
    exploitability = choose_exploitability(given, eval_game, policy)
    best_by = choose_best_by(given, eval_game)
    preflight.check_game(game, policy)
    preflight.check_scripts(eval_game)  # It has every script, also those of no share in training.
    placement = choose_placement(request, policy, game, launcher)
    if placement.is_compiled and launcher != "inline":
        launcher = choose_launcher(given.launcher, given.ray_address, takes_turns=True)
    with with_variables(variables):
        specs, replay_bytes, recorded = _plan_learners(request, policy, game, placement.feeding)
    environment = own_choices.with_reward_weights(environment, request)
    game = dataclasses.replace(game, environment=own_choices.with_curriculum(environment, request))
    run_dir = _run_dir_of(given)
    experiment = dataclasses.replace(
        _with_systems(request, policy),
        launcher=launcher,
        run_dir=str(run_dir),
        num_executors=placement.feeding.num_executors,
        envs_per_executor=placement.feeding.envs_per_executor,
        best_by=best_by,
        eval_mode=given.eval_mode or _default_eval_mode(environment, policy, resumed),
    )
    is_plain = games.is_plain_self_play(parts, eval_game.environment)
    return Plan(
        given,
        experiment,
        run_dir,
        policy,
        RunSpec(game, specs, policy.blank_carry(1), given.seed),
        eval_game,
        placement,
        Ranking(best_by),
        policy.state_shapes(),
        replay_bytes,
        parts.conventions,
        sources,
        evaluated_against=fixed.RANDOM if is_plain else None,
        recorded=recorded,
        exploitability=exploitability,
    )


def _default_eval_mode(environment: Adapter, policy: JointPolicy, resumed: Any) -> Any:
    """Where something is hidden, a good policy bluffs by chance, and its greedy form is exploitable."""
    if not environment.hides_information:
        return "greedy"
    if resumed:
        return resumed["eval_mode"]
    return "sample" if all(map(has_probabilities, policy.systems.values())) else "greedy"


def _with_end(given: Experiment) -> Experiment:
    ends = given.max_steps, given.max_updates, given.max_seconds, given.stop_at_return
    if given.limits or any(end is not None for end in ends):
        return given
    if given.dataset:
        return dataclasses.replace(given, max_updates=given.planned_steps)
    return dataclasses.replace(given, max_steps=given.planned_steps)


def _sources_of(given: Experiment, launcher: str, resumed: Any) -> dict[str, Source]:
    """A resumed run no longer needs the run that it started from."""
    return find_sources(given, launcher == "inline", skipped=["init_from"] if resumed else [])


def _run_dir_of(given: Experiment) -> Path:
    return Path(given.run_dir or _new_run_dir(given)).expanduser().absolute()


def _learner_seed(seed: int, learner: str) -> int:
    return seed if learner == LONE else derive_seed(seed, zlib.crc32(learner.encode()))


def _for_evaluation(parts: PolicySettings, training: Adapter, policy: JointPolicy) -> Game:
    environment = training
    if names.has_training_aids(parts.env_kwargs) or parts.eval_env_kwargs:
        with blaming("--eval_env_kwargs"):
            environment = (parts := parts.for_evaluation()).open_environment()
            own_choices.check_same_team(training.team, environment.team)
    return games.evaluation_game(parts, environment, policy)


def _plan_learners(
    request: Experiment, policy: JointPolicy, game: Game, feeding: tables.Feeding
) -> tuple[dict[str, LearnerSpec], int, dict[str, dict[str, RecordedRows]]]:
    """Also returns the memory that their tables take, and the recorded data that they learn from."""
    stacks = functools.cache(lambda: () if request.dataset else find_stacks(game.environment))
    recorded: dict[str, dict[str, RecordedRows]] = {flag: {} for flag in RECORDED}
    specs, replay_bytes, uses = {}, 0, set[str]()
    for name, system in policy.systems.items():
        team, seed = game.environment.team, _learner_seed(request.seed, name)
        team = team if name == LONE else team.only(system.spec.agents)
        with blaming_team(name), recording_uses() as own_uses:
            specs[name] = _plan_learner(system, team, seed, feeding, stacks)
            own_choices.check_encoders_are_used(request.teams.get(name, {}), own_uses)
            specs[name], found = recorded_data.fitted(request, game.environment.team, specs[name])
            for flag, rows in found.items():
                recorded[flag][name] = rows
            replay_bytes += specs[name].recorded_bytes
            if not request.dataset:
                replay_bytes += tables.replay_bytes(specs[name], feeding, system, replay_bytes)
        uses |= own_uses
    own_choices.check_encoders_are_used(vars(request), uses)
    if game.opponents:
        preflight.check_pool(policy.param_shapes(), request)
    return specs, replay_bytes, recorded


def _plan_learner(
    system: System,
    team: Team,
    seed: int,
    feeding: tables.Feeding,
    find: Callable[[], tuple[FrameStack, ...]],
) -> LearnerSpec:
    shapes = jax.eval_shape(system.init, jax.ShapeDtypeStruct((2,), "uint32"))
    params = jax.eval_shape(system.policy, shapes)
    preflight.check_types(shapes, params)
    preflight.check_weights(shapes, params, system)
    layout = sequence_layout(system, team, params)
    table = tables.plan_table(system, layout, feeding, find)
    return LearnerSpec(team, system.data, table, layout, seed)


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


def _with_systems(request: Experiment, policy: JointPolicy) -> Experiment:
    """Fills in the settings that the systems decide."""
    has_replay = any(not TABLE_KINDS[x.data.kind].reads_once for x in policy.systems.values())
    request = dataclasses.replace(
        request, checkpoint_replay=request.checkpoint_replay and has_replay and not request.dataset
    )
    is_builtin = isinstance(request.system, str) and ":" not in request.system
    request = dataclasses.replace(request, system=request.system.lower()) if is_builtin else request
    if lone := policy.systems.get(LONE):
        config = _in_force(lone, request.system_config)
        interval = request.log_interval or default_log_interval(lone)
        return dataclasses.replace(request, system_config=config, log_interval=interval)
    teams = dict(request.teams)
    for name, system in policy.systems.items():
        teams[name] = {**teams[name], "config": _in_force(system, teams[name].get("config", {}))}
    return dataclasses.replace(request, teams=teams)


def default_log_interval(system: System) -> int:
    return 1 if TABLE_KINDS[system.data.kind].on_policy else 100


def _in_force(system: System, given: Mapping[str, Any]) -> dict[str, Any]:
    """A default that JSON cannot hold, such as a function, is left to the system's code."""
    values = (settings.values_of(system.config) | dict(system.schedules)).items()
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
