"""Reads a file of lines from its end, so that the time taken does not depend on its length."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

from mava_like.graph import runtime

_BLOCK_BYTES = 2**18


def lines_backwards(
    path: Path, marker: bytes = b"", max_bytes: float = math.inf, before: float = math.inf
) -> Iterator[tuple[bytes, int]]:
    """Yields the lines that hold `marker`, last first, each with the position just after it.

    It reads as if the file ended at the position `before`.
    """
    with path.open("rb") as file:
        size = end = int(min(file.seek(0, os.SEEK_END), before))
        length = _BLOCK_BYTES
        while end and size - end < max_bytes:
            runtime.current().heartbeat()
            begin = file.seek(max(end - length, 0))
            block = file.read(end - begin)
            # The block's first line may have begun before it.
            skipped = block.find(b"\n") + 1 if begin else 0
            if begin and skipped in (0, len(block)):
                length *= 2
                continue
            for line in reversed(block[skipped:].splitlines(True)) if marker in block else ():
                if marker in line:
                    yield line, end
                end -= len(line)
            end = begin + skipped
