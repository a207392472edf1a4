"""From an experiment to the training graph. This is the only place that wires nodes."""

import functools
from collections.abc import Callable
from typing import Any

from mava_like import budget
from mava_like.config import Experiment
from mava_like.console import show_log_messages
from mava_like.graph.program import Program
from mava_like.graph.status import LaunchResult
from mava_like.launchers import launch
from mava_like.nodes.checkpointer import Checkpointer
from mava_like.nodes.counter import COUNT_NAMES, Counter
from mava_like.nodes.evaluator import Evaluator
from mava_like.nodes.executor import CentralPolicy, Executor, PolicyClient
from mava_like.nodes.inference import Inference, LocalPolicy
from mava_like.nodes.metrics import Metrics
from mava_like.nodes.setup import derive_seed
from mava_like.nodes.trainer import Trainer
from mava_like.nodes.variables import VariableSource
from mava_like.plan import Plan, make_plan, name_of
from mava_like.remedies import remedies
from mava_like.replay.service import Replay
from mava_like.resume import counts_to_resume_from
from mava_like.runs.bottleneck import Bottleneck
from mava_like.runs.folder import RunFolder
from mava_like.runs.progress import Progress
from mava_like.runs.sinks import find_sink


def train(experiment: Experiment) -> LaunchResult:
    """Builds the training graph and runs it to its end."""
    return launch(build_program(experiment))


def build_program(experiment: Experiment) -> Program:
    """Returns the training graph, to be changed or launched. It starts and writes nothing."""
    show_log_messages()
    plan = make_plan(experiment)
    counts = counts_to_resume_from(plan)
    settings = plan.experiment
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
    _add_workers(program, plan, _add_policy(program, plan))
    opening = _opening_lines(program, plan, counts)
    program.observers += [
        RunFolder(
            plan.run_dir,
            plan.saved_settings(),
            dict.fromkeys(COUNT_NAMES, 0) | counts,
        ),
        Progress(
            plan.run_dir,
            opening,
            settings.max_steps,
            settings.max_seconds,
            Bottleneck(remedies(plan)),
        ),
    ]
    return program


def _limits(settings: Experiment) -> dict[str, float]:
    return settings.limits | ({"executor_steps": settings.max_steps} if settings.max_steps else {})


def _add_services(program: Program, plan: Plan, trainer_steps: int) -> None:
    settings = plan.experiment
    sinks = [find_sink(sink, plan.run_dir) for sink in settings.sinks]
    counter = program.add("counter", Counter, _limits(settings))
    metrics = program.add("metrics", Metrics, plan.run_dir, sinks)
    program.add("variable_source", VariableSource, counter)
    replay = program.add("replay", Replay, plan.table, derive_seed(settings.seed, 1, trainer_steps))
    program.add(
        "checkpointer",
        Checkpointer,
        plan.run_dir / "checkpoints",
        counter=counter,
        metrics=metrics,
        keep=settings.keep_checkpoints,
        replay=replay if settings.checkpoint_replay else None,
        item_bytes=plan.table.item_bytes,
    )
    # These hold state that the others rely on, so all go back to the last checkpoint together.
    for name in program.nodes:
        program.configure(name, restart="program", threads=1, env=budget.allocator_variables(plan))


def _add_policy(program: Program, plan: Plan) -> Callable[[], PolicyClient]:
    """Returns what gives an executor its policy, after adding the inference node if there is one."""
    settings = plan.experiment
    weights = program.handle("variable_source"), settings.variable_update_period
    arguments = plan.system, *weights, settings.stall_seconds
    if settings.inference == "local":
        return functools.partial(LocalPolicy, *arguments)
    lanes = plan.lanes_per_executor * (settings.num_executors or 1)
    inference = program.add("inference", Inference, *arguments, lanes)
    program.configure("inference", restart="node", **budget.inference_options(plan))
    return functools.partial(CentralPolicy, inference)


def _add_workers(program: Program, plan: Plan, make_policy: Callable[[], PolicyClient]) -> None:
    settings = plan.experiment
    services = {name: program.handle(name) for name in program.nodes}

    def handles(*names: str) -> dict[str, Any]:
        return {name: services[name] for name in ("counter", "metrics", *names)}

    program.add(
        "trainer",
        Trainer,
        plan.system,
        plan.setup,
        **handles("variable_source", "replay", "checkpointer"),
        services=services,
        num_devices=settings.trainer_devices,
        log_interval=settings.log_interval,
        eval_interval=settings.eval_interval,
        checkpoint_seconds=settings.checkpoint_seconds,
        limits=_limits(settings),
    )
    program.add(
        "evaluator",
        Evaluator,
        plan.system,
        plan.setup,
        **handles("variable_source", "checkpointer"),
        episodes=settings.eval_episodes,
        max_episode_steps=settings.eval_episode_steps,
        by_interval=settings.eval_interval is not None,
        stop_at_return=settings.stop_at_return,
    )
    executors = [f"executor/{index}" for index in range(settings.num_executors or 1)]
    for index, name in enumerate(executors):
        program.add(
            name,
            Executor,
            plan.setup,
            **handles("replay"),
            make_policy=make_policy,
            index=index,
            num_executors=len(executors),
            num_envs=settings.envs_per_executor,
            num_lanes=plan.lanes_per_executor,
            log_interval=settings.executor_log_interval,
            limits=_limits(settings),
        )
    for name in (*executors, "evaluator"):
        program.configure(name, restart="node", placement="spread", threads=1)
    # The final weights carry the final counts, and the evaluator scores them.
    program.configure("evaluator", stop_after=["trainer"])
    program.configure(
        "trainer",
        restart="program",
        stop_after=executors,
        stop_seconds=settings.stall_seconds,  # An update is never cut short: it holds the work.
        **budget.trainer_options(plan),
    )


def _opening_lines(program: Program, plan: Plan, counts: dict[str, float]) -> list[str]:
    settings, table = plan.experiment, plan.table
    lines = [
        f"Training {program.name}. Executors: {settings.num_executors}, "
        f"with {settings.envs_per_executor} environments each."
    ]
    if table.kind != "queue":
        lines.append(
            f"Replay holds {table.capacity:,} sequences in {plan.replay_bytes / 1e6:,.0f} MB."
        )
    if counts:
        lines.append(f"Resuming from the checkpoint at {counts['executor_steps']:,} steps.")
    return lines
