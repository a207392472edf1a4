"""What this machine, or the container that we are in, has to give."""

import contextlib
import hashlib
import math
import os
import platform

import psutil

from mava_like.host import cgroups


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(count or 1, cgroups.cpu_limit()))


def memory_bytes() -> int:
    return int(min(psutil.virtual_memory().total, cgroups.memory_limit()))


def processor_features() -> str:
    """Returns the line on which Linux lists the processor's instructions."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        return next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return ""


def processor_id() -> str:
    """Differs between processors that have different instructions."""
    return f"{platform.machine()}-{hashlib.sha256(processor_features().encode()).hexdigest()[:8]}"
