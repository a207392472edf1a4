"""A table in a Reverb server.

The server runs inside the replay node, and the other nodes reach it through that node. So only one
process imports TensorFlow, and no caller meets Reverb's calls that cannot time out.
"""

import tempfile

import numpy as np
import reverb

from mava_like.host import loopback
from mava_like.replay.array_store import ArrayStore
from mava_like.replay.table import Sample, TableSpec

TABLE = "experience"
_NUMBER_BYTES = 8


class ReverbStore:
    """An item is one column of bytes, since Reverb's cost grows with the number of columns.

    It ends with its insertion number. A key is the pair of Reverb's key and that number.
    """

    def __init__(self, spec: TableSpec, seed: int) -> None:
        self._reservation = loopback.reserve_port()
        port = self._reservation.getsockname()[1]
        # Left to itself, Reverb makes a folder for checkpoints and never removes it.
        with tempfile.TemporaryDirectory() as unused:
            checkpointer = reverb.checkpointers.DefaultCheckpointer(unused)
            self._server = reverb.Server([_table(spec)], port, checkpointer)
        loopback.confine(port)
        self._client = reverb.Client(f"localhost:{port}")
        self._writer = self._client.writer(max_sequence_length=1, max_in_flight_items=1024)
        # Reverb cannot list a table's items, so checkpoints are read from a copy.
        self._copy = ArrayStore(spec, seed) if spec.exportable else None
        self._inserted = 0

    def insert(self, items: np.ndarray, priorities: np.ndarray) -> None:
        numbers = np.arange(self._inserted, self._inserted + len(items), dtype=np.uint64)
        self._inserted += len(items)
        rows = np.concatenate([items, numbers[:, None].view(np.uint8)], axis=1)
        for row, priority in zip(rows, priorities.tolist(), strict=True):
            self._writer.append([row])
            self._writer.create_item(TABLE, 1, priority)
        self._writer.flush()
        if self._copy:
            self._copy.insert(items, priorities)

    def sample(self, count: int) -> Sample:
        # `Client.sample` wraps this sampler, but fetches one item at a time at four times the cost.
        sampler = self._client._client.NewSampler(TABLE, count, count)
        drawn = [sampler.GetNextTrajectory() for _ in range(count)]
        rows = np.concatenate([item[-1] for item in drawn])
        numbers = rows[:, -_NUMBER_BYTES:].copy().view(np.uint64)[:, 0]
        keys = np.stack([np.array([item[0] for item in drawn], np.uint64), numbers], axis=1)
        probabilities = np.array([item[1] for item in drawn])
        return Sample(np.ascontiguousarray(rows[:, :-_NUMBER_BYTES]), keys, probabilities)

    def update_priorities(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        updates = dict(zip(keys[:, 0].tolist(), priorities.tolist(), strict=True))
        self._client.mutate_priorities(TABLE, updates)
        if self._copy:
            self._copy.update_priorities(keys[:, 1].astype(np.int64), priorities)

    def export(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        if self._copy is None:
            raise ValueError("The table was not declared exportable.")
        return self._copy.export(start, stop)

    def close(self) -> None:
        self._writer.close()  # The server takes five seconds to stop while a stream is open.
        self._server.stop()
        self._reservation.close()


def _table(spec: TableSpec) -> reverb.Table:
    if spec.kind.reads_once:
        return reverb.Table.queue(TABLE, spec.capacity)
    selectors = reverb.selectors
    prioritized = spec.kind.prioritized
    sampler = selectors.Prioritized(spec.priority_exponent) if prioritized else selectors.Uniform()
    limiter = reverb.rate_limiters.MinSize(1)
    return reverb.Table(TABLE, sampler, selectors.Fifo(), spec.capacity, limiter)
