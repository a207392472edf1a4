"""What this machine, or the container that we are in, has to give."""

import contextlib
import hashlib
import math
import os
import platform
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with contextlib.suppress(OSError, ValueError):  # Not in a container, or it has no limit.
        quota, period = map(int, (_CGROUP / "cpu.max").read_text().split())
        return min(count or 1, math.ceil(quota / period))
    return count or 1


def memory_bytes() -> int:
    total = psutil.virtual_memory().total
    with contextlib.suppress(OSError, ValueError):
        return min(total, int((_CGROUP / "memory.max").read_text()))
    return total


def processor_id() -> str:
    """Differs between processors that have different instructions."""
    features = ""
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        features = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return f"{platform.machine()}-{hashlib.sha256(features.encode()).hexdigest()[:8]}"
