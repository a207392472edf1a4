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
from mava_like.replay.array_store import ArrayStore
from mava_like.replay.saved import Part
from mava_like.replay.table import Sample, TableSpec

TABLE = "experience"
_NUMBERS_IN_A_CHUNK = 64
# Reverb lets a client in its own process read a table directly, if the address looks like loopback.
_SOCKET = "[::1]"


class ReverbStore:
    """Reverb keeps the table's order and priorities, and draws from it.

    A queue's item is one column of bytes there, since Reverb's cost grows with the number of columns.
    Replay's is only its insertion number, and the steps are in arrays beside the server. Reverb cannot
    list a table's items, so a checkpoint would need a copy of all that it held. A key of replay is
    the pair of Reverb's key and that number.
    """

    def __init__(self, spec: TableSpec, seed: int) -> None:
        # Left to itself, Reverb makes a folder for checkpoints and never removes it.
        with tempfile.TemporaryDirectory(dir=private_sockets.short_temp_dir()) as folder:
            checkpointer = reverb.checkpointers.DefaultCheckpointer(f"{folder}/unused")
            with private_sockets.listening_at(Path(folder, _SOCKET), reverb.__file__):
                port = private_sockets.UNUSED_PORT
                self._server = reverb.Server([_table(spec)], port, checkpointer)
            # Once the folder is gone, this descriptor is the only way to the server.
            self._socket = os.open(Path(folder, _SOCKET), os.O_PATH)
        self._client = reverb.Client(f"unix:/proc/self/fd/{self._socket}")
        self._arrays = None if spec.kind.reads_once else ArrayStore(spec, seed)
        chunk = _NUMBERS_IN_A_CHUNK if self._arrays else 1
        self._writer = self._client.writer(chunk, chunk_length=chunk, max_in_flight_items=1024)
        self._inserted = 0

    def insert(self, items: np.ndarray, priorities: np.ndarray, streams: np.ndarray) -> None:
        rows = items
        if self._arrays:
            self._arrays.insert(items, priorities, streams)
            rows = np.arange(self._inserted, self._inserted + len(items), dtype=np.uint64)[:, None]
        self._inserted += len(items)
        for row, priority in zip(rows, priorities.tolist(), strict=True):
            self._writer.append([row])
            self._writer.create_item(TABLE, 1, priority)
        self._writer.flush()

    def sample(self, count: int) -> Sample:
        # `Client.sample` wraps this sampler, but fetches one item at a time at four times the cost.
        sampler = self._client._client.NewSampler(TABLE, count, count)
        drawn = [sampler.GetNextTrajectory() for _ in range(count)]
        rows = np.concatenate([item[-1] for item in drawn])
        keys = np.array([item[0] for item in drawn], np.uint64)
        probabilities = np.array([item[1] for item in drawn])
        if not self._arrays:
            return Sample(rows, keys, probabilities)
        items = self._arrays.items.take(rows[:, 0].astype(np.int64))
        return Sample(items, np.column_stack([keys, rows]), probabilities)

    def update_priorities(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        updates = dict(zip(keys[:, 0].tolist(), priorities.tolist(), strict=True))
        self._client.mutate_priorities(TABLE, updates)
        self._of_replay().update_priorities(keys[:, 1].astype(np.int64), priorities)

    def total_weight(self) -> float:
        return self._of_replay().total_weight()

    def export(self, start: int, stop: int) -> Part:
        return self._of_replay().export(start, stop)

    def close(self) -> None:
        self._writer.close()  # The server takes five seconds to stop while a stream is open.
        self._server.stop()
        os.close(self._socket)

    def _of_replay(self) -> ArrayStore:
        if self._arrays is None:
            raise ValueError("A queue has no priorities, and is not saved.")
        return self._arrays


def _table(spec: TableSpec) -> reverb.Table:
    if spec.kind.reads_once:
        return reverb.Table.queue(TABLE, spec.capacity)
    selectors = reverb.selectors
    prioritized = spec.kind.prioritized
    sampler = selectors.Prioritized(spec.priority_exponent) if prioritized else selectors.Uniform()
    limiter = reverb.rate_limiters.MinSize(1)
    return reverb.Table(TABLE, sampler, selectors.Fifo(), spec.capacity, limiter)
