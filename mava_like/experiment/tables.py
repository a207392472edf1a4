"""Plans a learner's table, and refuses one that would not fit."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax

from mava_like.compute.device_tables import make_table
from mava_like.envs.stacks import FrameStack
from mava_like.errors import UsageError
from mava_like.experiment.sizes import at_fault, check_message, size_of
from mava_like.host import machine
from mava_like.replay.rows import RowSpec
from mava_like.replay.shards import shard_of
from mava_like.replay.table import TABLE_KINDS, TableSpec
from mava_like.rollout.layout import SequenceLayout
from mava_like.rollout.spec import LearnerSpec
from mava_like.system import DataSpec, System

# Bookkeeping for one item, besides its own bytes. `benchmarks/replay_memory.py` measures Reverb's.
_REVERB_ITEM_BYTES, _PRIORITY_BYTES = 900, 40


class Feeding(NamedTuple):
    """How rows reach the tables, and where those are."""

    num_executors: int  # 0 in the compiled loop.
    envs_per_executor: int
    block_length: int  # The steps that each environment takes between two writes.
    shards: int
    in_reverb: bool
    on_cluster: bool


def plan_table(
    system: System,
    layout: SequenceLayout,
    feeding: Feeding,
    find_stacks: Callable[[], tuple[FrameStack, ...]],
) -> TableSpec:
    data = system.data
    kind, sample_size = TABLE_KINDS[data.kind], data.batch_size * data.updates_per_call
    check_message("A batch", sample_size * layout.item_bytes, at_fault(system, "batch_size"))
    is_many = feeding.envs_per_executor > data.num_envs
    flag = "--envs_per_executor" if is_many else at_fault(system, "envs_per_executor")
    check_message("An executor's block", feeding.envs_per_executor * layout.item_bytes, flag)
    if kind.on_policy:
        # Every executor may begin one more block just before the batch is complete.
        in_flight = max(feeding.num_executors, 1) * feeding.envs_per_executor
        ahead = _samples_ahead(data, math.ceil(in_flight / data.batch_size))
        capacity = (1 + ahead) * sample_size + 2 * in_flight
        rows = _plan_rows(system, layout, feeding)
        return TableSpec(kind, rows, capacity, sample_size, samples_ahead=ahead)
    recorded = [*system.spec.groups, *[None] * data.uses_state]
    stacks = tuple(stack for stack in find_stacks() if stack.group in recorded)
    rows = _plan_rows(system, layout, feeding, stacks)
    sizes = data.capacity, sample_size, data.min_size, data.samples_per_insert
    return TableSpec(kind, rows, *sizes, data.priority_exponent)


def replay_bytes(spec: LearnerSpec, feeding: Feeding, system: System, taken: int = 0) -> int:
    """Returns the memory that a full replay takes, if the machine has it besides what is `taken`."""
    table, shards = spec.table, feeding.shards
    overhead = _REVERB_ITEM_BYTES * feeding.in_reverb
    overhead += _PRIORITY_BYTES * table.kind.prioritized
    shard = shard_of(table, shards)
    needed = shards * shard.capacity * (shard.held_item_bytes + overhead)
    if feeding.num_executors == 0:
        needed = size_of(
            jax.eval_shape(make_table(spec, feeding.envs_per_executor, feeding.block_length).empty)
        )
    # On a cluster, each shard may be on a machine of its own.
    here = (taken + needed) / (shards if feeding.on_cluster else 1)
    if here > (memory := machine.memory_bytes()):
        flag = at_fault(system, "batch_size" if table.kind.on_policy else "replay_size")
        raise UsageError(
            f"Replay would take {here / 1e9:,.1f} GB, but this machine has "
            f"{memory / 1e9:,.1f} GB. Lower {flag}."
        )
    return needed


def _plan_rows(
    system: System, layout: SequenceLayout, feeding: Feeding, stacks: tuple[FrameStack, ...] = ()
) -> RowSpec:
    data, team = system.data, system.spec
    spans_episodes = TABLE_KINDS[data.kind].spans_episodes
    envs = max(feeding.num_executors, 1) * feeding.envs_per_executor
    return RowSpec(
        layout.padding(),
        layout.record.blank(),
        layout.carry.blank(),
        data.length,
        stride=data.length if spans_episodes else data.stride,
        burn_in=data.burn_in,
        spans_episodes=spans_episodes,
        streams=envs * (len(team.agents) if team.turn_based else 1),
        block_rows=2 * feeding.block_length,  # A step can also bring its episode's last row.
        time_limit=team.time_limit,
        stacks=layout.placed(stacks),
        names=layout.names,
    )


def _samples_ahead(data: DataSpec, batches_in_flight: int) -> int:
    """One sample ahead keeps both sides busy. More would only make the data older."""
    if data.max_policy_lag and batches_in_flight > data.max_policy_lag:
        raise UsageError(
            f"The environments' rollouts fill {batches_in_flight} batches at a time, so many would "
            f"be older than --max_policy_lag={data.max_policy_lag}. Raise that or --batch_size, "
            "or lower --envs_per_executor."
        )
    return int(data.max_policy_lag > 0)
