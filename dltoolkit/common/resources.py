"""How much of the machine this process may use.

The user's choices are environment variables, so that they also reach worker processes.
"""

import contextlib
import math
import os
import re
import sys
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from dltoolkit.common.errors import DLToolkitError

THREADS_VARIABLE = "DLTOOLKIT_THREADS"
MEMORY_VARIABLE = "DLTOOLKIT_MEMORY_LIMIT"
CGROUP_ROOT = Path("/sys/fs/cgroup")
SLURM_CORES = ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE")

DEFAULT_MEMORY = 2_000_000_000
MIN_MEMORY = 750_000_000
MEMORY_PER_THREAD = 250_000_000
LIBRARIES_MEMORY = 300_000_000  # The interpreter, the libraries, and what they do not count.
DATABASE_SHARE = 0.45  # Of the rest.
BYTES_PER_LINKED_EVENT = 250


def affinity() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def enforced_cores() -> int:
    """By the CPU affinity and the cgroup quota, which no process can exceed."""
    limits = [len(affinity())]
    limits += [math.ceil(quota / period) for quota, period in _cgroup("cpu.max")]
    for (quota,), (period,) in zip(
        _cgroup("cpu.cfs_quota_us", "cpu"), _cgroup("cpu.cfs_period_us", "cpu"), strict=False
    ):
        limits.append(math.ceil(quota / period))
    return min(limit for limit in limits if limit > 0)


def allowed_cores() -> int:
    """The user's choice, within those and the Slurm allocation."""
    limits = [enforced_cores()]
    limits += [int(value) for name in SLURM_CORES if (value := os.getenv(name, "")).isdecimal()]
    if chosen := os.getenv(THREADS_VARIABLE):
        if not chosen.isdecimal() or not int(chosen):
            raise DLToolkitError(f"{chosen!r} is no number of threads. Give a whole number from 1.")
        limits.append(int(chosen))
    return min(limit for limit in limits if limit > 0)


def memory_limits() -> list[int]:
    """Those of the cgroup and the Slurm allocation, in bytes."""
    limits = [limit for name in ("memory.max", "memory.high") for (limit,) in _cgroup(name)]
    limits += [limit for (limit,) in _cgroup("memory.limit_in_bytes", "memory") if limit < 1 << 60]
    if (megabytes := os.getenv("SLURM_MEM_PER_NODE", "")).isdecimal() and int(megabytes):
        limits.append(int(megabytes) << 20)
    return limits


def granted_memory() -> int | None:
    """The smallest of those and the user's choice."""
    limits = memory_limits()
    if chosen := os.getenv(MEMORY_VARIABLE):
        if (size := parse_size(chosen)) < MIN_MEMORY:
            raise DLToolkitError(
                f"A memory limit of {chosen} is too small. Give at least {MIN_MEMORY // 10**6}MB."
            )
        limits.append(size)
    return min(limits, default=None)


def address_space() -> int | None:
    """The limit that `ulimit -v` sets, in bytes."""
    if sys.platform == "win32":
        return None
    import resource

    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return None if limit == resource.RLIM_INFINITY else limit


def parse_size(text: str) -> int:
    """Bytes, from text such as `2GB`, `1.5 GiB` or Slurm's `4G`."""
    if not (match := re.fullmatch(r"(?i)\s*(\d+\.?\d*)\s*(?:([kmgt])(i?b?)|b?)\s*", text)):
        raise DLToolkitError(f"{text!r} is no size. Write it as 2GB or 1500MB.")
    number, prefix, rest = match.groups("")
    base = 1000 if rest.lower() == "b" else 1024
    return int(float(number) * base ** ("kmgt".index(prefix.lower()) + 1 if prefix else 0))


def _cgroup(name: str, controller: str = "") -> list[list[int]]:
    return _read_cgroup(CGROUP_ROOT / controller, name, controller)


@cache
def _read_cgroup(root: Path, name: str, controller: str) -> list[list[int]]:
    """The numbers in a file of this process's cgroup, and of each of its ancestors.

    Version 1 of cgroups has a tree for each controller; version 2 has one, without a name.
    """
    found = []
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, own = line.split(":", 2)
            if controller in controllers.split(","):
                for group in (Path(own.lstrip("/")), *Path(own.lstrip("/")).parents):
                    with contextlib.suppress(OSError, ValueError):  # No file, or "max".
                        found.append(list(map(int, (root / group / name).read_text().split())))
    return found


def _default_memory() -> int:
    granted = granted_memory()
    if granted and os.getenv(MEMORY_VARIABLE):
        return granted
    asked = MEMORY_PER_THREAD * allowed_cores() if os.getenv(THREADS_VARIABLE) else 0
    wanted = max(DEFAULT_MEMORY, asked)
    return min(wanted, granted or wanted)


def _default_threads() -> int:
    return max(1, min(allowed_cores(), _default_memory() // MEMORY_PER_THREAD))


@dataclass(frozen=True)
class Resources:
    """A share of the machine. What does not fit in its memory goes to the temporary folder."""

    threads: int = field(default_factory=_default_threads)
    total_bytes: int = field(default_factory=_default_memory)

    @property
    def _usable_bytes(self) -> int:
        return max(self.total_bytes, MIN_MEMORY) - LIBRARIES_MEMORY

    @property
    def memory_bytes(self) -> int:
        """DuckDB's part."""
        return int(self._usable_bytes * DATABASE_SHARE)

    @property
    def own_bytes(self) -> int:
        """The part for arrays and objects."""
        return self._usable_bytes - self.memory_bytes

    @property
    def linked_events(self) -> int:
        """How many events linking may hold at once."""
        return self.own_bytes // BYTES_PER_LINKED_EVENT

    def at_once(self, jobs: int) -> int:
        """How many of these jobs can run side by side in this process."""
        fitting = self._usable_bytes // (MIN_MEMORY - LIBRARIES_MEMORY)
        return max(1, min(jobs, self.threads, fitting))

    def split(self, ways: int) -> "Resources":
        """The share of one of several jobs that run at once in this process."""
        return Resources(
            max(1, self.threads // ways), LIBRARIES_MEMORY + self._usable_bytes // ways
        )
