"""The format of `<name>.dltoolkit.json`, which ties a recording's files together."""

import hashlib
from pathlib import Path
from typing import Annotated, Self

import msgspec

from dltoolkit.models.hardware.device import Device
from dltoolkit.store.account import Account
from dltoolkit.store.account import Count as Count
from dltoolkit.store.account import Natural as Natural
from dltoolkit.store.observed import Observed

VERSION = 1


class File(msgspec.Struct):
    path: str  # Relative to the notes.
    sha256: str
    steps: list[Natural] | None = None  # The steps in it that ran to their end, if we marked them.

    @classmethod
    def of(cls, path: Path, folder: Path, steps: list[int] | None = None) -> Self:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        return cls(path.relative_to(folder).as_posix(), digest, steps)


class Variable(msgspec.Struct):
    """A name, and the line that last set it."""

    name: str
    file: str
    line: Count
    function: str


class Older(msgspec.Struct, omit_defaults=True):
    """A storage that was alive before the detailed steps, or the sum of many small ones."""

    device: str
    bytes: Annotated[int, msgspec.Meta(ge=0, lt=1 << 44)]
    address: int | None = None
    shape: list[Natural] | None = None
    dtype: str | None = None
    role: str | None = None
    freed_step: Natural | None = None
    changes: bool = False  # It is shared with NumPy, and its content changed.
    unread: Variable | None = None  # The only one that holds it, and is never read again.


class Keeper(msgspec.Struct):
    """A line that added tensors to a list, dictionary or queue from before the detailed steps."""

    file: str
    line: Count
    function: str
    limit: Natural | None  # Of the container's length.
    has_graph: bool = False
    addresses: list[int] = []


class Memory(msgspec.Struct):
    older: list[Older]
    keepers: list[Keeper]
    graph_links: list[Natural]  # Sequence numbers of operators that joined an older graph.


class Sampled(msgspec.Struct, array_like=True):
    """The user's line that ran in a part of a timed step, where the trace has no lines."""

    step: Natural
    end_ns: Natural  # From the step's start. It began where the one before it ended.
    file: str
    line: Count
    function: str
    functions: list[str]  # All of the user's on the stack, and `DataLoader` if one was at work.


class Scan(msgspec.Struct):
    """One call of a compiled loop, in a program that has no other steps."""

    turns: Natural  # 0 for a `while_loop`, whose turns only the running program knows.
    ns: Natural | None
    # The profiler was stopped after this much. None if it saw it all; 0 if the rest gives no pace.
    profiled_ns: Natural | None
    called_at: tuple[str, Count, str] | None = None  # The innermost line of the user's.


class Notes(msgspec.Struct):
    dltoolkit_recording: int  # The version. It comes first, so that the file is known by its start.
    trace: File
    framework: str = ""
    rank: Count | None = None
    world_size: Count | None = None
    slurm_job_id: str | None = None
    detail: File | None = None
    execution_trace: File | None = None
    detail_start_ns: Natural | None = None  # Wall time.
    unprofiled_steps_ns: list[Natural] = []  # Only in recordings that have no clock.
    clock: str | None = None  # The token in the clock's file.
    sampled: list[Sampled] = []
    scan: Scan | None = None
    cpu: Device | None = None  # Calibrated with the threads that the program used.
    lines: dict[str, dict[int, str]] = {}
    digests: dict[str, str] = {}  # The `digest` of each of the user's files.
    warnings: list[str] = []
    memory: Memory | None = None
    account: Account | None = None
    observed: Observed | None = None
    failure: str | None = None  # The kind of exception that ended the program.


def digest(text: str) -> str:
    """Of a source file, whatever its lines end with."""
    return hashlib.sha256("\n".join(text.splitlines()).encode(errors="replace")).hexdigest()


def write(content: msgspec.Struct, path: Path) -> None:
    """A reader never sees half of it."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(msgspec.json.encode(content))
    partial.replace(path)
