"""From an experiment to the training graph. This is the only place that wires nodes."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mava_like.compute.compilation import to_device
from mava_like.experiment import resources
from mava_like.experiment.advice import advice_by_node
from mava_like.experiment.config import Experiment
from mava_like.experiment.plan import Plan, make_plan, name_of
from mava_like.experiment.resume import find_start
from mava_like.experiment.warm_start import warm_start
from mava_like.graph.program import ByLauncher, Program
from mava_like.graph.status import LaunchResult
from mava_like.host.console import show_log_messages
from mava_like.launchers import launch
from mava_like.nodes.checkpointer import Checkpointer
from mava_like.nodes.compiled_trainer import CompiledTrainer
from mava_like.nodes.counter import COUNT_NAMES, Counter
from mava_like.nodes.evaluator import Evaluator
from mava_like.nodes.executor import CentralPolicy, Executor, PolicyClient
from mava_like.nodes.inference import Inference, LocalPolicy
from mava_like.nodes.metrics import Metrics
from mava_like.nodes.scanning_executor import ScanningExecutor
from mava_like.nodes.trainer import Trainer
from mava_like.nodes.variables import VariableClient, VariableSource
from mava_like.replay.array_store import ArrayStore
from mava_like.replay.service import Replay, reverb_store
from mava_like.rollout.spec import derive_seed
from mava_like.runs.arrays import Arrays
from mava_like.runs.bottleneck import Bottleneck
from mava_like.runs.events import RunStarted
from mava_like.runs.folder import RunFolder
from mava_like.runs.progress import Progress, show_already_finished
from mava_like.runs.ranking import Ranking
from mava_like.runs.sinks import find_sink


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
        f"{name_of(settings.system)} on {name_of(settings.env)}",
        launcher=settings.launcher,
        ray_address=settings.ray_address,
        max_seconds=settings.max_seconds,
        max_restarts=settings.max_restarts,
        stall_seconds=settings.stall_seconds,
        log_dir=plan.run_dir / "logs",
    )
    _add_services(program, plan, int(counts.get("trainer_steps", 0)))
    _add_workers(program, plan, _add_policy(program, plan), {} if counts else warm_start(plan))
    started = RunStarted(
        program.name,
        settings.num_executors or 0,
        settings.envs_per_executor or 1,
        None if plan.table.kind.on_policy else (plan.table.capacity, plan.replay_bytes),
        counts.get("executor_steps"),
        settings.max_steps,
        settings.max_seconds,
        Ranking(settings.best_by).field,
    )
    counts = dict.fromkeys(COUNT_NAMES, 0) | counts
    if start.finished:
        program.outcome = start.finished
        show_already_finished(plan.run_dir, started, start.finished)
    program.observers += [
        RunFolder(plan.run_dir, start.config, counts, start.best_starts_anew),
        Progress(plan.run_dir, started, Bottleneck(advice_by_node(plan))),
    ]
    return program


def _add_services(program: Program, plan: Plan, trainer_steps: int) -> None:
    settings = plan.experiment
    sinks = [find_sink(sink, plan.run_dir) for sink in settings.sinks]
    counter = program.add("counter", Counter, plan.limits)
    metrics = program.add("metrics", Metrics, plan.run_dir, sinks)
    program.add("variable_source", VariableSource, counter)
    replay = None
    if not plan.is_compiled_loop:  # That has its replay on the trainer's device.
        seed = derive_seed(settings.seed, 1, trainer_steps)
        store = ByLauncher(ArrayStore, {"launchpad": reverb_store})
        replay = program.add("replay", Replay, plan.table, seed, store=store)
    program.add(
        "checkpointer",
        Checkpointer,
        plan.run_dir / "checkpoints",
        counter=counter,
        metrics=metrics,
        keep=settings.keep_checkpoints,
        replay=replay if settings.checkpoint_replay else None,
        item_bytes=plan.table.item_bytes,
        snapshot_interval=settings.snapshot_interval,
        best_by=settings.best_by,
    )
    # These hold state that the others rely on, so all go back to the last checkpoint together.
    for name in program.nodes:
        program.configure(
            name, restart="program", threads=1, env=resources.allocator_variables(plan)
        )


def _add_policy(program: Program, plan: Plan) -> Callable[[], PolicyClient]:
    """Returns what gives an executor its policy, after adding the inference node if there is one."""
    settings = plan.experiment
    weights = functools.partial(
        VariableClient,
        program.handle("variable_source"),
        update_period=settings.variable_update_period,
        give_up_seconds=settings.stall_seconds,
        transform=to_device,
    )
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

    both = plan.system, plan.rollouts
    own: dict[str, Any] = {"num_envs": settings.envs_per_executor, "warm_start": first_arrays}
    trainer = CompiledTrainer if plan.is_compiled_loop else Trainer
    add("trainer", trainer, *both, services=services, num_devices=settings.trainer_devices, **own)
    episodes, steps = settings.eval_episodes, settings.eval_episode_steps
    add("evaluator", Evaluator, *both, episodes=episodes, max_episode_steps=steps)
    executors = [f"executor/{index}" for index in range(settings.num_executors or 0)]
    executor = ScanningExecutor if plan.rollouts.environment.is_traceable else Executor
    own |= {"log_interval": settings.executor_log_interval, "num_splits": plan.num_splits}
    own |= {"system": plan.system, "make_policy": make_policy}
    for index, name in enumerate(executors):
        add(name, executor, plan.rollouts, index=index, **own)
    for name in (*executors, "evaluator"):
        program.configure(name, restart="node", placement="spread", threads=1)
    # The final weights carry the final counts, and the evaluator scores them.
    program.configure("evaluator", stop_after=["trainer"])
    program.configure("trainer", restart="program", **resources.trainer_options(plan))
    # An update is never cut short: it holds the work.
    program.configure("trainer", stop_after=executors, stop_seconds=settings.stall_seconds)
