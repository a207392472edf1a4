"""From an experiment to the training graph. The placement adds the trainers and what feeds them."""

import dataclasses
import math
from pathlib import Path
from typing import Any

from mava_like.experiment import resources
from mava_like.experiment.advice import advice_by_node
from mava_like.experiment.config import Experiment
from mava_like.experiment.plan import Plan
from mava_like.experiment.planning import default_log_interval, make_plan
from mava_like.experiment.resume import find_start
from mava_like.experiment.warm_start import warm_start
from mava_like.graph.program import ByLauncher, Program
from mava_like.graph.status import LaunchResult
from mava_like.host import references
from mava_like.host.console import show_log_messages
from mava_like.launchers import launch
from mava_like.nodes.checkpointer import Checkpointer
from mava_like.nodes.counter import COUNT_NAMES, Counter
from mava_like.nodes.evaluator import Evaluator
from mava_like.nodes.metrics import Metrics
from mava_like.nodes.saved_replay import SavedReplay
from mava_like.nodes.training_node import Training
from mava_like.nodes.variables import VariableSource
from mava_like.replay.service import Replay, array_store, reverb_store
from mava_like.replay.shards import Shard, shard_of
from mava_like.rollout.spec import derive_seed
from mava_like.runs.arrays import Arrays
from mava_like.runs.bottleneck import Bottleneck
from mava_like.runs.events import RunStarted
from mava_like.runs.folder import RunFolder
from mava_like.runs.past_policies import PastPolicies
from mava_like.runs.progress import Progress, show_already_finished
from mava_like.runs.sinks import find_sink
from mava_like.runs.sources import as_text
from mava_like.schedules import steps_of

_OFFLINE_EVALUATIONS = 10


def train(experiment: Experiment) -> LaunchResult:
    """Builds the training graph and runs it to its end."""
    program = build_program(experiment)
    return dataclasses.replace(launch(program), run_dir=Path(program.log_dir or "").parent)


def build_program(experiment: Experiment) -> Program:
    """Returns the training graph, to be changed or launched. It starts and writes nothing."""
    show_log_messages()
    return wire(make_plan(experiment))


def wire(plan: Plan) -> Program:
    start = find_start(plan)
    settings, counts = plan.experiment, start.counts
    program = Program(
        f"{_who_plays(plan)} on {references.spell(settings.env)}",
        # `auto` stays open, since a node that the user adds may need a process of its own.
        launcher=plan.given.launcher if settings.launcher == "process" else settings.launcher,
        ray_address=settings.ray_address,
        max_seconds=settings.max_seconds,
        max_restarts=settings.max_restarts,
        stall_seconds=settings.stall_seconds,
        log_dir=plan.run_dir / "logs",
    )
    first_arrays = {} if counts else warm_start(plan)
    training = _add_services(program, plan, int(counts.get("trainer_steps", 0)), first_arrays)
    _add_workers(program, plan, training)
    for name in program.nodes:
        program.configure(name, takes_turns=plan.placement.is_compiled)
    tables = (spec.table for spec in plan.spec.learners.values())
    replays = [table.capacity for table in tables if not table.kind.on_policy]
    started = RunStarted(
        program.name,
        plan.placement.feeding.num_executors,
        plan.placement.feeding.envs_per_executor,
        (sum(replays), plan.replay_bytes) if replays and not settings.dataset else None,
        steps_of(counts) if counts else None,
        settings.last_step,
        settings.max_seconds,
        plan.ranking.field,
        _about_dataset(plan),
    )
    counts = dict.fromkeys(COUNT_NAMES, 0) | counts
    if start.finished:
        program.outcome = start.finished
        show_already_finished(plan.run_dir, started, start.finished)
    program.observers += [
        RunFolder(
            plan.run_dir,
            start.config,
            counts,
            start.best_starts_anew,
            plan.sources.values(),
            start.taken_from,
            is_a_stage=bool(plan.pause_at),
        ),
        Progress(plan.run_dir, started, Bottleneck(advice_by_node(plan))),
    ]
    return program


def _about_dataset(plan: Plan) -> str | None:
    for rows in plan.recorded["dataset"].values():
        held = "" if rows.windows == 1 else f", streamed in {rows.windows:,} parts"
        return f"{rows.dataset.num_steps:,} recorded steps in {rows.dataset.num_episodes:,} episodes{held}"
    return None


def _eval_interval(settings: Experiment) -> int | None:
    """With a dataset, the run has no steps of its own to weigh an evaluation's against."""
    usual = math.ceil(settings.planned_steps / _OFFLINE_EVALUATIONS) if settings.dataset else None
    return settings.eval_interval or usual


def _who_plays(plan: Plan) -> str:
    teams = plan.saved_settings()["teams"].items()
    each = (f"{name} ({as_text(team.get('system') or team['policy'])})" for name, team in teams)
    return ", ".join(each) or references.spell(plan.experiment.system)


def _add_replay(program: Program, plan: Plan, learner: str, trainer_steps: int) -> list[Any]:
    """Returns the handles of its shards."""
    spec, names = plan.spec.learners[learner], plan.placement.replay_nodes(learner)
    store: Any = ByLauncher(array_store, {"launchpad": reverb_store})
    if len(names) == 1:
        seed = derive_seed(spec.seed, 1, trainer_steps)
        return [program.add(names[0], Replay, spec.table, seed, store=store)]
    for index, name in enumerate(names):
        seed = derive_seed(spec.seed, 1, trainer_steps, index)
        program.add(name, Shard, shard_of(spec.table, len(names)), seed, store=store)
        program.configure(name, placement="spread")
    return list(map(program.handle, names))


def _add_services(
    program: Program, plan: Plan, trainer_steps: int, first_arrays: Arrays
) -> Training:
    settings = plan.experiment
    sinks = [find_sink(sink, plan.run_dir) for sink in settings.sinks]
    counter = program.add("counter", Counter, plan.limits)
    metrics = program.add("metrics", Metrics, plan.run_dir, sinks)
    specs, saved, pool = plan.spec.learners, [], None
    variable_source = program.add("variable_source", VariableSource, counter, list(specs))
    for name, spec in specs.items():
        shards = _add_replay(program, plan, name, trainer_steps)
        if shards and settings.checkpoint_replay and not spec.table.kind.reads_once:
            saved.append(SavedReplay(name, spec.table, shards))
    if plan.spec.game.opponents:
        pool = program.add("opponents", PastPolicies, settings.pool_size)
    checkpointer = program.add(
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
        best_by=plan.ranking.text,
    )
    # These hold state that the others rely on, so all go back to the last checkpoint together.
    for name in program.nodes:
        program.configure(name, restart="program", threads=1, env=resources.service_variables(plan))
    systems = plan.policy.systems.items()
    return Training(
        plan.spec,
        counter,
        metrics,
        variable_source,
        checkpointer,
        pool,
        num_devices=settings.trainer_devices,
        in_bfloat16=settings.precision == "bfloat16",
        log_intervals={n: settings.log_interval or default_log_interval(x) for n, x in systems},
        eval_interval=_eval_interval(settings),
        snapshot_interval=settings.snapshot_interval,
        checkpoint_seconds=settings.checkpoint_seconds,
        limits=plan.limits,
        warm_start=first_arrays,
        code=plan.code,
        demonstrations=plan.recorded["demonstrations"],
    )


def _add_workers(program: Program, plan: Plan, training: Training) -> None:
    settings, trainers = plan.experiment, plan.placement.add_workers(program, plan, training)
    for name in trainers:
        # An update is never cut short: it holds the work.
        program.configure(name, restart="program", stop_seconds=settings.stall_seconds)
        program.configure(name, **resources.trainer_options(plan, len(trainers)))
    program.add(
        "evaluator",
        Evaluator,
        plan.policy,
        plan.eval_game,
        settings.seed,
        counter=training.counter,
        metrics=training.metrics,
        variable_source=training.variable_source,
        checkpointer=training.checkpointer,
        episodes=settings.eval_episodes,
        max_episode_steps=settings.eval_episode_steps,
        eval_interval=_eval_interval(settings),
        stop_at_return=settings.stop_at_return,
        best_by=plan.ranking.text,
        is_greedy=settings.eval_mode == "greedy",
        pool=training.pool,
        code=plan.code,
        ends_the_run=not plan.pause_at,
        exploitability=plan.exploitability,
    )
    # The final weights carry the final counts, and the evaluator scores them.
    program.configure(
        "evaluator", restart="node", placement="spread", threads=1, stop_after=trainers
    )
