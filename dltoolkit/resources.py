"""How much of the machine this process may use."""

import contextlib
import math
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

CGROUP_ROOT = Path("/sys/fs/cgroup")
SLURM_CORES = ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE")
BASE_MEMORY = 768 << 20
MEMORY_PER_THREAD = 128 << 20


def allowed_cores() -> int:
    """The smallest of the CPU affinity, the Slurm allocation and the cgroup quota."""
    if hasattr(os, "sched_getaffinity"):
        limits = [len(os.sched_getaffinity(0))]
    else:
        limits = [os.cpu_count() or 1]
    limits += [int(value) for name in SLURM_CORES if (value := os.getenv(name, "")).isdecimal()]
    limits += _cgroup_cores()
    return min(limit for limit in limits if limit > 0)


def _cgroup_cores() -> list[int]:
    """The quota of this process's cgroup (v2) and of each of its ancestors."""
    try:
        own = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
    except OSError:
        return []
    quotas = []
    for group in (Path(own), *Path(own).parents):
        with contextlib.suppress(OSError, ValueError):  # No file, or a quota of "max".
            quota, period = (CGROUP_ROOT / group / "cpu.max").read_text().split()
            quotas.append(math.ceil(int(quota) / int(period)))
    return quotas


@dataclass(frozen=True)
class Resources:
    """A share of the machine. Past `memory_bytes`, DuckDB spills to the temporary folder."""

    threads: int = field(default_factory=allowed_cores)

    @property
    def memory_bytes(self) -> int:
        return BASE_MEMORY + MEMORY_PER_THREAD * self.threads

    def split(self, ways: int) -> "Resources":
        """The share of one of several jobs that run at once."""
        return replace(self, threads=max(1, self.threads // ways))
