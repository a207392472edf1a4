"""From an experiment to the training graph. This is the only place that wires nodes."""

from mava_like.config import Experiment
from mava_like.console import show_log_messages
from mava_like.graph.program import Program
from mava_like.graph.status import LaunchResult
from mava_like.launchers import launch
from mava_like.nodes.checkpointer import Checkpointer
from mava_like.nodes.counter import COUNT_NAMES, Counter
from mava_like.nodes.evaluator import Evaluator
from mava_like.nodes.executor import Executor
from mava_like.nodes.metrics import Metrics
from mava_like.nodes.setup import derive_seed
from mava_like.nodes.trainer import Trainer
from mava_like.nodes.variables import VariableSource
from mava_like.plan import Plan, make_plan, name_of
from mava_like.replay.service import Replay
from mava_like.resume import counts_to_resume_from
from mava_like.runs.folder import RunFolder
from mava_like.runs.progress import Progress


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
    _add_workers(program, plan)
    opening = _opening_lines(program, plan, counts)
    program.observers += [
        RunFolder(plan.run_dir, plan.saved_settings(), dict.fromkeys(COUNT_NAMES, 0) | counts),
        Progress(plan.run_dir, opening, settings.max_steps, settings.max_seconds),
    ]
    return program


def _limits(settings: Experiment) -> dict[str, float]:
    return settings.limits | ({"executor_steps": settings.max_steps} if settings.max_steps else {})


def _add_services(program: Program, plan: Plan, trainer_steps: int) -> None:
    settings = plan.experiment
    counter = program.add("counter", Counter, _limits(settings))
    metrics = program.add("metrics", Metrics, plan.run_dir, settings.sinks)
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
        program.configure(name, restart="program", threads=1)


def _add_workers(program: Program, plan: Plan) -> None:
    settings = plan.experiment
    shared = {name: program.handle(name) for name in ("variable_source", "counter", "metrics")}
    replay, checkpointer = program.handle("replay"), program.handle("checkpointer")
    program.add(
        "trainer",
        Trainer,
        plan.setup,
        **shared,
        replay=replay,
        checkpointer=checkpointer,
        num_devices=settings.trainer_devices,
        on_cpu=settings.trainer_device == "cpu",
        log_interval=settings.log_interval,
        eval_interval=settings.eval_interval,
        checkpoint_seconds=settings.checkpoint_seconds,
        limits=_limits(settings),
    )
    program.add(
        "evaluator",
        Evaluator,
        plan.setup,
        **shared,
        checkpointer=checkpointer,
        episodes=settings.eval_episodes,
        by_interval=settings.eval_interval is not None,
        stop_at_return=settings.stop_at_return,
    )
    executors = [f"executor/{index}" for index in range(settings.num_executors or 1)]
    for index, name in enumerate(executors):
        program.add(
            name,
            Executor,
            plan.setup,
            **shared,
            replay=replay,
            index=index,
            num_executors=len(executors),
            num_envs=settings.envs_per_executor,
            update_period=settings.variable_update_period,
            log_interval=settings.executor_log_interval,
            stall_seconds=settings.stall_seconds,
            limits=_limits(settings),
        )
    for name in (*executors, "evaluator"):
        program.configure(name, restart="node", placement="spread", threads=1)
    # The final weights carry the final counts, and the evaluator scores them.
    program.configure("evaluator", stop_after=["trainer"])
    program.configure(
        "trainer",
        restart="program",
        device=settings.trainer_device,
        num_devices=settings.trainer_devices,
        stop_after=executors,
        stop_seconds=settings.stall_seconds,  # An update is never cut short: it holds the work.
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
