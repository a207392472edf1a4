"""What the executors, the trainer and the evaluator share, besides the system."""

import dataclasses
import zlib

import numpy as np

from mava_like.batch import Nest
from mava_like.envs.adapters.base import Adapter
from mava_like.envs.stacks import FrameStack
from mava_like.envs.team import Team
from mava_like.graph import runtime
from mava_like.replay.table import TABLE_KINDS, TableSpec
from mava_like.rollout.layout import SequenceLayout
from mava_like.rollout.writer import Writer
from mava_like.system import DataSpec

# Steps of all its environments that an executor collects for replay before it writes them.
_REPLAY_BLOCK_STEPS = 64


@dataclasses.dataclass(frozen=True)
class RolloutSpec:
    """An environment, and the shape of the experience that a system wants from it."""

    environment: Adapter
    eval_environment: Adapter
    data: DataSpec
    table: TableSpec
    layout: SequenceLayout
    carry: Nest  # Zeros like the recurrent state of a batch of one environment.
    seed: int
    max_steps: int | None = None  # Where schedules end, unless they say otherwise.
    # Each learning team's own. Then `data`, `table` and `layout` are those of the one that sets the pace.
    teams: "dict[str, RolloutSpec]" = dataclasses.field(default_factory=dict)
    stacks: tuple[FrameStack, ...] = ()  # Those whose frames the items of `table` share.

    @property
    def team(self) -> Team:
        return self.environment.team

    @property
    def is_in_lockstep(self) -> bool:
        """Whether every stream gets exactly one row at each step."""
        return not self.team.spec.turn_based

    @property
    def streams_per_env(self) -> int:
        team = self.team.spec
        return len(team.agents) if team.turn_based else 1

    @property
    def learners(self) -> "dict[str, RolloutSpec]":
        return self.teams or {"": self}

    def block_length(self, num_envs: int) -> int:
        return block_length(self.data, num_envs)

    def make_writer(self, num_streams: int) -> Writer:
        return Writer(self, num_streams)

    def node_seed(self, *salt: float) -> int:
        """Returns a seed that no other node, restart or resumed launch of the run shares."""
        node = runtime.current()
        parts = [self.seed, zlib.crc32(node.name.encode()), node.incarnation, *map(int, salt)]
        return derive_seed(*parts)


def block_length(data: DataSpec, num_envs: int, is_short: bool = False) -> int:
    """The steps that each environment takes between two writes to the tables."""
    if TABLE_KINDS[data.kind].on_policy:
        return max(data.length // 4, 1) if is_short else data.length
    return -(-_REPLAY_BLOCK_STEPS // num_envs)


def derive_seed(*parts: int) -> int:
    # 30 bits, because environments add their index and some take only 31.
    return int(np.random.SeedSequence(parts).generate_state(1)[0] >> 2)
