"""From an experiment to the training graph. This is the only place that wires nodes."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mava_like.compute.compilation import to_device
from mava_like.compute.joint import members_of
from mava_like.compute.players import labelled_snapshots
from mava_like.experiment import resources
from mava_like.experiment.advice import advice_by_node
from mava_like.experiment.config import Experiment
from mava_like.experiment.plan import Plan, default_log_interval, make_plan
from mava_like.experiment.resume import find_start
from mava_like.experiment.warm_start import warm_start
from mava_like.graph.program import ByLauncher, Program
from mava_like.graph.status import LaunchResult
from mava_like.host import references
from mava_like.host.console import show_log_messages
from mava_like.launchers import launch
from mava_like.nodes.checkpointer import Checkpointer
from mava_like.nodes.compiled_trainer import CompiledTrainer
from mava_like.nodes.counter import COUNT_NAMES, Counter
from mava_like.nodes.evaluator import Evaluator
from mava_like.nodes.executor import CentralPolicy, Executor, PolicyClient
from mava_like.nodes.inference import Inference, LocalPolicy
from mava_like.nodes.matchmaking import TrainingMatchmaker, with_training_opponents
from mava_like.nodes.metrics import Metrics
from mava_like.nodes.saved_replay import SavedReplay
from mava_like.nodes.scanning_executor import ScanningExecutor
from mava_like.nodes.trainer import Trainer
from mava_like.nodes.variables import VariableClient, VariableSource
from mava_like.policies.fixed import parse_opponents
from mava_like.replay.service import Replay, array_store, reverb_store
from mava_like.replay.shards import Shard, shard_of
from mava_like.rollout.spec import RolloutSpec, derive_seed
from mava_like.runs.arrays import Arrays, under
from mava_like.runs.bottleneck import Bottleneck
from mava_like.runs.events import RunStarted
from mava_like.runs.folder import RunFolder
from mava_like.runs.past_policies import PastPolicies
from mava_like.runs.progress import Progress, show_already_finished
from mava_like.runs.sinks import find_sink
from mava_like.runs.sources import as_text


def train(experiment: Experiment) -> LaunchResult:
    """Builds the training graph and runs it to its end."""
    program = build_program(experiment)
    return dataclasses.replace(launch(program), run_dir=Path(program.log_dir or "").parent)


def build_program(experiment: Experiment) -> Program:
    """Returns the training graph, to be changed or launched. It starts and writes nothing."""
    show_log_messages()
    plan = make_plan(experiment)
    start = find_start(plan)
    settings, counts = plan.experiment, start.counts
    program = Program(
        f"{_who_plays(plan)} on {references.spell(settings.env)}",
        launcher=settings.launcher,
        ray_address=settings.ray_address,
        max_seconds=settings.max_seconds,
        max_restarts=settings.max_restarts,
        stall_seconds=settings.stall_seconds,
        log_dir=plan.run_dir / "logs",
    )
    _add_services(program, plan, int(counts.get("trainer_steps", 0)))
    _add_workers(program, plan, _add_policy(program, plan), {} if counts else warm_start(plan))
    tables = (spec.table for spec in plan.rollouts.learners.values())
    replays = [table.capacity for table in tables if not table.kind.on_policy]
    started = RunStarted(
        program.name,
        settings.num_executors or 0,
        settings.envs_per_executor or 1,
        (sum(replays), plan.replay_bytes) if replays else None,
        counts.get("executor_steps"),
        settings.max_steps,
        settings.max_seconds,
        plan.ranking.field,
    )
    counts = dict.fromkeys(COUNT_NAMES, 0) | counts
    if start.finished:
        program.outcome = start.finished
        show_already_finished(plan.run_dir, started, start.finished)
    program.observers += [
        RunFolder(
            plan.run_dir, start.config, counts, start.best_starts_anew, plan.sources.values()
        ),
        Progress(plan.run_dir, started, Bottleneck(advice_by_node(plan))),
    ]
    return program


def _who_plays(plan: Plan) -> str:
    teams = plan.saved_settings()["teams"].items()
    each = (f"{name} ({as_text(team.get('system') or team['policy'])})" for name, team in teams)
    return ", ".join(each) or references.spell(plan.experiment.system)


def _of_team(node: str, team: str) -> str:
    return f"{node}/{team}" if team else node


def _replay_names(plan: Plan, team: str) -> list[str]:
    name, count = _of_team("replay", team), plan.experiment.replay_shards
    if plan.is_compiled_loop:  # That has its own replay.
        return []
    return [name] if count == 1 else [f"{name}/{index}" for index in range(count)]


def _add_replay(program: Program, plan: Plan, team: str, trainer_steps: int) -> list[Any]:
    """Returns the handles of its shards."""
    spec, names = plan.rollouts.learners[team], _replay_names(plan, team)
    store = ByLauncher(array_store, {"launchpad": reverb_store})
    if len(names) == 1:
        seed = derive_seed(spec.seed, 1, trainer_steps)
        return [program.add(names[0], Replay, spec.table, seed, store=store)]
    for index, name in enumerate(names):
        seed = derive_seed(spec.seed, 1, trainer_steps, index)
        program.add(name, Shard, shard_of(spec.table, len(names)), seed, store=store)
        program.configure(name, placement="spread")
    return list(map(program.handle, names))


def _add_services(program: Program, plan: Plan, trainer_steps: int) -> None:
    settings = plan.experiment
    sinks = [find_sink(sink, plan.run_dir) for sink in settings.sinks]
    counter = program.add("counter", Counter, plan.limits)
    metrics = program.add("metrics", Metrics, plan.run_dir, sinks)
    teams, specs = list(plan.rollouts.teams), plan.rollouts.learners
    program.add("variable_source", VariableSource, counter, *([teams] if teams else []))
    seed, saved, pool = derive_seed(settings.seed, 1, trainer_steps), [], None
    for team, spec in specs.items():
        shards = _add_replay(program, plan, team, trainer_steps)
        if shards and settings.checkpoint_replay and not spec.table.kind.reads_once:
            saved.append(SavedReplay(team, spec.table, shards))
    if plan.rivals:
        pool = program.add("opponents", PastPolicies, settings.pool_size, seed)
    program.add(
        "checkpointer",
        Checkpointer,
        plan.run_dir / "checkpoints",
        counter=counter,
        metrics=metrics,
        keep=settings.keep_checkpoints,
        replays=saved,
        teams=list(specs),
        pool=pool,
        snapshot_interval=settings.snapshot_interval,
        best_by=settings.best_by,
    )
    # These hold state that the others rely on, so all go back to the last checkpoint together.
    for name in program.nodes:
        program.configure(name, restart="program", threads=1, env=resources.service_variables(plan))


def _weights(program: Program, plan: Plan) -> Callable[[], VariableClient]:
    return functools.partial(
        VariableClient,
        program.handle("variable_source"),
        update_period=plan.experiment.variable_update_period,
        give_up_seconds=plan.experiment.stall_seconds,
        transform=to_device,
    )


def _add_policy(program: Program, plan: Plan) -> Callable[[], PolicyClient]:
    """Returns what gives an executor its policy, after adding the inference node if there is one."""
    settings, weights = plan.experiment, _weights(program, plan)
    if settings.inference == "local":
        return functools.partial(LocalPolicy, plan.system, weights)
    splits = plan.num_splits * (settings.num_executors or 1)
    inference = program.add("inference", Inference, plan.system, weights, splits)
    program.configure("inference", restart="node", **resources.inference_options(plan))
    return functools.partial(CentralPolicy, inference)


def _add_workers(
    program: Program, plan: Plan, make_policy: Callable[[], PolicyClient], first_arrays: Arrays
) -> None:
    settings = plan.experiment
    services = {name: program.handle(name) for name in program.nodes}

    def add(name: str, node: Any, /, *args: Any, **given: Any) -> None:
        """The fields that are not given are the services and the settings of the same names."""
        known = vars(settings) | services | {"limits": plan.limits, **given}
        fields = dataclasses.fields(node)[len(args) :]
        program.add(name, node, *args, **{field.name: known[field.name] for field in fields})

    pool, specs = services.get("opponents"), plan.rollouts.learners
    shards = {team: [services[name] for name in _replay_names(plan, team)] for team in specs}
    trainers = [_of_team("trainer", team) for team in specs]
    for name, (team, system) in zip(trainers, members_of(plan.system).items(), strict=True):
        others = [name for other in specs if other != team for name in _replay_names(plan, other)]
        sets_the_pace = team == getattr(plan.system, "pacemaker", "")
        add(
            name,
            CompiledTrainer if plan.is_compiled_loop else Trainer,
            system,
            specs[team],
            services={node: handle for node, handle in services.items() if node not in others},
            replay=shards[team],
            team=team,
            pool=pool,
            warm_start=under(first_arrays, team),
            num_envs=settings.envs_per_executor,
            num_devices=settings.trainer_devices,
            log_interval=settings.log_interval or default_log_interval(system),
            eval_interval=settings.eval_interval if sets_the_pace else None,
        )
    rivals = plan.rivals and plan.rivals._replace(
        snapshots=functools.partial(labelled_snapshots, pool)
    )
    how = {"episodes": settings.eval_episodes, "max_episode_steps": settings.eval_episode_steps}
    add(
        "evaluator", Evaluator, plan.system, plan.rollouts, rivals=rivals or plan.eval_rivals, **how
    )
    executors = [f"executor/{index}" for index in range(settings.num_executors or 0)]
    for index, name in enumerate(executors):
        add(
            name,
            ScanningExecutor if plan.rollouts.environment.is_compiled else Executor,
            _with_opponents(program, plan) if plan.rivals else plan.rollouts,
            index=index,
            system=plan.system,
            make_policy=make_policy,
            replay=shards,
            num_envs=settings.envs_per_executor,
            num_splits=plan.num_splits,
            log_interval=settings.executor_log_interval,
        )
    for name in (*executors, "evaluator"):
        program.configure(name, restart="node", placement="spread", threads=1)
    # The final weights carry the final counts, and the evaluator scores them.
    program.configure("evaluator", stop_after=trainers)
    for name in trainers:
        program.configure(name, restart="program", **resources.trainer_options(plan))
        # An update is never cut short: it holds the work.
        program.configure(name, stop_after=executors, stop_seconds=settings.stall_seconds)


def _with_opponents(program: Program, plan: Plan) -> RolloutSpec:
    """The executors' spec, whose environments draw opponents through the pool's handle."""
    assert plan.rivals is not None
    environment = plan.rollouts.environment
    shares = {each.label: each.share for each in parse_opponents(plan.experiment.opponents)}
    services = program.handle("opponents"), _weights(program, plan)
    matchmaker = functools.partial(
        TrainingMatchmaker, plan.system, environment.team, shares, plan.rivals.fixed, *services
    )
    wrap = functools.partial(with_training_opponents, matchmaker, environment.team, tuple(shares))
    return dataclasses.replace(plan.rollouts, environment=environment.with_contest(wrap=wrap))
