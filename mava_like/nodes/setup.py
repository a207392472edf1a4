"""What the executors, the trainer and the evaluator have in common, besides the system."""

import dataclasses
import zlib

import numpy as np

from mava_like.batch import Nest
from mava_like.envs.source import EnvSource
from mava_like.graph import context
from mava_like.replay.layout import SequenceLayout
from mava_like.system import DataSpec


@dataclasses.dataclass(frozen=True)
class Setup:
    """An environment, and the shape of the experience that a system wants from it."""

    source: EnvSource
    data: DataSpec
    layout: SequenceLayout
    carry: Nest  # Zeros like the recurrent state of a batch of one environment.
    seed: int

    def node_seed(self, *salt: float) -> int:
        """Returns a seed that no other node, restart or resumed launch of the run shares."""
        node = context.current()
        parts = [self.seed, zlib.crc32(node.name.encode()), node.incarnation, *map(int, salt)]
        return derive_seed(*parts)


def derive_seed(*parts: int) -> int:
    # 30 bits, because environments add their index and some take only 31.
    return int(np.random.SeedSequence(parts).generate_state(1)[0] >> 2)
