"""What the executors, the trainer and the evaluator share, besides the systems."""

import dataclasses
import zlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mava_like.batch import Nest
from mava_like.envs.team import Team
from mava_like.graph import runtime
from mava_like.replay.array_ops import ArrayOps
from mava_like.replay.row_table import RowTable
from mava_like.replay.table import TABLE_KINDS, TableSpec
from mava_like.rollout.game import Game
from mava_like.rollout.layout import SequenceLayout
from mava_like.system import DataSpec

# Steps of all its environments that an executor collects for replay before it writes them.
_REPLAY_BLOCK_STEPS = 64


class Recorded(NamedTuple):
    """The size of a table of recorded episodes."""

    rows: int
    sequences: int


@dataclasses.dataclass(frozen=True)
class LearnerSpec:
    """One learner's agents, and the shape of the experience that its system wants from them."""

    team: Team
    data: DataSpec
    table: TableSpec
    layout: SequenceLayout
    seed: int
    dataset: Recorded | None = None  # If it takes the place of replay.
    demonstrations: Recorded | None = None

    def table_for(self, size: Recorded, ops: ArrayOps) -> RowTable:
        """Returns an empty table, in which no row is ever overwritten."""
        rows = dataclasses.replace(self.table.rows, streams=1, stacks=())
        return RowTable.empty(rows, size.sequences, ops, lane_size=size.rows + 1)

    @property
    def recorded_bytes(self) -> int:
        rows = sum(each.rows for each in (self.dataset, self.demonstrations) if each)
        return rows * (sum(x.nbytes for x in self.table.rows.columns) + 14)

    @property
    def replayed(self) -> int:
        """The sequences of each batch that come from the table. The others are demonstrations."""
        return self.table.sample_size // self.data.updates_per_call

    @property
    def is_in_lockstep(self) -> bool:
        """Whether every stream gets exactly one row at each step."""
        return not self.team.spec.turn_based

    @property
    def streams_per_env(self) -> int:
        team = self.team.spec
        return len(team.agents) if team.turn_based else 1


@dataclasses.dataclass(frozen=True)
class RunSpec:
    """A game, and those who learn from it."""

    game: Game
    learners: Mapping[str, LearnerSpec]  # Sorted by name.
    carry: Mapping[str, Nest]  # Zeros like each one's recurrent state, for one environment.
    seed: int

    @property
    def pacesetter(self) -> str:
        return find_pacesetter({name: each.data for name, each in self.learners.items()})

    @property
    def pace(self) -> DataSpec:
        return self.learners[self.pacesetter].data

    @property
    def uses_state(self) -> bool:
        return any(each.data.uses_state for each in self.learners.values())


def find_pacesetter(wishes: Mapping[str, DataSpec]) -> str:
    """Returns the learner that sets the length of a block, which may not exceed anyone's rollout."""
    on_policy = [name for name, data in wishes.items() if TABLE_KINDS[data.kind].on_policy]
    return min(on_policy, key=lambda name: wishes[name].length, default=min(wishes))


def block_length(data: DataSpec, num_envs: int, is_short: bool = False) -> int:
    """The steps that each environment takes between two writes to the tables."""
    if TABLE_KINDS[data.kind].on_policy:
        return max(data.length // 4, 1) if is_short else data.length
    return -(-_REPLAY_BLOCK_STEPS // num_envs)


def node_seed(seed: int, *salt: float) -> int:
    """Returns a seed that no other node, restart or resumed launch of the run shares."""
    node = runtime.current()
    return derive_seed(seed, zlib.crc32(node.name.encode()), node.incarnation, *map(int, salt))


def derive_seed(*parts: int) -> int:
    # 30 bits, because environments add their index and some take only 31.
    return int(np.random.SeedSequence(parts).generate_state(1)[0] >> 2)
