"""What an engine is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from dltoolkit.common.resources import MEMORY_VARIABLE, MIN_MEMORY, THREADS_VARIABLE

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Slurm:
    """How `batch_into` asks Slurm for workers. A job has one worker for each of its `cores`.

    `memory` and `time` are a job's. `interface` is the network that the nodes share, such as `ib0`;
    without it only workers on this node can connect. `sbatch` holds further options for each job.
    """

    partition: str | None = None
    account: str | None = None
    cores: int = 1
    memory: str | None = None
    time: str = "01:00:00"
    interface: str | None = None
    sbatch: Sequence[str] = ()


def share(memory_bytes: int) -> dict[str, str]:
    """A worker's settings. It has one thread: runs side by side use cores better than threads."""
    return {
        THREADS_VARIABLE: "1",
        MEMORY_VARIABLE: str(max(memory_bytes, MIN_MEMORY)),
        "POLARS_MAX_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }


class WorkerDiedError(Exception):
    """Its text says how, as in "its worker was killed by SIGKILL"."""


class OverdueError(Exception):
    """A task was given up at its time limit."""


class Engine(Protocol):
    def tend(self, work: Path) -> int:
        """Start, or replace, what is missing, and return how many tasks can run at once.

        It is called often, and only while there is work. `work` is a folder that workers share.
        """

    async def run(self, function: Callable[..., T], *arguments: object, seconds: float) -> T:
        """What the function returns or raises in a worker. `seconds` count from its start there."""

    def close(self) -> None: ...
