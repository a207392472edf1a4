"""Refuses, before anything starts, a run that could not work or would not fit."""

import collections
import itertools
import logging

import jax
import numpy as np

from mava_like.batch import Nest, TeamSpec
from mava_like.compute.compilation import caching_everything
from mava_like.compute.joint import members_of
from mava_like.compute.learner import named_arrays
from mava_like.envs import double_precision
from mava_like.envs.adapters.base import Adapter
from mava_like.envs.check import environment_warnings
from mava_like.envs.random_play import PROBE_COPIES, opposed_agents, random_steps
from mava_like.errors import EnvironmentFault, FatalError, UsageError
from mava_like.experiment.config import Experiment
from mava_like.experiment.sizes import at_fault, check_message, size_of
from mava_like.host import machine
from mava_like.policies.assembly import require_data_spec
from mava_like.replay.table import TABLE_KINDS
from mava_like.runs import arrays
from mava_like.system import System

_LOG = logging.getLogger(__name__)

_EXECUTOR_BYTES = 60 * 10**6  # The least that one takes.
_PROBE_SECONDS, _PROBE_STEPS = 1.0, 500
_ENOUGH_ALIKE = 400  # Steps in which all agents gained or all lost.


def check_data(system: System, experiment: Experiment) -> None:
    require_data_spec(system)
    data = system.data
    if data.batch_size % experiment.trainer_devices:
        raise UsageError(
            f"--trainer_devices={experiment.trainer_devices} does not divide the "
            f"{data.batch_size} sequences of a batch. Change --batch_size."
        )
    if TABLE_KINDS[data.kind].spans_episodes and data.burn_in:
        raise UsageError("--system: a queue's rollouts have no burn-in.")
    if not 1 <= data.stride <= data.length:
        raise UsageError(
            f"A stride of {data.stride} would skip steps of sequences of {data.length}."
        )


def check_placement(experiment: Experiment, environment: Adapter) -> None:
    """Refuses a place for the environments or the policy in which they cannot run."""
    if experiment.num_executors == 0 and not environment.is_traceable:
        raise UsageError(
            "--num_executors=0 compiles the environment into the trainer, so it needs one that is "
            f"written in JAX. This one is {environment.api}: give it at least one executor."
        )
    if experiment.num_executors == 0 and environment.contest:
        raise UsageError(
            "--num_executors=0 cannot seat --teams or --opponents, whose players act between an "
            "executor's steps. Leave the flag out."
        )
    if environment.is_compiled and experiment.inference == "central":
        raise UsageError(
            "--inference=central cannot serve an environment in JAX, which is compiled with its policy."
        )
    envs, devices = experiment.envs_per_executor or 1, experiment.trainer_devices
    if experiment.num_executors == 0 and envs % devices:
        raise UsageError(f"--trainer_devices={devices} does not divide --envs_per_executor={envs}.")


def check_environment(environment: Adapter, system: System) -> None:
    """Looks for the faults that would raise no error while training."""
    if environment.is_traceable and double_precision.is_on():
        raise UsageError(
            "--env: jax_enable_x64 is on for the whole process, but a run's networks have 32 bits. "
            "Turn it on inside the function that makes the environment, which then steps with 64."
        )
    try:
        with caching_everything():
            warnings = environment_warnings(environment, _PROBE_SECONDS)
        for warning in warnings:
            _LOG.warning("%s", warning)
        # An info's value may be no number, and a scripted team's action may be no action.
        if environment.info_keys or (environment.contest and environment.contest.wrap):
            steps = random_steps(environment, 1, _PROBE_SECONDS / 2)
            collections.deque(itertools.islice(steps, _PROBE_STEPS), 0)
        for member in members_of(system).values():
            has_opponents = environment.scoring.opponents  # Then it learns only from its own side.
            if member.data.team_reward and len(member.spec.agents) > 1 and not has_opponents:
                _check_team_reward(environment, member.spec)
    except EnvironmentFault as fault:
        raise UsageError(f"--env: {fault}") from None
    except (FatalError, UsageError) as error:
        raise UsageError(str(error)) from None
    except Exception as error:  # The run meets it too, and then reports it with its node.
        _LOG.debug("Random play failed: %r", error)


def _check_team_reward(environment: Adapter, spec: TeamSpec) -> None:
    if spec.zero_sum and spec.agents == environment.team.spec.agents:
        raise UsageError(
            "--system: it trains on the team's mean reward, which is the same whoever wins this "
            "zero-sum game. With madqn or ppo, or with --teams, each side learns from its own."
        )
    rewards, alike = [], 0
    for step in random_steps(environment, PROBE_COPIES, 3 * _PROBE_SECONDS):
        rewards.append(
            joined := np.concatenate([step.reward[name] for name in spec.groups], axis=1)
        )
        alike += np.sum(np.all(joined > 0, axis=1) | np.all(joined < 0, axis=1))
        if alike > _ENOUGH_ALIKE or len(rewards) >= _PROBE_STEPS:
            break
    if pair := opposed_agents(spec, rewards):
        _LOG.warning(
            "The rewards of '%s' and '%s' are opposed, but this system trains on the team's mean "
            "reward. With madqn or ppo, each agent learns from its own.",
            *pair,
        )


def check_types(state: Nest, policy: Nest) -> None:
    leaves = *named_arrays(state).items(), *named_arrays(policy).items()
    for dtype, name in {leaf.dtype: name for name, leaf in leaves}.items():
        if not arrays.can_hold(dtype):
            is_key = jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)
            advice = "Keep its jax.random.key_data()." if is_key else "Use another type."
            raise UsageError(f"--system: a checkpoint cannot hold '{name}' as {dtype}. {advice}")


def check_weights(state: Nest, policy: Nest, system: System) -> None:
    """A checkpoint takes both in one message."""
    size = size_of((state, policy))
    check_message("The weights and the optimiser's state", size, at_fault(system, "hidden_sizes"))


def check_pool(policy: Nest, experiment: Experiment) -> None:
    size = experiment.pool_size * size_of(policy)
    check_message("The pool of past opponents", size, "--pool_size")


def check_executors(experiment: Experiment) -> None:
    fitting = machine.memory_bytes() // _EXECUTOR_BYTES
    are_processes_here = experiment.launcher != "inline" and not experiment.ray_address
    if are_processes_here and (experiment.num_executors or 1) > fitting:
        raise UsageError(
            f"--num_executors={experiment.num_executors}, but this machine's memory holds "
            f"{fitting} at most. Raise --envs_per_executor instead, or join a cluster."
        )


def check_shards(experiment: Experiment) -> None:
    shards, executors = experiment.replay_shards, experiment.num_executors or 0
    if shards > 1 and not executors:
        raise UsageError(
            f"--replay_shards={shards} needs executors, but with --num_executors=0 replay is on the "
            "trainer's device. Leave one of the two flags out."
        )
    if shards > max(envs := executors * (experiment.envs_per_executor or 1), 1):
        raise UsageError(
            f"--replay_shards={shards}, but each shard needs an environment of its own, and the run "
            f"has {envs}. Lower it, or raise --num_executors or --envs_per_executor."
        )
