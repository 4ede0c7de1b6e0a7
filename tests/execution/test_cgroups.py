import os
import subprocess
import sys

import pytest

from pcfgspn.execution import cgroups, memory
from pcfgspn.execution.executor import get_default_thread_count

NO_LIMIT = "9223372036854771712"


@pytest.fixture
def mount_cgroups(tmp_path, monkeypatch):
    def mount_cgroups(membership, limits):
        for name, text in {"membership": membership, **limits}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        monkeypatch.setattr(cgroups, "MEMBERSHIP_FILE", tmp_path / "membership")
        monkeypatch.setattr(cgroups, "CGROUP_ROOT", tmp_path)

    return mount_cgroups


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/", {"memory.max": "4096"}),
        ("0::/slurm/job/step", {"slurm/job/memory.max": "4096", "slurm/job/step/memory.max": "max"}),
        (
            "5:cpu:/other\n4:memory:/slurm/job/step\n0::/",
            {"memory/slurm/job/memory.limit_in_bytes": "4096", "memory/slurm/job/step/memory.limit_in_bytes": NO_LIMIT},
        ),
        ("4:memory:/docker/hidden", {"memory/memory.limit_in_bytes": "4096"}),
    ],
)
def test_the_tightest_cgroup_limits_memory(mount_cgroups, membership, limits):
    mount_cgroups(membership, limits)
    assert memory.get_machine_memory() == 4096


@pytest.mark.parametrize(
    ("membership", "limits", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/pod/job", {"pod/cpu.max": "250000 100000", "pod/job/cpu.max": "800000 100000"}, 3),
        ("3:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "4000", "cpu,cpuacct/cpu.cfs_period_us": "1000"}, 4),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_the_tightest_cgroup_limits_threads(mount_cgroups, monkeypatch, membership, limits, expected):
    mount_cgroups(membership, limits)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    assert get_default_thread_count.__wrapped__() == expected


def test_python_cpu_count_limits_threads():
    program = "from pcfgspn.execution import Executor; print(Executor().threads)"
    environment = os.environ | {"PYTHON_CPU_COUNT": "1"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "1\n"
