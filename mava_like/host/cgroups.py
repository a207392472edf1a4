"""The limits that a container, Slurm or systemd has put on this process, in cgroups v1 or v2."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_SELF = Path("/proc/self")


def cpu_limit(process: Path = _SELF) -> float:
    """Returns how many cores' worth of time the process may use, or infinity."""
    limits = [math.inf]
    for folder in _folders(process, "cpu"):
        for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
            match _numbers(folder, names):
                case [quota, period] if quota > 0:  # v1 writes -1 for no limit.
                    limits.append(quota / period)
    return min(limits)


def memory_limit(process: Path = _SELF) -> float:
    """Returns bytes, or infinity."""
    limits = [math.inf]
    for folder in _folders(process, "memory"):
        for name in "memory.max", "memory.limit_in_bytes":
            limits += _numbers(folder, [name])
    return min(limits)


def _numbers(folder: Path, names: list[str]) -> list[int]:
    try:
        return [int(word) for name in names for word in (folder / name).read_text().split()]
    except (OSError, ValueError):  # A file of the other version, or v2's "max" for no limit.
        return []


def _folders(process: Path, controller: str) -> Iterator[Path]:
    """Yields the process's group and all above it: Slurm limits the job, not each of its tasks."""
    groups, mounts = {}, []
    with contextlib.suppress(OSError):  # Not Linux.
        for line in (process / "cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(group)
        mounts = (process / "mountinfo").read_text(errors="replace").splitlines()
    for fields in map(str.split, mounts):
        root, mount_point, kind = *fields[3:5], fields[fields.index("-") + 1]
        if kind in groups and (kind == "cgroup2" or controller in fields[-1].split(",")):
            # A container sees only its own part of the tree, but may be told its path in the whole.
            is_inside = groups[kind].is_relative_to(root) and ".." not in groups[kind].parts
            inner = groups[kind].relative_to(root) if is_inside else PurePosixPath()
            yield from (Path(mount_point, each) for each in (inner, *inner.parents))
