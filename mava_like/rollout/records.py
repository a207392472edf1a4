"""The fields of episodes in a record, checked before they are written or ranked."""

from typing import Any

import numpy as np

from mava_like.envs.episodes import ScoreSums, Scoring
from mava_like.errors import EnvironmentFault, listing

# Compiled loops add up in 32 bits, and TensorBoard stores them. The host keeps to the same limit.
_LARGEST = float(np.finfo(np.float32).max)


def checked_record(scoring: Scoring, sums: ScoreSums) -> dict[str, Any]:
    """Each reward was finite, but their sums can still overflow."""
    record = scoring.record(sums)
    broken = [name for name, value in record.items() if not abs(value) <= _LARGEST]
    # Infinities of both signs add up to NaN, and the sums leave out an episode whose return is NaN.
    if sums.counts[0] < sums.episodes and scoring.fields[0] not in broken:
        broken.insert(0, scoring.fields[0])
    if broken:
        raise EnvironmentFault(
            f"The episodes' {listing(broken)} became NaN or infinite: the environment's rewards or "
            f"infos add up to more than {_LARGEST:.1e}, the largest 32-bit number. Scale them down."
        )
    return record
