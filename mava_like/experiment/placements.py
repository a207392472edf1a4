"""The two places in which environments are stepped: the trainer's compiled loop, and executors."""

import functools
import math
from collections.abc import Callable
from typing import Any

from mava_like.compute.acting import JointPolicy
from mava_like.compute.compilation import to_device
from mava_like.errors import UsageError
from mava_like.experiment import resources
from mava_like.experiment.config import Experiment
from mava_like.experiment.plan import Placement, Plan
from mava_like.experiment.tables import Feeding
from mava_like.graph.program import Program
from mava_like.host import machine
from mava_like.launchers import IN_ONE_THREAD
from mava_like.nodes.compiled_trainer import CompiledTrainer
from mava_like.nodes.executor import CentralPolicy, Executor, PolicyClient
from mava_like.nodes.inference import Inference, LocalPolicy
from mava_like.nodes.matchmaking import Matchmaker
from mava_like.nodes.offline_trainer import OfflineTrainer
from mava_like.nodes.scanning_executor import ScanningExecutor
from mava_like.nodes.trainer import Trainer
from mava_like.nodes.training_node import Training
from mava_like.nodes.variables import VariableClient
from mava_like.replay.shards import Route
from mava_like.replay.table import TABLE_KINDS
from mava_like.rollout.game import LATEST, Game
from mava_like.rollout.query import LONE
from mava_like.rollout.spec import block_length, find_pacesetter

_EXECUTOR_BYTES = 60 * 10**6  # The least that one takes.


def choose_placement(
    request: Experiment, policy: JointPolicy, game: Game, launcher: str
) -> Placement:
    wishes = {name: system.data for name, system in policy.systems.items()}
    pace, cores = wishes[find_pacesetter(wishes)], machine.cores()
    on_policy = [data for data in wishes.values() if TABLE_KINDS[data.kind].on_policy]
    # On-policy, the trainer and the executors take turns. With replay, the trainer needs a core.
    suited = min(cores, 8) if on_policy else min(max(cores - 2, 1), 2)
    executors, is_central = request.num_executors, request.inference == "central"
    if request.dataset:
        return Offline(Feeding(0, request.trainer_devices, 1, 1, False, bool(request.ray_address)))
    if executors is None:
        is_one_loop = game.is_traceable and request.replay_shards == 1 and not is_central
        executors = 0 if is_one_loop else 1 if launcher in IN_ONE_THREAD else suited
    # More environments than an on-policy learner wants would leave its data stale.
    wanted = min(data.num_envs for data in on_policy or wishes.values())
    envs = request.envs_per_executor or math.ceil(wanted / max(executors, 1))
    if not executors and not request.envs_per_executor:
        envs += -envs % request.trainer_devices
    if is_central and envs > 1:
        envs += envs % 2  # Its two halves have one shape, so that they can join any batch.
    length = block_length(pace, envs, not executors and game.environment.team.spec.turn_based)
    where = request.replay_shards, launcher == "launchpad", bool(request.ray_address)
    placement = (Executors if executors else Compiled)(Feeding(executors, envs, length, *where))
    placement.check(request, game, launcher)
    return placement


class Compiled(Placement):
    """One trainer holds every learner, and steps the environments inside its compiled call."""

    is_compiled = True

    def check(self, request: Experiment, game: Game, launcher: str) -> None:
        envs, devices = self.feeding.envs_per_executor, request.trainer_devices
        if not game.environment.is_traceable:
            raise UsageError(
                "--num_executors=0 compiles the environment into the trainer, so it needs one that is "
                f"written in JAX. This one is {game.environment.api}: give it at least one executor."
            )
        if not game.is_traceable:
            raise UsageError(
                "--num_executors=0 cannot compile a player that is a script in Python. Leave the flag "
                "out, or let a saved policy or `random` play."
            )
        if request.inference == "central":
            raise UsageError("--inference=central needs executors, and --num_executors is 0.")
        if envs % devices:
            raise UsageError(
                f"--trainer_devices={devices} does not divide --envs_per_executor={envs}."
            )
        if request.replay_shards > 1:
            raise UsageError(
                f"--replay_shards={request.replay_shards} needs executors, but with --num_executors=0 "
                "replay is on the trainer's device. Leave one of the two flags out."
            )

    def replay_nodes(self, learner: str) -> list[str]:
        return []

    def trainer(self, plan: Plan) -> tuple[type, dict[str, Any]]:
        """Returns the trainer's class, and the arguments that only it takes."""
        return CompiledTrainer, {}

    def add_workers(self, program: Program, plan: Plan, training: Training) -> list[str]:
        trainer, arguments = self.trainer(plan)
        program.add(
            "trainer",
            trainer,
            plan.policy.systems,
            training,
            services={name: program.handle(name) for name in program.nodes},
            num_envs=self.feeding.envs_per_executor,
            block_length=self.feeding.block_length,
            executor_log_interval=plan.experiment.executor_log_interval,
            checkpoint_replay=plan.experiment.checkpoint_replay,
            pauses=bool(plan.pause_at),
            **arguments,
        )
        return ["trainer"]


class Offline(Compiled):
    """The same with a dataset in the place of the environments, which may then be of any kind."""

    def check(self, request: Experiment, game: Game, launcher: str) -> None:
        """`recorded_data.check_flags` has done so, before the slow work."""

    def trainer(self, plan: Plan) -> tuple[type, dict[str, Any]]:
        return OfflineTrainer, {"datasets": plan.recorded["dataset"]}


class Executors(Placement):
    """Executors play for all learners. Each learner has its own trainer and its own replay."""

    is_compiled = False

    def check(self, request: Experiment, game: Game, launcher: str) -> None:
        count, shards = self.feeding.num_executors, self.feeding.shards
        fitting = machine.memory_bytes() // _EXECUTOR_BYTES
        if launcher not in IN_ONE_THREAD and not request.ray_address and count > fitting:
            raise UsageError(
                f"--num_executors={count}, but this machine's memory holds "
                f"{fitting} at most. Raise --envs_per_executor instead, or join a cluster."
            )
        if shards > (envs := count * self.feeding.envs_per_executor):
            raise UsageError(
                f"--replay_shards={shards}, but each shard needs an environment of its own, and the "
                f"run has {envs}. Lower it, or raise --num_executors or --envs_per_executor."
            )

    def replay_nodes(self, learner: str) -> list[str]:
        name, shards = _node_of("replay", learner), self.feeding.shards
        return [name] if shards == 1 else [f"{name}/{index}" for index in range(shards)]

    def add_workers(self, program: Program, plan: Plan, training: Training) -> list[str]:
        settings, game, policy = plan.experiment, plan.spec.game, plan.policy
        weights = functools.partial(
            VariableClient,
            training.variable_source,
            update_period=settings.variable_update_period,
            give_up_seconds=settings.stall_seconds,
            transform=to_device,
        )
        make_policy: Callable[[], PolicyClient] = functools.partial(LocalPolicy, policy, weights)
        count, envs, splits = self.feeding.num_executors, self.feeding.envs_per_executor, 1
        is_scanned = game.is_traceable and settings.inference == "local"
        if settings.inference == "central":
            splits = min(envs, 2)  # The parts of an executor's environments that take turns.
            inference = program.add("inference", Inference, policy, weights, splits * count)
            program.configure("inference", restart="node", **resources.inference_options(plan))
            make_policy = functools.partial(CentralPolicy, inference)
        make_matchmaker = None
        if training.pool and (game.pool_size or LATEST in game.players):
            make_matchmaker = functools.partial(Matchmaker, training.pool, game, policy, weights)
        shards = {n: list(map(program.handle, self.replay_nodes(n))) for n in policy.systems}
        trainers, services = [_node_of("trainer", name) for name in shards], list(program.nodes)
        for node, (name, system) in zip(trainers, policy.systems.items(), strict=True):
            others = [x for other in shards if other != name for x in self.replay_nodes(other)]
            own = {each: program.handle(each) for each in services if each not in others}
            program.add(node, Trainer, {name: system}, training, own, shards[name])
        executors = [f"executor/{index}" for index in range(count)]
        for index, node in enumerate(executors):
            program.add(
                node,
                ScanningExecutor if is_scanned else Executor,
                plan.spec,
                counter=training.counter,
                metrics=training.metrics,
                routes={name: Route.of(x, index, count, envs) for name, x in shards.items()},
                make_policy=make_policy,
                make_matchmaker=make_matchmaker,
                index=index,
                num_executors=count,
                num_envs=envs,
                num_splits=splits,
                log_interval=settings.executor_log_interval,
                limits=plan.limits,
            )
            program.configure(node, restart="node", placement="spread", threads=1)
        for node in trainers:
            program.configure(node, stop_after=executors)
        return trainers


def _node_of(role: str, learner: str) -> str:
    return role if learner == LONE else f"{role}/{learner}"
