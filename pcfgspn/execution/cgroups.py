"""The memory and CPU limits of this process's Linux control groups, in cgroup versions 1 and 2."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MEMBERSHIP_FILE = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


def read_memory_limits() -> list[int]:
    """In bytes, for each enclosing group that has a limit."""
    return [limit for [limit] in _read_limits("memory", ["memory.limit_in_bytes"], ["memory.max"])]


def read_cpu_limits() -> list[int]:
    """In CPUs, rounded up, for each enclosing group that has a quota."""
    quotas = _read_limits("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"])
    return [math.ceil(quota / period) for quota, period in quotas if quota > 0]


def _read_limits(controller: str, version_1_files: list[str], version_2_files: list[str]) -> Iterator[list[int]]:
    """The integers in a controller's files, for this process's group and each of its ancestors."""
    try:
        memberships = MEMBERSHIP_FILE.read_text().splitlines()
    except OSError:  # Not Linux
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        file_names = version_1_files if controllers else version_2_files
        group = Path(path.lstrip("/"))
        for ancestor in (group, *group.parents):
            directory = CGROUP_ROOT / controllers / ancestor
            # A container hides the groups outside it, and an unlimited group holds "max".
            with suppress(OSError, ValueError):
                yield [int(field) for name in file_names for field in (directory / name).read_text().split()]
