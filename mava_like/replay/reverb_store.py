"""A table in a Reverb server.

The server runs inside the replay node, and the other nodes reach it through that node. So only one
process imports TensorFlow, and no caller meets Reverb's calls that cannot time out.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import reverb

from mava_like.host import private_sockets
from mava_like.replay.array_store import ArrayReplay
from mava_like.replay.table import Sample, TableSpec

TABLE = "experience"
_NUMBERS_IN_A_CHUNK = 64
# Reverb lets a client in its own process read a table directly, if the address looks like loopback.
_SOCKET = "[::1]"


class ReverbTable:
    """Each item is one column, since Reverb's cost grows with the number of columns."""

    def __init__(self, table: reverb.Table, chunk: int) -> None:
        # Left to itself, Reverb makes a folder for checkpoints and never removes it.
        with tempfile.TemporaryDirectory(dir=private_sockets.short_temp_dir()) as folder:
            checkpointer = reverb.checkpointers.DefaultCheckpointer(f"{folder}/unused")
            with private_sockets.listening_at(Path(folder, _SOCKET), reverb.__file__):
                port = private_sockets.UNUSED_PORT
                self._server = reverb.Server([table], port, checkpointer)
            # Once the folder is gone, this descriptor is the only way to the server.
            self._socket = os.open(Path(folder, _SOCKET), os.O_PATH)
        self._client = reverb.Client(f"unix:/proc/self/fd/{self._socket}")
        self._writer = self._client.writer(chunk, chunk_length=chunk, max_in_flight_items=1024)

    def append(self, items: np.ndarray, priorities: np.ndarray) -> None:
        for item, priority in zip(items, priorities.tolist(), strict=True):
            self._writer.append([item])
            self._writer.create_item(TABLE, 1, priority)
        self._writer.flush()

    def draw(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns Reverb's keys, and the items."""
        # `Client.sample` wraps this sampler, but fetches one item at a time at four times the cost.
        sampler = self._client._client.NewSampler(TABLE, count, count)
        drawn = [sampler.GetNextTrajectory() for _ in range(count)]
        keys = np.array([item[0] for item in drawn], np.uint64)
        return keys, np.concatenate([item[-1] for item in drawn])

    def set_priorities(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        updates = dict(zip(keys.tolist(), priorities.tolist(), strict=True))
        self._client.mutate_priorities(TABLE, updates)

    def delete(self, keys: np.ndarray) -> None:
        self._client.mutate_priorities(TABLE, deletes=keys.tolist())

    def close(self) -> None:
        self._writer.close()  # The server takes five seconds to stop while a stream is open.
        self._server.stop()
        os.close(self._socket)
        # gRPC would give this client's dead connection to a later server with the same descriptor.
        del self._writer, self._client


class ReverbQueue(ReverbTable):
    """Whole rollouts pass through Reverb."""

    def __init__(self, spec: TableSpec) -> None:
        super().__init__(reverb.Table.queue(TABLE, spec.capacity), chunk=1)

    def insert(self, items: np.ndarray, priority: float) -> int:
        self.append(items, np.full(len(items), priority))
        return len(items)

    def sample(self, count: int) -> Sample:
        keys, items = self.draw(count)
        return Sample([items], keys, np.ones(count))


class ReverbReplay(ArrayReplay):
    """Reverb holds the sequences' insertion numbers and priorities, and draws from them.

    The rows are in arrays beside the server. Reverb cannot list a table's items, so a checkpoint
    would need a copy of all that it held. A key is the pair of Reverb's key and the number.
    """

    def __init__(self, spec: TableSpec, seed: int) -> None:
        super().__init__(spec, seed)
        selectors, prioritized = reverb.selectors, spec.kind.prioritized
        sampler = (
            selectors.Prioritized(spec.priority_exponent) if prioritized else selectors.Uniform()
        )
        limiter = reverb.rate_limiters.MinSize(1)
        table = reverb.Table(TABLE, sampler, selectors.Fifo(), spec.capacity, limiter)
        self._reverb = ReverbTable(table, _NUMBERS_IN_A_CHUNK)

    def sample(self, count: int) -> Sample:
        keys = np.empty((0, 2), np.uint64)
        while len(keys) < count:
            drawn = np.column_stack(self._reverb.draw(count - len(keys)))
            # Reverb's keys are known only from draws, so a sequence that lost a row leaves it here.
            if (is_lost := drawn[:, 1] < self.held.start).any():
                self._reverb.delete(np.unique(drawn[is_lost, 0]))
            keys = np.concatenate([keys, drawn[~is_lost]])
        return self._sample_of(keys[:, 1].astype(np.int64))._replace(keys=keys)

    def update_priorities(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        self._reverb.set_priorities(keys[:, 0], priorities)
        super().update_priorities(keys[:, 1].astype(np.int64), priorities)

    def close(self) -> None:
        self._reverb.close()
        super().close()

    def _note_inserted(self, priorities: np.ndarray) -> None:
        super()._note_inserted(priorities)
        numbers = np.arange(self.held.stop - len(priorities), self.held.stop, dtype=np.uint64)
        self._reverb.append(numbers[:, None], priorities)
