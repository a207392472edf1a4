"""Moves one learner's replay between its nodes and a checkpoint, a part at a time."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from mava_like.errors import UsageError
from mava_like.graph import runtime
from mava_like.nodes.interfaces import CheckpointerHandle, ReplayHandle
from mava_like.replay import saved
from mava_like.replay.table import TableSpec
from mava_like.runs.arrays import Arrays
from mava_like.runs.checkpoints import REPLAY, Checkpoint

_LOG = logging.getLogger(__name__)


class SavedReplay(NamedTuple):
    """A part's name has its team, its number and, with several shards, its shard."""

    team: str
    table: TableSpec
    shards: Sequence[ReplayHandle]

    def parts(self) -> Iterator[tuple[str, Arrays]]:
        size = max(1, saved.PART_BYTES // self.table.held_item_bytes)
        for index, shard in enumerate(self.shards):
            oldest, end = shard.held_range()
            suffix = f"-{index}" if len(self.shards) > 1 else ""
            for number, start in enumerate(range(oldest, end, size)):
                runtime.current().heartbeat()
                part = shard.export(start, min(start + size, end))
                yield f"{self._prefix}{number:05}{suffix}", part

    def restore(self, checkpoint: Checkpoint) -> None:
        """With another number of shards than were saved, each gets an even share of every part."""
        owners = {
            name: int(name.removeprefix(self._prefix).partition("-")[2] or 0)
            for name in checkpoint.parts(self._prefix)
        }
        count, dealt = len(self.shards), 0
        has_same_shards = set(owners.values()) == set(range(count))
        for name, owner in owners.items():
            runtime.current().heartbeat()
            part = checkpoint.read(name)
            if saved.item_bytes_of(part) != self.table.item_bytes:
                _LOG.warning("The saved replay does not fit the new settings, so it is refilled.")
                return
            if has_same_shards:
                self.shards[owner].restore(**part)
                continue
            for shard, share in zip(
                self.shards, saved.dealt(part, count, dealt % count), strict=True
            ):
                shard.restore(**share)
            dealt += len(part["priorities"])

    @property
    def _prefix(self) -> str:
        return f"{REPLAY}.{self.team}." if self.team else f"{REPLAY}-"


def save_device_replay(
    checkpointer: CheckpointerHandle, learner: str, parts: Iterable[saved.Part]
) -> None:
    """Hands in one learner's table of the compiled loop, for the next checkpoint."""
    for number, part in enumerate(parts):
        checkpointer.hold_device_replay(part, number)


def restore_device_replay(
    checkpointer: CheckpointerHandle, learner: str, restore: Callable[[Iterator[Any]], None]
) -> None:
    parts = map(checkpointer.restored_device_replay, itertools.count())
    try:
        restore(itertools.takewhile(bool, parts))
    except UsageError:
        _LOG.warning("The saved replay does not fit the new settings, so it is refilled.")
