"""Reads many runs' records in several processes, since decoding JSON is most of a large report's time."""

import concurrent.futures
import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from mava_like.host import interpreter, machine
from mava_like.report.curves import Recorded, read_recorded
from mava_like.runs.metrics import METRICS_FILE

_MAX_READERS, _BYTES_PER_READER = 3, 2**28  # Each takes memory, and a second or two to start.


def read_all(run_dirs: Sequence[Path]) -> list[Recorded]:
    size = sum(path.stat().st_size for each in run_dirs for path in each.glob(METRICS_FILE))
    readers = min(machine.cores(), _MAX_READERS, len(run_dirs), 1 + size // _BYTES_PER_READER)
    if readers <= 1:
        return list(map(read_recorded, run_dirs))
    with concurrent.futures.ThreadPoolExecutor(readers) as pool:
        shares = list(pool.map(_read_apart, (run_dirs[i::readers] for i in range(readers))))
    return [shares[index % readers][index // readers] for index in range(len(run_dirs))]


def _read_apart(run_dirs: Sequence[Path]) -> list[Recorded]:
    """The pools of multiprocessing and joblib start Pythons that import from the current folder."""
    reader = interpreter.start(
        __file__, [], os.environ, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    answer, _ = reader.communicate(pickle.dumps(run_dirs))
    # Reading them here raises the reader's error in this process.
    return list(map(read_recorded, run_dirs)) if reader.returncode else pickle.loads(answer)


if __name__ == "__main__":
    pickle.dump(list(map(read_recorded, pickle.load(sys.stdin.buffer))), sys.stdout.buffer)
