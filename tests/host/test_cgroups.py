import math

import pytest

from mava_like.host import cgroups

V2 = ["/ {}/all rw shared:9 - cgroup2 cgroup2 rw"]
V1 = ["/ {}/cpu rw - cgroup cgroup rw,cpu,cpuacct", "/ {}/memory rw - cgroup cgroup rw,memory"]
V1_LIMITS = {"cpu/{}cpu.cfs_quota_us": 150, "cpu/{}cpu.cfs_period_us": 100}
V1_LIMITS |= {"memory/{}memory.limit_in_bytes": 4096}
CASES = {
    "v2 container": ("0::/", V2, {"all/cpu.max": "150 100", "all/memory.max": 4096}),
    "v2 parent": (
        "0::/job/task",
        V2,
        {"all/job/cpu.max": "150 100", "all/job/task/cpu.max": "max 100"}
        | {"all/job/memory.max": 4096, "all/job/task/memory.max": 8192},
    ),
    "v1 parent": (
        "3:cpuset:/other\n2:cpu,cpuacct:/job/task\n1:memory:/job/task\n0::/",
        V1 + V2,
        {name.format("job/"): value for name, value in V1_LIMITS.items()}
        | {"cpu/job/task/cpu.cfs_quota_us": -1, "cpu/job/task/cpu.cfs_period_us": 100},
    ),
    "v1 container": (
        "2:cpu,cpuacct:/docker/id\n1:memory:/docker/id",
        ["/docker/id" + mount[1:] for mount in V1],
        {name.format(""): value for name, value in V1_LIMITS.items()},
    ),
}


@pytest.mark.parametrize(("groups", "mounts", "files"), CASES.values(), ids=CASES)
def test_the_tightest_limit_counts(groups, mounts, files, tmp_path):
    mountinfo = "\n".join(f"37 36 0:33 {mount.format(tmp_path)}" for mount in mounts)
    for name, content in (files | {"cgroup": groups, "mountinfo": mountinfo}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert (cgroups.cpu_limit(tmp_path), cgroups.memory_limit(tmp_path)) == (1.5, 4096)


def test_without_cgroups_there_is_no_limit(tmp_path):
    assert cgroups.cpu_limit(tmp_path) == cgroups.memory_limit(tmp_path) == math.inf
