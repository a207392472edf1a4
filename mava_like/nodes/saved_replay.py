"""Moves one learner's replay between its tables and a checkpoint, a part at a time."""

import functools
import logging
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mava_like.graph import runtime
from mava_like.replay import saved
from mava_like.replay.service import Replay
from mava_like.replay.table import TableSpec
from mava_like.runs.checkpoints import Checkpoint
from mava_like.runs.replay_parts import DoesNotFit, part_name, read_parts

_LOG = logging.getLogger(__name__)


class SavedReplay(NamedTuple):
    """A learner's replay in replay nodes."""

    learner: str
    table: TableSpec
    shards: Sequence[Replay]

    def parts(self) -> Iterator[tuple[str, saved.Part]]:
        for index, shard in enumerate(self.shards):
            held = range(*shard.held_range())
            for number, part in enumerate(
                saved.in_parts(held, self.table.held_item_bytes, shard.export)
            ):
                runtime.current().heartbeat()
                yield part_name(self.learner, number, index if len(self.shards) > 1 else None), part

    def restore(self, checkpoint: Checkpoint) -> None:
        """Gives each shard an equal run of the saved sequences, however many shards saved them."""
        parts = functools.partial(fitting_parts, checkpoint, self.learner, self.table)
        count, done = len(self.shards), 0
        # One shard takes everything, so the parts need not be read an extra time to count them.
        total = sum(len(part["last"]) for part in parts()) if count > 1 else sys.maxsize
        for part in parts() if total else ():
            for index, shard in enumerate(self.shards):
                start, stop = (max(total * n // count - done, 0) for n in (index, index + 1))
                if len((share := saved.sliced(part, start, stop))["last"]):
                    shard.restore(share)
            done += len(part["last"])


def fitting_parts(checkpoint: Checkpoint, learner: str, table: TableSpec) -> Iterator[saved.Part]:
    """Yields the learner's saved parts, or warns if they were saved under other settings."""
    try:
        for part in read_parts(checkpoint, learner, table):
            runtime.current().heartbeat()
            yield part
    except DoesNotFit:
        _LOG.warning("The saved replay does not fit the new settings, so it is refilled.")
