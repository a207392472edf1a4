"""What the executors, the trainer and the evaluator share, besides the system."""

import dataclasses
import zlib

import numpy as np

from mava_like.batch import Nest
from mava_like.envs.adapters.base import Adapter
from mava_like.graph import runtime
from mava_like.replay.table import TableSpec
from mava_like.rollout.layout import SequenceLayout
from mava_like.system import DataSpec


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

    def node_seed(self, *salt: float) -> int:
        """Returns a seed that no other node, restart or resumed launch of the run shares."""
        node = runtime.current()
        parts = [self.seed, zlib.crc32(node.name.encode()), node.incarnation, *map(int, salt)]
        return derive_seed(*parts)


def derive_seed(*parts: int) -> int:
    # 30 bits, because environments add their index and some take only 31.
    return int(np.random.SeedSequence(parts).generate_state(1)[0] >> 2)
