"""The share of the machine: the user's choice, within the job's."""

import os

import pytest
from support import SAMPLES, invoke

from dltoolkit.common import resources
from dltoolkit.common.resources import Resources

needs_cgroups = pytest.mark.skipif(not os.path.exists("/proc/self/cgroup"), reason="no cgroups")


@pytest.fixture(autouse=True)
def large_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    for name in (*resources.SLURM_CORES, "SLURM_MEM_PER_NODE"):
        monkeypatch.delenv(name, raising=False)


def test_the_default_is_modest_and_grows_on_request(monkeypatch):
    assert Resources() == Resources(8, 2 * 10**9)
    monkeypatch.setenv(resources.THREADS_VARIABLE, "12")
    assert Resources() == Resources(12, 3 * 10**9)
    monkeypatch.setenv(resources.MEMORY_VARIABLE, "1GB")
    assert Resources() == Resources(4, 10**9)


def test_slurm_bounds_the_choice(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "3")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1024")
    monkeypatch.setenv(resources.MEMORY_VARIABLE, "64GB")
    assert Resources() == Resources(3, 1 << 30)


@needs_cgroups
def test_the_cgroup_bounds_the_default(tmp_path):
    for folder in ("cpu", "memory"):
        (tmp_path / folder).mkdir()
    for name, text in {
        "cpu.max": "250000 100000",
        "memory.max": "1500000000",
        "memory.high": "max",
        "cpu/cpu.cfs_quota_us": "250000",
        "cpu/cpu.cfs_period_us": "100000",
        "memory/memory.limit_in_bytes": "1500000000",
    }.items():
        (tmp_path / name).write_text(f"{text}\n")
    assert Resources() == Resources(3, 1_500_000_000)


@pytest.mark.parametrize(
    ("text", "size"), [("2GB", 2 * 10**9), ("1.5 GiB", 3 << 29), ("4g", 4 << 30), ("900", 900)]
)
def test_sizes(text, size):
    assert resources.parse_size(text) == size


def test_the_options_reach_the_database():
    sql = "SELECT current_setting('threads') AS n"
    path = SAMPLES / "synthetic_gpu.json.gz"
    assert invoke("sql", path, sql, "--threads", "1", "--format", "csv").stdout.split() == [
        "n",
        "1",
    ]
    for option, value in (("--threads", "0"), ("--memory-limit", "lots"), ("--memory-limit", "1M")):
        refused = invoke("analyze", path, option, value)
        assert refused.returncode == 2 and value in refused.stderr
